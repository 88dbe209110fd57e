"""Any source as one ``Table``."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from pyg_rec.data.reading.cells import joined
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.delimited import open_delimited
from pyg_rec.data.reading.excel import open_workbook
from pyg_rec.data.reading.files import is_local, list_files, peek
from pyg_rec.data.reading.frames import open_arrow, open_columnar, open_pandas
from pyg_rec.data.reading.json_lines import open_json
from pyg_rec.data.reading.table import NoRowsError, Request, Table, check_rows, shorten

_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".feather": "arrow", ".arrow": "arrow"}
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Each pattern is matched against the file's name, a slash, and its first bytes.
_REFUSED = {
    r"\.(pkl|pickle|pt|joblib)/": "a pickle, which can run code; save it as Parquet or CSV",
    r"\.(mtx|npz)/|/%%MatrixMarket": "a matrix; load it with SciPy, for pyg_rec.data.from_scipy",
    r"\.(tar|tgz|7z|rar)/": "an archive; unpack it and name its files",
    r"\.(parquet|pq|feather|arrow|xls.?|ods)/": (
        "compressed, and only text files can be read that way; decompress it"
    ),
    r"/SQLite format|/.{8}DUCK": "a database; export a table as CSV, or use pandas.read_sql",
    r"/\d+:\r?\n\d+,": (
        "written in blocks under lines like '1:'; write each block's id on all of its rows"
    ),
}


def open_table(source: Any, request: Request) -> Table:
    if is_local(source):
        return _open_files(source, request)
    if isinstance(source, pd.DataFrame):
        return open_pandas(source)
    if hasattr(type(source), "collect_schema") or hasattr(source, "__arrow_c_stream__"):
        return open_arrow(source)
    raise ValueError(
        "source must be a path, a list of paths, or a pandas, Polars or Arrow frame, got "
        f"{type(source).__name__}"
    )


def _open_file(path: Path, request: Request) -> Table:
    with path.open("rb") as file:
        start = file.read(6)
    known = (kind for magic, kind in _MAGIC.items() if start.startswith(magic))
    if file_format := next(known, _COLUMNAR.get(path.suffix.lower())):
        return open_columnar(path, file_format)
    if path.suffix.lower() in _WORKBOOKS:
        return open_workbook(path, request)
    name, start = peek(path)
    for pattern, what in _REFUSED.items():
        if re.match(rf"(?s)[^/]*?({pattern})", f"{name}/{start.decode('latin-1')}"):
            raise ValueError(f"{path.name} is {what}")
    is_json = name.endswith((".jsonl", ".ndjson", ".json")) or re.match(rb'\W*\{\0?\s*"', start)
    return (open_json if is_json else open_delimited)(path, request)


def _open_files(source: Any, request: Request) -> Table:
    paths, parts = list_files(source, request.ordered), []
    is_list = isinstance(source, list | tuple)
    name = f"the {len(paths)} files" if is_list else Path(source).absolute().name
    for path in paths:
        try:
            parts.append(_with_folder_keys(_open_file(path, request), path, source))
        except NoRowsError:
            continue  # Spark writes an empty part for each idle worker.
    if not parts:
        raise NoRowsError(f"{name} is empty" if paths else f"the folder or list {name} is empty")
    return parts[0] if len(parts) == 1 else _stacked(name, parts)


def _with_folder_keys(table: Table, path: Path, source: Any) -> Table:
    """Folders named like ``user=007`` give a column of text. Left to itself, Arrow reads 7."""
    inside = not isinstance(source, list | tuple) and Path(source).expanduser() in path.parents
    folders = path.relative_to(Path(source).expanduser()).parts[:-1] if inside else ()
    pairs = (unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    keys = {key: value for key, value in pairs if table.names and key not in table.names}
    values = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in keys.values()]

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        own = table.load([at if at < table.width else 0 for at in positions])
        constants = [None] * table.width + values
        return [
            cells if at < table.width else pa.chunked_array([pa.repeat(constants[at], len(cells))])
            for at, cells in zip(positions, own, strict=True)
        ]

    names = [*(table.names or ()), *keys]
    return replace(table, names=names, width=len(names), load=load) if keys else table


def _stacked(name: str, parts: list[Table]) -> Table:
    """The first part names the columns. The others may have them in any order."""
    first, ends = parts[0], np.zeros(len(parts) + 1, int)

    def position(part: Table, at: int) -> int:
        if part.names == first.names and (part.names or part.width == first.width):
            return at
        if part.names is None and part.width == first.width:  # As the command `split` cuts a file.
            return at
        if len(found := matches(part.names or [], "", first.label(at))) != 1:
            raise ValueError(
                f"{first.name} has {first.label(at)!r} among {first.width} columns, but "
                f"{part.name} has {shorten(part.names or part.width, 200)}; name only the parts "
                "of one table, with a pattern such as 'part-*.csv'"
            )
        return found[0]

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        loaded = []
        for number, part in enumerate(parts):
            loaded.append(part.load([position(part, at) for at in positions]))
            ends[number + 1] = ends[number] + len(loaded[-1][0])
            check_rows(name, ends[number + 1])
        return [joined(name, columns) for columns in zip(*loaded, strict=True)]

    def locate(at: int) -> str:
        number = int(ends.searchsorted(at, "right")) - 1
        return f"{parts[number].locate(at - ends[number])} of {parts[number].name}"

    return replace(
        first,
        name=name,
        load=load,
        locate=locate,
        rows=first.rows and (lambda: (row for part in parts for row in part.each_row())),
        title_rows=sum(part.title_rows for part in parts),
    )
