"""The cells of each role, with one interaction a row, whatever the table's layout."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument
from pyg_rec.data.reading.cells import distinct_text, is_list, is_text, joined, matching
from pyg_rec.data.reading.columns import choose_columns, find_column, matches
from pyg_rec.data.reading.frames import plain
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.table import NoRowsError, Request, Table, check_rows, shorten

Cells = dict[str, pa.ChunkedArray]
Positions = dict[str, int]  # Only the roles that have a column of their own.
_YES, _NO = r"(?i)^(true|yes|y|x)$", r"(?i)^(false|no|n|nan?|n/a|null|-|)$"
_BATCH = 10_000


def load_roles(table: Table, request: Request) -> tuple[Table, Positions, Cells]:
    """Load the cells of each role. The returned table maps each new row to its source row."""
    if request.layout == "wide":
        return _melted(table, request)
    if request.layout == "long":
        at = choose_columns(table, request)
    else:
        usual = {"rating"} | ({"user"} if matches(table.names or [], "user") else set())
        asked = {r: c for r, c in request.columns.items() if c is not None or r in usual}
        at = {role: find_column(table, role, column) for role, column in asked.items()}
    if "item" in at:
        cells = dict(zip(at, table.load([*at.values()]), strict=True))
    else:
        cells = _baskets(table, at)
    if "user" not in at and request.layout == "baskets":
        cells["user"] = pa.chunked_array([np.arange(len(cells["item"])) + 1])
    if request.item_separator is not None:
        cells["item"], table = (
            _split(cells["item"], request.item_separator),
            replace(table, hand_typed=True),
        )
    return _exploded(table, at, cells) if is_list(cells["item"]) else (table, at, cells)


def _split(column: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    if is_list(column):  # As a row of baskets, whose cells may each list several items.
        column = pc.binary_join(column.cast(pa.list_(pa.string())), separator)
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    if pc.all(pc.match_substring_regex(text, r"^([\[{].*[\]}])?$")).as_py():  # A printed list.
        text = pc.replace_substring_regex(text, r"""^.['"]?|['"]?.$|['"](,? ?)['"]""", r"\1")
    return pc.split_pattern(text, separator)


def _exploded(table: Table, at: Positions, cells: Cells) -> tuple[Table, Positions, Cells]:
    """A row for each item of a list. A list of times or weights goes with it, one by one."""
    lengths = pc.list_value_length(cells["item"]).fill_null(0).to_numpy()
    check_rows(table.name, lengths.sum())
    rows = np.repeat(np.arange(len(lengths)), lengths)
    for role, column in cells.items():
        if role == "user" or not is_list(column):
            cells[role] = _take(column, rows)
        elif (unequal := pc.list_value_length(column).fill_null(0).to_numpy() != lengths).any():
            raise ValueError(
                f"{table.locate(unequal.argmax())} of {table.name} does not have one {role} for "
                "each of its items; make the lists equally long"
            )
        else:
            cells[role] = plain(pc.list_flatten(column))
    return replace(table, locate=lambda row: table.locate(rows[row])), at, cells


def _baskets(table: Table, at: Positions) -> Cells:
    """The cells of each row that have no other role, as a list."""
    remaining, batches, taken = iter(table.each_row()), [], set(at.values())
    while rows := list(islice(remaining, _BATCH)):
        own = [[row[i] if i < len(row) else None for row in rows] for i in at.values()]
        lists = [
            [c for i, c in enumerate(row) if i not in taken and c not in ("", None)] for row in rows
        ]
        try:
            batches.append([pa.chunked_array([cells]) for cells in (*own, lists)])
        except pa.ArrowException:
            raise ValueError(
                f"the baskets of {table.name} mix text and numbers; make them text"
            ) from None
    if not batches:
        raise NoRowsError(f"{table.name} has no rows to use")
    columns = (plain(joined(table.name, column)) for column in zip(*batches, strict=True))
    return dict(zip([*at, "item"], columns, strict=True))


def _melted(table: Table, request: Request) -> tuple[Table, Positions, Cells]:
    """A row for each cell that is neither empty nor 0."""
    asked = request.columns
    if (
        asked["item"] is not None
        or request.item_separator
        or {asked.get("weight"), asked.get("rating")} - {None, "value"}
    ):
        raise ValueError(
            f"with {argument('layout', 'wide')} each column is an item, so leave out "
            f"{argument('item')} and {argument('item_separator')}. To use the cells as weights, "
            f"pass {argument('weight', 'value')}; to use them as ratings, pass only "
            f"{argument('min_rating')}"
        )
    at = {"user": _wide_user(table, request)}
    at |= {"time": find_column(table, "time", asked["time"])} if "time" in asked else {}
    items = [position for position in range(table.width) if position not in at.values()]
    loaded, found = table.load([*at.values(), *items]), [(np.empty(0, int),) * 3]
    for position, column in zip(items, loaded[len(at) :], strict=True):
        where = f"the column {table.label(position)!r} of {table.name}"
        codes, text = distinct_text(column.cast(pa.large_string()))
        text = pc.if_else(matching(text, _YES), "1", pc.if_else(matching(text, _NO), "0", text))
        values, valid = parse_numbers(
            pa.chunked_array([text]), where, request.decimal, table.separator
        )
        if (bad := ~valid | ((values < 0) & ("rating" not in asked))).any():
            raise ValueError(
                f"{where} holds {shorten(text[int(bad.argmax())].as_py())}, but with "
                f"{argument('layout', 'wide')} each column is an item and holds numbers; remove "
                f"any other column, and pass {argument('min_rating')} if some numbers are negative"
            )
        rows = np.flatnonzero(values[codes])
        found.append((rows, np.full(len(rows), position), values[codes[rows]]))
    rows, positions, values = map(np.concatenate, zip(*found, strict=True))
    rows = rows[order := rows.argsort(kind="stable")]
    cells = {role: _take(column, rows) for role, column in zip(at, loaded, strict=False)}
    cells["item"] = pa.chunked_array([table.names or np.arange(table.width)]).take(positions[order])
    cells |= {r: pa.chunked_array([values[order]]) for r in ("rating", "weight") if r in asked}
    return replace(table, locate=lambda row: table.locate(rows[row])), at, cells


def _wide_user(table: Table, request: Request) -> int:
    """Find the user column. By default it is the first, unless its cells could be ratings."""
    if request.columns["user"] is None and not matches(table.names or [], "user"):
        ids = [row[0] for row in table.head if row and row[0]]
        if len(set(ids)) == len(ids) and (table.head or is_text(table.load([0])[0])):
            return 0
    return find_column(table, "user", request.columns["user"])


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    return (column.cast(pa.large_string()) if is_text(column) else column).take(rows)  # Past 2 GiB.
