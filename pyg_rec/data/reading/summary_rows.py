"""Find the rows of a text table that are not data: lines of dashes, repeated headers and totals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.reading.cells import Coded, by_row, matching

TOTAL = r"(?i)^((sub|grand)[ -]?)?(totals?|sum|average):?$"
RULE = r"^[-=:+]{2,}$"
_FOOT_ROWS = 10


def rules(*ids: Coded) -> np.ndarray:
    """The line of dashes that database shells and Markdown put under a header."""
    return np.logical_and.reduce([by_row(matching(values, RULE), codes) for codes, values in ids])


def headers(names: list[str], *ids: Coded) -> np.ndarray:
    """The rows whose ids are all names of columns, as in files that were joined end to end."""
    words = pa.array([n.lower() for n in names if not n.isdecimal()], "str")  # pandas' are 0, 1, 2.
    named = [by_row(np.array(pc.is_in(pc.utf8_lower(text), words)), codes) for codes, text in ids]
    found = np.logical_and.reduce(named)
    if found.any():  # Someone called "user" may read "Time". Then both are in other rows too.
        known = [np.isin(c[found], c[at & ~found]) for (c, _), at in zip(ids, named, strict=True)]
        found[found] = ~np.logical_and.reduce(known)
    return found


def totals(keep: np.ndarray, left: Coded, right: Coded, users_are_left: bool) -> np.ndarray:
    """Mask the last rows if they start with a label such as "Total". Its row may sum the ids."""
    found, is_label = np.zeros_like(keep), matching(left[1], TOTAL)
    for row in np.flatnonzero(keep)[1:][::-1][:_FOOT_ROWS] if is_label.any() else ():
        is_alone = [np.count_nonzero(codes == codes[row]) == 1 for codes, _ in (left, right)]
        is_sum = is_alone[1] and matching(right[1].slice(right[0][row], 1), r"^\PL+$")[0]
        # Where items are on the left, "Total" beside a known user is an item.
        among_codes = users_are_left and (is_label | matching(left[1], r"\d"))[left[0][keep]].all()
        if not (is_label[left[0][row]] and is_alone[0] and (is_sum or among_codes)):
            break
        found[row] = True
    return found
