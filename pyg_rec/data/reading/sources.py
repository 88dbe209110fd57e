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
from pyg_rec.data.reading.text import inner_name

_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".feather": "arrow", ".arrow": "arrow"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_PICKLES = (".pkl", ".pickle", ".pt", ".joblib")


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
    if not path.is_file():
        raise ValueError(f"{str(source)!r} is a folder or a pipe; name a file")
    if suffix in _WORKBOOKS:
        return open_workbook(path, request)
    name = inner_name(path)
    if name.endswith(_PICKLES):
        raise ValueError(f"{path.name} is a pickle, which can run code; save it as Parquet or CSV")
    if name.endswith((*_COLUMNAR, *_WORKBOOKS)):
        raise ValueError(f"only text is read from inside {path.name}; decompress it first")
    return (open_json if name.endswith(_JSON) else open_delimited)(path, request)
