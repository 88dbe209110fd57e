"""Which reader a source goes to."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pyg_rec.data.reading.delimited import open_delimited
from pyg_rec.data.reading.excel import open_workbook
from pyg_rec.data.reading.frames import open_arrow, open_columnar, open_pandas
from pyg_rec.data.reading.json_lines import open_json
from pyg_rec.data.reading.table import Request, Table
from pyg_rec.data.reading.text import inner_name, open_text

_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".feather": "arrow", ".arrow": "arrow"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_PICKLES = (".pkl", ".pickle", ".pt", ".joblib")
_REFUSED = {
    _PICKLES: "a pickle, which can run code; save it as Parquet or CSV",
    (".mtx", ".npz"): "a matrix; load it with SciPy, and give it to pyg_rec.data.from_scipy",
    (".tar", ".tgz", ".7z", ".rar"): "an archive; unpack it and name one of its files",
}


def open_table(source: Any, request: Request) -> Table:
    if isinstance(source, str | PathLike):
        return _open_file(source, request)
    if isinstance(source, pd.DataFrame):
        return open_pandas(source)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return open_arrow(source)
    raise ValueError(
        f"source must be a path or a pandas, Polars or Arrow frame, got {type(source).__name__}"
    )


def _open_file(source: str | PathLike[str], request: Request) -> Table:
    if "://" in str(source):
        raise ValueError(f"source must be a local path, got the URL {source!r}; download it first")
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    suffix = path.suffix.lower()
    if suffix in _COLUMNAR:
        return open_columnar(path, _COLUMNAR[suffix])
    # Spark's folders have no suffix, and pandas' manual names a file "df.parquet.gzip".
    if path.name.lower().endswith(".parquet.gzip") or _holds_parquet_parts(path):
        return open_columnar(path, "parquet")
    if not path.is_file():
        raise ValueError(
            f"{str(source)!r} is a folder or a pipe; name a file, or a folder of Parquet parts"
        )
    if suffix in _WORKBOOKS:
        return open_workbook(path, request)
    name = inner_name(path)
    for suffixes, what in _REFUSED.items():
        if name.endswith(suffixes):
            raise ValueError(f"{path.name} is {what}")
    if name.endswith((*_COLUMNAR, *_WORKBOOKS)):
        raise ValueError(f"only text is read from inside {path.name}; decompress it first")
    with open_text(path, request.encoding) as text:
        is_json = name.endswith(_JSON) or text.read(2) == '{"'
    return (open_json if is_json else open_delimited)(path, request)


def _holds_parquet_parts(path: Path) -> bool:
    """Parts are numbered, as Spark's part-00000 and BigQuery's 000000000000 are."""
    patterns = ("part*.parquet", "*000000*.parquet", "*=*/**/*.parquet")
    return any(any(path.glob(pattern)) for pattern in patterns)
