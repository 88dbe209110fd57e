"""Workbooks."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from pyg_rec.data.reading.header import HEAD_ROWS, find_start, named_row
from pyg_rec.data.reading.table import Request, Table

MAX_WORKBOOK = 2**30


def open_workbook(path: Path, request: Request) -> Table:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise ImportError(
            f'reading {path.name} needs the excel extra: run pip install ".[excel]" in your '
            "clone of pyg-rec"
        ) from None
    if path.stat().st_size > MAX_WORKBOOK:
        raise ValueError(f"{path.name} is past the 1 GiB limit of a workbook; save it as CSV")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(path.name, book, request)
    except CalamineError as error:
        raise ValueError(f"cannot read {path.name} as a workbook: {error}") from None
    name = f"{path.name} (sheet {sheet.name!r})"
    start = find_start(name, _head(sheet), request)

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        rows = sheet.to_python()[start.data_row :]
        return [
            pa.chunked_array([[_text(row[at]) for row in rows]], pa.string()) for at in positions
        ]

    return Table(
        name,
        start.names,
        load,
        first_row=start.first_row,
        first_number=sheet.start[0] + start.data_row + 1,
        title_rows=start.title_rows,
        hand_typed=True,
    )


def _choose_sheet(name: str, book: Any, request: Request) -> Any:
    titles, asked = book.sheet_names, request.sheet
    if asked is not None:
        by_key = {str(at): title for at, title in enumerate(titles)}
        by_key |= {title.casefold(): title for title in titles}
        if str(asked).casefold() not in by_key:
            raise ValueError(f"sheet={asked!r} is not in {name}, whose sheets are {titles}")
        return book.get_sheet_by_name(by_key[str(asked).casefold()])
    sheets = [book.get_sheet_by_name(title) for title in titles]
    wide = [sheet for sheet in sheets if sheet.width >= len(request.id_roles)]
    likely = [sheet for sheet in wide if named_row(_head(sheet), request) is not None] or wide
    if len(likely) > 1:
        rivals = " or ".join(repr(sheet.name) for sheet in likely)
        raise ValueError(f"the table in {name} could be on {rivals}; pass sheet=")
    return (likely or sheets)[0]


def _head(sheet: Any) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS)]


def _text(cell: object) -> str:
    """A workbook keeps every number as a float, so 17850.0 was typed as 17850."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
