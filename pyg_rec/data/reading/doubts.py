"""Ids that are kept as typed, though they look like damage done by an export."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.reading.cells import distinct, matching
from pyg_rec.data.reading.table import shorten

_MISSING = r"(?i:null|none|nan|#?n/?a|<na>|\\n|undefined|unknown|guest|anonymous|\(not set\)|-)"
_ROUNDED = r"\d([.,]\d+)?E\+\d\d"
_CONTROL = r"[\n\x00]"


def doubts(role: str, ids: pd.Index, indices: np.ndarray) -> Iterator[str]:
    """``indices`` holds the position in ``ids`` of each row's id."""
    if ids.dtype == np.int64:
        return
    text = pa.chunked_array(pa.array(ids, pa.large_string())).combine_chunks()
    odd = np.flatnonzero(matching(text, rf"^({_MISSING}|{_ROUNDED})$|{_CONTROL}"))

    def among_odd(pattern: str) -> np.ndarray:
        return odd[matching(text.take(odd), pattern)]

    for at in among_odd(rf"^{_MISSING}$")[:3]:
        yield (
            f"'{ids[at]}' counts as one {role} (rows: {np.count_nonzero(indices == at):,}); if it "
            f"marks a missing id, pass drop_{role}s='{ids[at]}'"
        )
    if len(found := among_odd(rf"^{_ROUNDED}$")):
        yield (
            f"a spreadsheet has rounded {role} ids such as {ids[found[0]]!r}, so different ones "
            "may have merged; export that column as text"
        )
    if len(found := among_odd(_CONTROL)):
        yield (
            f"the {role} id {shorten(ids[found[0]])} spans lines or holds a NUL; look for a stray "
            "quote, or pass encoding="
        )
    if (twins := _twins(text)) is not None:
        first, second = (shorten(ids[at]) for at in twins)
        yield f"{role} ids such as {first} and {second} are kept apart, as typed"
    elif ids[0].endswith(".0") and matching(text, r"^\d+\.0$").all():
        yield f"{role} ids such as {ids[0]!r} keep their '.0', as typed"


def _twins(text: pa.Array) -> tuple[int, int] | None:
    """The first two ids that differ only in letter case, outer spaces or a final ``.0``."""
    keys = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    if pc.any(pc.ends_with(keys, ".0")).as_py():
        keys = pc.replace_substring_regex(keys, r"\.0$", "")
    if keys == text:
        return None
    codes, _ = distinct(pa.chunked_array([keys]))
    # Codes count up by first appearance, so they equal the positions until one repeats.
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    return (codes[repeats[0]], repeats[0]) if len(repeats) else None
