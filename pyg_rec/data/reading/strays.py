"""Rows inside a typed table that are not data: rules, repeats of the header, totals and footers."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.reading.cells import Coded, matching

_RULE = r"^[-=:+]{3,}$"
_SUBTOTAL = r"(?i)^(sub|grand)[ -]?totals?:?$"
# These could be ids, so they count only at the foot of the table.
_TOTAL = r"(?i)^(totals?|sum|average):?$"
_FOOT_ROWS = 10


def rules(ids: Mapping[str, Coded]) -> np.ndarray:
    """The line of dashes that database shells and Markdown put under a header."""
    return np.logical_and.reduce([_rows_of(column, _RULE) for column in ids.values()])


def headers(ids: Mapping[str, Coded], names: list[str]) -> np.ndarray:
    """The rows whose ids are all names of columns, as in files that were joined end to end."""
    words = [name for name in names if not name.isdecimal()]  # pandas names columns 0, 1, 2.
    lowered = pc.utf8_lower(pa.array(words, pa.string()))
    found = []
    for codes, values in ids.values():
        is_name = pc.is_in(pc.utf8_lower(values), lowered)
        found.append(_by_row(is_name.to_numpy(zero_copy_only=False), codes))
    return np.logical_and.reduce(found)


def totals(ids: Mapping[str, Coded], keep: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """A spreadsheet may sum every column of numbers, the ids among them, and sign off below."""
    found = np.logical_or.reduce([_rows_of(column, _SUBTOTAL) for column in ids.values()])
    wanted = keep & ~found
    if not wanted.any():
        return found
    first = int(wanted.argmax())
    gap = first + int(empty[first:].argmax())  # The first empty row, or else ``first``.
    below = int(np.count_nonzero(wanted[gap:]))
    has_footer = below <= min(_FOOT_ROWS, int(np.count_nonzero(wanted[:gap])) // 2)
    for _ in range(_FOOT_ROWS):
        row = len(wanted) - 1 - int(wanted[::-1].argmax())
        above = np.flatnonzero(wanted[:gap]) if has_footer and row > gap else None
        if row == first or not any(_is_label(column, row, above) for column in ids.values()):
            break
        found[row], wanted[row] = True, False
    return found


def _is_label(column: Coded, row: int, above: np.ndarray | None) -> bool:
    """Whether an id is there once, and says "Total" or is a word set apart from codes ``above``."""
    codes, values = column
    is_label = matching(values[codes[row] : codes[row] + 1], _TOTAL)[0]
    if not is_label and above is not None:
        is_code = matching(values, r"\d")
        is_label = not is_code[codes[row]] and is_code[codes[above]].all()
    return bool(is_label) and np.count_nonzero(codes == codes[row]) == 1


def _rows_of(column: Coded, pattern: str) -> np.ndarray:
    codes, values = column
    return _by_row(matching(values, pattern), codes)


def _by_row(found: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return found[codes] if found.any() else np.zeros(len(codes), dtype=bool)
