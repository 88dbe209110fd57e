"""Sources whose columns have types: data frames, Parquet and Arrow files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from pyg_rec.data.ids import TEXT, as_ids
from pyg_rec.data.reading.table import NoRowsError, Table, check_rows


def open_pandas(frame: pd.DataFrame) -> Table:
    check_rows("the frame", len(frame))
    columns = [column for _, column in frame.items()]
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    columns += [frame.index.get_level_values(level).to_series() for level in levels]
    unnamed = [column.name for column in columns] == list(range(len(columns)))
    names = None if unnamed else [str(column.name) for column in columns]
    return Table("the frame", names, len(columns), lambda at: [_arrow(columns[i]) for i in at])


def open_arrow(frame: Any) -> Table:
    """A Polars query, of which only the wanted columns are computed, or any Arrow stream."""
    name, is_lazy = "the frame", hasattr(type(frame), "collect_schema")
    with _reporting(f"the {type(frame).__name__} as a table of text, numbers or dates"):
        frame = frame.lazy() if is_lazy else pa.table(frame)
    names = frame.collect_schema().names() if is_lazy else frame.column_names

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        with _reporting(name):
            data = (
                pa.table(frame.select(*{names[at] for at in positions}).collect())
                if is_lazy
                else frame
            )
        check_rows(name, len(data))
        return [plain(data[names[at] if is_lazy else at]) for at in positions]

    return Table(name, names, len(names), load)


def open_columnar(path: Path, file_format: str) -> Table:
    with _reporting(f"{path.name} as {file_format}"):
        dataset = pyarrow.dataset.dataset(path.resolve(), format=file_format)
        names, num_rows = dataset.schema.names, dataset.count_rows()
    check_rows(path.name, num_rows)
    if num_rows == 0:
        raise NoRowsError(f"{path.name} is empty")

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        with _reporting(f"{path.name} as {file_format}"):
            data = dataset.to_table(columns=list({names[at] for at in positions}))
            data.validate(full=True)  # Arrow trusts a file's offsets, and would read past them.
        return [plain(data[names[at]]) for at in positions]

    return Table(path.name, names, len(names), load)


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that Arrow's kernels all take."""
    if pa.types.is_dictionary(column.type):
        chunks = [plain(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
        return pa.chunked_array([p for c in chunks for p in c.chunks] or [pa.array([], "str")])
    if isinstance(column.type, pa.UuidType):
        return pa.chunked_array([[cell and str(cell) for cell in column.to_pylist()]], pa.string())
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif column.dtype == object and pd.api.types.infer_dtype(column) == "date":
        # Arrow goes by the first value, and would cut the clock off datetimes that follow a date.
        column = pd.to_datetime(column, utc=True)
    try:
        return plain(pa.table({"cells": pa.array(column, from_pandas=True)})[0])
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        cells, missing = column.astype(object), column.isna().to_numpy()
    if cells.map(pd.api.types.is_list_like).any():
        lists = [as_ids(cell).astype(TEXT).tolist() for cell in cells.mask(missing, "")]
        return pa.chunked_array([lists], pa.list_(pa.string()))
    text = as_ids(cells.mask(missing, "").map(lambda v: str(v) if isinstance(v, bool) else v))
    return pa.chunked_array([pa.array(text.astype(TEXT).to_numpy(), pa.string(), mask=missing)])


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"cannot read {what}: {str(error).splitlines()[0]}") from None
