"""Rows inside a typed table that are not data: rules, repeats of the header, totals and footers.

``ids`` holds the two id columns, from left to right.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.reading.cells import Coded, matching

_RULE = r"^[-=:+]{2,}$"
_SUBTOTAL = r"(?i)^(sub|grand)[ -]?totals?:?$"
# These could be ids, so they count only at the foot of the table.
_TOTAL = r"(?i)^(totals?|sum|average):?$"
_FOOT_ROWS = 10


def rules(ids: Sequence[Coded]) -> np.ndarray:
    """The line of dashes that database shells and Markdown put under a header."""
    return np.logical_and.reduce([_rows_of(column, _RULE) for column in ids])


def headers(ids: Sequence[Coded], names: list[str]) -> np.ndarray:
    """The rows whose ids are all names of columns, as in files that were joined end to end."""
    words = [name for name in names if not name.isdecimal()]  # pandas names columns 0, 1, 2.
    lowered = pc.utf8_lower(pa.array(words, pa.string()))
    named = []
    for codes, values in ids:
        is_name = pc.is_in(pc.utf8_lower(values), lowered)
        named.append(_by_row(is_name.to_numpy(zero_copy_only=False), codes))
    found = np.logical_and.reduce(named)
    if found.any():  # Someone called "user" may read "Time". Then both are in other rows too.
        known = [
            np.isin(codes[found], codes[rows & ~found])
            for (codes, _), rows in zip(ids, named, strict=True)
        ]
        found[found] = ~np.logical_and.reduce(known)
    return found


def totals(ids: Sequence[Coded], keep: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """A spreadsheet may sum every column of numbers, the ids among them, and sign off below."""
    found = np.logical_or.reduce([_rows_of(column, _SUBTOTAL) for column in ids])
    wanted = keep & ~found
    if not wanted.any():
        return found
    first = int(wanted.argmax())
    gap = first + int(empty[first:].argmax())  # The first empty row, or else ``first``.
    below = int(np.count_nonzero(wanted[gap:]))
    has_footer = below <= min(_FOOT_ROWS, int(np.count_nonzero(wanted[:gap])) // 2)
    for _ in range(_FOOT_ROWS):
        row = len(wanted) - 1 - int(wanted[::-1].argmax())
        set_apart = has_footer and row > gap
        if row == first or not _is_label(ids, row, wanted[: gap if set_apart else row], set_apart):
            break
        found[row], wanted[row] = True, False
    return found


def _is_label(ids: Sequence[Coded], row: int, above: np.ndarray, set_apart: bool) -> bool:
    """Whether the left id, which is where a label stands, is unlike those in the rows ``above``."""
    (codes, values), (right_codes, right_values) = ids
    cell = values.slice(codes[row], 1)
    says_total = matching(cell, _TOTAL)[0]
    if not (says_total or (set_apart and not matching(cell, r"\d")[0])) or _recurs(codes, row):
        return False
    among_codes = matching(values, rf"{_TOTAL}|\d")[codes[: len(above)][above]].all()
    is_number = matching(right_values.slice(right_codes[row], 1), r"^\PL+$")[0]
    return bool(among_codes or (says_total and is_number and not _recurs(right_codes, row)))


def _recurs(codes: np.ndarray, row: int) -> bool:
    return bool(np.count_nonzero(codes == codes[row]) > 1)


def _rows_of(column: Coded, pattern: str) -> np.ndarray:
    codes, values = column
    return _by_row(matching(values, pattern), codes)


def _by_row(found: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return found[codes] if found.any() else np.zeros(len(codes), dtype=bool)
