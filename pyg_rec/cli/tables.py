"""Write a table a block at a time, as CSV, Parquet or Excel."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from pyg_rec.storage.atomic import atomic_write

EXCEL_ROWS = 2**20 - 1  # Below the header.
_EXCEL_EXACT = 10**15  # Excel rounds a number from here on.
_FORMULA, _NEGATIVE_NUMBER = r"\s*[-=+@]", r"-[0-9]+(\.[0-9]+)?"
_INSIDE_ESCAPE = re.compile(r"(?<=_)(?=x[0-9A-Fa-f]{4}[_\r])")

Blocks = Iterable[pd.DataFrame]


def write_table(blocks: Blocks, out: Path | None, max_rows: int, *, raw_ids: bool) -> None:
    """Write ``blocks``, at least one frame. The row limit is checked before any is computed."""
    write = _WRITERS[".csv" if out is None else out.suffix.lower()]
    if write is _write_excel and max_rows > EXCEL_ROWS:
        raise ValueError(
            f"the lists have up to {max_rows:,} rows, and an Excel sheet holds {EXCEL_ROWS:,}; "
            "lower -k, or give --out a .csv or .parquet file"
        )
    if write is _write_csv and not raw_ids:
        blocks = _without_formulas(blocks)
    if out is None:
        write(blocks, typer.get_binary_stream("stdout"))
        return
    with atomic_write(out) as draft, draft.open("wb") as file:
        write(blocks, file)


def _without_formulas(blocks: Blocks) -> Blocks:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    example = None
    for block in blocks:
        for name, ids in block.items():
            if isinstance(ids.dtype, pd.StringDtype):
                risky = ids.str.match(_FORMULA) & ~ids.str.fullmatch(_NEGATIVE_NUMBER)
                if risky.any():
                    example, block[name] = ids[risky].iloc[0], ids.mask(risky, "'" + ids)
        names = {name: f"'{name}" for name in block if _is_formula(name)}
        example = next(iter(names), example)
        yield block.rename(columns=names) if names else block
    if example is not None:
        warnings.warn(
            f"a spreadsheet would take cells such as {example!r} for formulas, so they are written "
            "with a ' in front; to keep them as they are, pass --raw-ids",
            stacklevel=2,
        )


def _is_formula(text: str) -> bool:
    return bool(re.match(_FORMULA, text)) and not re.fullmatch(_NEGATIVE_NUMBER, text)


def _write_csv(blocks: Blocks, file: BinaryIO) -> None:
    for position, block in enumerate(blocks):
        # The module csv may leave a cell with a bare "\r" unquoted, where it would end the row.
        texts = (ids for _, ids in block.items() if isinstance(ids.dtype, pd.StringDtype))
        has_return = any(ids.str.contains("\r", regex=False).any() for ids in texts)
        quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
        block.to_csv(
            file, mode="wb", index=False, header=position == 0, lineterminator="\n", quoting=quoting
        )
    file.flush()  # Here a closed pipe ends the command quietly, as it would not at exit.


def _write_parquet(blocks: Blocks, file: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_excel(blocks: Blocks, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.cell.rich_text import CellRichText

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def cell(value: Any) -> Any:
        if pd.isna(value):
            return None
        if not (isinstance(value, str) or abs(value) >= _EXCEL_EXACT):
            return value
        if ILLEGAL_CHARACTERS_RE.search(str(value)):
            raise ValueError(f"Excel cannot hold the id {value!r}; give --out a .csv file")
        # Readers take _x0020_ for a space, unless it is cut in two. XML turns "\r" into "\n".
        runs = [run.replace("\r", "_x000D_") for run in _INSIDE_ESCAPE.split(str(value))]
        text = WriteOnlyCell(sheet, runs[0] if len(runs) == 1 else CellRichText(runs))
        text.data_type = "s"  # Or else `=...` would be a formula, and `#N/A` an error.
        text.number_format = "@"  # It stays text when it is edited.
        return text

    try:
        for position, block in enumerate(blocks):
            if position == 0:
                sheet.append([cell(name) for name in block.columns])
            for row in block.itertuples(index=False):
                sheet.append([cell(value) for value in row])
    finally:
        sheet.close()  # An open one complains when it is collected.
    workbook.save(zipped := BytesIO())  # A zip file that meets a full disk complains likewise.
    file.write(zipped.getbuffer())


_WRITERS: dict[str, Callable[[Blocks, BinaryIO], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
}
