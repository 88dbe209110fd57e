"""Where a table starts in a grid of text, and whether it has a header."""

import re
from collections.abc import Sequence
from statistics import multimode

from pyg_rec._wording import argument
from pyg_rec.data.reading.columns import id_columns, is_id_name, is_name, matches
from pyg_rec.data.reading.table import NoRowsError, Request, Table, rows_from, shorten

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ TZeE+-]*")
_DIGIT = re.compile(r"\d")
_ITEM_HEADING = re.compile(r"(?i)(item|product)(s|[ _-]?\d+)")
_TITLE_LINES = 3


def find_table(name: str, rows: list[list[str]], request: Request) -> tuple[Table, int]:
    """Find the table in the first ``rows``. Return it, with no ``load``, and the rows to skip."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise NoRowsError(f"{name} is empty")
    at, has_header = _find_start(name, rows, request)
    names, skip, num_ids = rows[at] if has_header else None, at + has_header, len(request.id_roles)
    usual = max(multimode(len(row) for row in rows if any(row)))
    width = len(rows[at]) if has_header else max(len(rows[at]), usual)
    if not (has_header or any(any(row[num_ids:]) for row in rows[skip:])):
        width = min(width, num_ids)  # A separator at the end of each line makes no column.
    locate, head = rows_from(skip + 1), rows[skip:]
    return Table(name, names, width, list, locate, head, title_rows=at, hand_typed=True), skip


def _find_start(name: str, rows: list[list[str]], request: Request) -> tuple[int, bool]:
    if request.header is not False and (at := named_row(rows, request)) is not None:
        return at, True
    filled = [sum(map(bool, row)) for row in rows]
    if request.layout == "baskets":  # A row with one cell is a basket here, and no title.
        at = next(at for at, count in enumerate(filled) if count)
        is_heading = _ITEM_HEADING.fullmatch(rows[at][-1]) and not _ITEM_HEADING.search(
            str(rows[at + 1 :])
        )
        return at, bool(is_heading if request.header is None else request.header)
    usual = max(multimode(count for count in filled if count))
    width = max(multimode(len(row) for row in rows if any(row)))
    full = next(at for at, count in enumerate(filled) if count >= usual)
    # A title has one cell. A row with a few is data with gaps, or a header with unnamed columns.
    first = next(at for at, count in enumerate(filled) if count >= min(usual, 2))
    if request.header or (request.header is None and request.layout == "wide"):
        return first if 2 * filled[first] > usual else full, True
    if request.header is None and usual >= len(request.id_roles):
        for at in (full, first) if len(rows[first]) >= width else (full,):
            if _is_header(name, rows[at], rows[at + 1 :], request):
                return at, True
    while first < full and _is_remark(rows[first], rows[full], width, 0 in filled[first:full]):
        first += 1
    return first, False


def named_row(rows: Sequence[list[str]], request: Request) -> int | None:
    """The first row that names every id column."""
    if request.id_names:
        return _heading_row(rows, request)
    for at, row in enumerate(rows):
        # A list of titles may well hold one called "Game", so such a name counts only at the top.
        if len(request.id_roles) == 1 and any(map(any, rows[:at])):
            if any(is_id_name(cell, request.id_roles[0]) for cell in row):
                return None if len(row) == 1 and _may_be_ids(rows[:at]) else at
        elif all(_names_ids(row, request)):
            return at
    return None


def _heading_row(rows: Sequence[list[str]], request: Request) -> int | None:
    """In a table of users or items, a cell such as "Book" is a heading only above the data."""
    (role,), filled = request.id_roles, [sum(map(bool, row)) for row in rows]
    usual = max(multimode(count for count in filled if count), default=0)
    for at, row in enumerate(rows):
        is_data = any(map(_DIGIT.search, row[:1])) and not any(
            is_id_name(cell, role) or cell in request.id_names for cell in row
        )
        has_name = any(id_columns(row, role, request.id_names))
        if has_name and filled[at] >= min(usual, 2) and not is_data:
            return at
        if filled[at] >= max(usual, 2 if is_data else 3):
            break
    return None


def _may_be_ids(rows: Sequence[list[str]]) -> bool:
    """Whether the lines above a header could be ids, and not a title.

    In doubt they are ids: a title that is kept is only an unknown id, but a dropped id is lost.
    """
    lines = ["".join(row) for row in rows if any(row)]
    words = [line for line in lines if " " not in line]
    return len(lines) > _TITLE_LINES or len(words) > 1 or any(map(_DIGIT.search, words))


def _is_remark(row: list[str], data: list[str], width: int, set_apart: bool) -> bool:
    """Whether a row with gaps is "# a comment", or "Exported,2024-01-31" above an empty row."""
    if not any(row) or (row[0].startswith("#") and len(row) < width):
        return True
    return bool(set_apart and row[0] and not _DIGIT.search(row[0]) and _DIGIT.search(data[0]))


def _names_ids(row: list[str], request: Request) -> list[bool]:
    asked = {role: request.columns[role] for role in request.id_roles}
    return [bool(matches(row, role, c if is_name(c) else None)) for role, c in asked.items()]


def _is_header(name: str, row: list[str], below: list[list[str]], request: Request) -> bool:
    if len(request.id_roles) == 1 or any(map(_NUMBER_OR_DATE.fullmatch, row)):
        return False
    columns = [
        (cell, cells)
        for at, cell in enumerate(row)
        if cell and (cells := [other[at] for other in below if at < len(other) and other[at]])
    ]
    if any(cell in cells for cell, cells in columns):
        return False
    if any(_names_ids(row, request)):
        return True
    for cell, cells in columns:
        if len(_DIGIT.findall(cell)) < 2 and all(map(_NUMBER_OR_DATE.fullmatch, cells)):
            return True
    if any(map(_DIGIT.search, row)):
        return False
    if any(map(is_name, request.columns.values())):
        return True
    if any(all(map(_DIGIT.search, cells)) for _, cells in columns):
        return True
    raise ValueError(
        f"the first row of {name}, {shorten(row, 200)}, could be a header or data; "
        f"pass {argument('header', True)} or {argument('header', False)}"
    )
