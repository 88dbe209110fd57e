"""Sources whose columns have types: data frames, Parquet and Arrow files."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from pyg_rec.data.ids import TEXT, as_ids
from pyg_rec.data.reading.table import Table, check_rows


def open_pandas(frame: pd.DataFrame) -> Table:
    name = "the frame"
    check_rows(name, len(frame))
    columns = [column for _, column in frame.items()]
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    columns += [frame.index.get_level_values(level).to_series() for level in levels]
    names = [str(column.name) for column in columns]
    unnamed = [column.name for column in columns] == list(range(len(columns)))
    return Table(
        name,
        None if unnamed else names,
        lambda positions: [_from_pandas(columns[at]) for at in positions],
        first_row=tuple(str(cell) for column in columns for cell in column.iloc[:1]),
    )


def open_arrow(frame: Any) -> Table:
    """Anything that offers Arrow's stream interface, as Polars does."""
    try:
        data = pa.table(frame)
    except pa.ArrowException as error:
        raise ValueError(
            f"cannot read the {type(frame).__name__} as a table ({error}); give a frame of just "
            "the columns that are needed, as text, numbers or dates"
        ) from None
    check_rows("the frame", len(data))
    return Table("the frame", data.column_names, lambda at: [_plain(data[i]) for i in at])


def open_columnar(path: Path, file_format: str) -> Table:
    def unreadable(error: Exception) -> ValueError:
        reason = str(error).splitlines()[0]
        return ValueError(f"cannot read {path.name} as {file_format}: {reason}")

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        wanted = [names[at] for at in positions]
        try:
            data = dataset.to_table(columns=list(set(wanted)))
            data.validate(full=True)  # Arrow trusts a file's offsets, and would read past them.
        except (pa.ArrowException, OSError) as error:
            raise unreadable(error) from None
        return [_plain(data[name]) for name in wanted]

    try:
        dataset = _open_dataset(path.resolve(), file_format)
        names, num_rows = dataset.schema.names, dataset.count_rows()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise unreadable(error) from None
    if not dataset.files:
        raise ValueError(f"the folder {path.name} has no {file_format} files")
    check_rows(path.name, num_rows)
    return Table(path.name, names, load)


def _open_dataset(path: Path, file_format: str) -> pyarrow.dataset.Dataset:
    """Values in the names of subfolders stay text. Left to itself, Arrow reads user=007 as 7."""
    folders = (part.relative_to(path).parts for part in path.glob("*=*/**/"))
    keys = {
        name.partition("=")[0]: pa.string() for names in folders for name in names if "=" in name
    }
    parts = pyarrow.dataset.partitioning(pa.schema(keys), flavor="hive")
    return pyarrow.dataset.dataset(path, format=file_format, partitioning=parts)


def _from_pandas(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif column.dtype == object and pd.api.types.infer_dtype(column) == "date":
        # Arrow goes by the first value, and would cut the clock off datetimes that follow a date.
        column = pd.to_datetime(column, utc=True)
    try:
        return _plain(pa.table({"cells": pa.array(column, from_pandas=True)})[0])
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        missing = column.isna().to_numpy()
        text = as_ids(column.astype(object).mask(missing, "")).astype(TEXT)
        return pa.chunked_array([pa.array(text.to_numpy(), pa.string(), mask=missing)])


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that Arrow's kernels all take."""
    if pa.types.is_dictionary(column.type):
        chunks = [_plain(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks]
        return pa.chunked_array(
            [part for c in chunks for part in c.chunks] or [pa.array([], "str")]
        )
    if isinstance(column.type, pa.UuidType):
        return pa.chunked_array([[cell and str(cell) for cell in column.to_pylist()]], pa.string())
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.large_binary())
    return column
