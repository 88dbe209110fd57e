"""Read a sheet of an Excel or OpenDocument workbook."""

import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from pyg_rec._extras import missing_extra
from pyg_rec._wording import argument
from pyg_rec.data.reading.header import find_table, named_row
from pyg_rec.data.reading.table import HEAD_ROWS, PAIRS, Request, Table, rows_from

MAX_WORKBOOK = 2**31


def open_workbook(path: Path, request: Request) -> Table:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise missing_extra("excel", f"reading {path.name}") from None
    _check_size(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(path.name, book, request)
    except CalamineError as error:
        raise ValueError(f"cannot read {path.name} as a workbook: {error}") from None
    table, skip = find_table(f"{path.name} (sheet {sheet.name!r})", _head(sheet), request)

    def load(positions: list[int]) -> list[pa.ChunkedArray]:
        rows = _unmerged(sheet, positions)[skip:]
        return [pa.chunked_array([[_text(row[at]) for row in rows]], "str") for at in positions]

    locate = rows_from((sheet.start or (0, 0))[0] + skip + 1)
    return replace(table, load=load, locate=locate, arguments=("header", "sheet"))


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())  # All but .xls are zipped.
    if size > MAX_WORKBOOK:
        raise ValueError(f"{path.name} unpacks to more than the limit of 2 GiB; save it as CSV")


def _unmerged(sheet: Any, positions: list[int]) -> list[list[Any]]:
    """The rows, where a cell that is merged over several of them has its value in each."""
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or []:
        if column - left in positions and first >= top:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _choose_sheet(name: str, book: Any, request: Request) -> Any:
    titles, asked = book.sheet_names, request.sheet
    if asked is not None:
        by_key = {str(at): title for at, title in enumerate(titles)}
        by_key |= {title.casefold(): title for title in titles}
        if str(asked).casefold() not in by_key:
            raise ValueError(
                f"{argument('sheet', asked)} is not in {name}, whose sheets are {titles}"
            )
        return book.get_sheet_by_name(by_key[str(asked).casefold()])
    shown = [
        each.name for each in book.sheets_metadata if each.visible == type(each.visible).Visible
    ]
    sheets = [book.get_sheet_by_name(title) for title in shown or titles]
    if not sheets:
        raise ValueError(f"{name} has no sheets")
    wide = [sheet for sheet in sheets if sheet.width >= len(request.id_roles)]
    likely = [sheet for sheet in wide if named_row(_head(sheet), request) is not None] or wide
    if request.id_names:  # The log may be on another sheet of the same workbook.
        likely = [sheet for sheet in likely if named_row(_head(sheet), PAIRS) is None] or likely
    if len(likely) > 1:
        candidates = " or ".join(repr(sheet.name) for sheet in likely)
        advice = (
            "save its sheet as a separate file" if request.id_names else f"pass {argument('sheet')}"
        )
        raise ValueError(f"the table in {name} could be on the sheet {candidates}; {advice}")
    return (likely or sheets)[0]


def _head(sheet: Any) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS)]


def _text(cell: object) -> str:
    """A workbook keeps every number as a float, so 17850.0 was typed as 17850."""
    if not isinstance(cell, float):
        return str(cell)
    if abs(cell) >= 2**53:  # Its last digits are lost. Spelled so, such an id gets a note.
        return f"{cell:.15E}"
    return str(int(cell) if cell.is_integer() else cell)
