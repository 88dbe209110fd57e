"""Numbers, however they are punctuated."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument
from pyg_rec.data.reading.cells import Parsed, distinct_text, is_text, try_cast


def parse_numbers(
    column: pa.ChunkedArray, where: str, decimal: str | None, separator: str | None
) -> Parsed:
    """``int64`` if the column is written as integers, and otherwise ``float64``."""
    if is_text(column):
        # Files with semicolons come from places where 1.234 may be a thousand and more.
        point = decimal == "." or (decimal is None and separator != ";")
        column = pc.ascii_trim_whitespace(column)
        plain = try_cast(column, pa.int64(), *[pa.float64()] * point)
        if plain is None:
            codes, values = distinct_text(column)
            numbers = _punctuated(values, where, decimal)[codes]
            return numbers, np.isfinite(numbers)
        column = plain
    if pa.types.is_duration(column.type):
        seconds = column.to_numpy() / np.timedelta64(1, "s")
        return seconds, np.isfinite(seconds)
    if pa.types.is_integer(column.type):
        integers = column.fill_null(0) if column.null_count else column
        numbers = np.concatenate([c.to_numpy() for c in integers.chunks], dtype=np.int64)
        return numbers, column.is_valid().to_numpy()
    try:
        numbers = column.cast(pa.float64(), safe=False).to_numpy().copy()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ValueError(f"{where} must hold numbers, got {column.type}") from None
    return numbers, np.isfinite(numbers)


def _punctuated(values: pa.Array, where: str, decimal: str | None) -> np.ndarray:
    values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
    values = pc.utf8_trim_whitespace(pc.replace_substring_regex(values, r"\p{Sc}", ""))  # Currency.
    if decimal is not None:
        return _with_mark(values, decimal)
    point, comma = _with_mark(values, "."), _with_mark(values, ",")
    only_point, only_comma = np.isnan(comma) > np.isnan(point), np.isnan(point) > np.isnan(comma)
    if only_point.any() != only_comma.any():
        return point if only_point.any() else comma
    unclear = only_comma | (point < comma) | (point > comma)
    if unclear.any():
        raise ValueError(
            f"{where} holds {values[unclear.argmax()].as_py()!r}, and its decimal mark could be "
            f"a point or a comma; pass {argument('decimal', '.')} or {argument('decimal', ',')}"
        )
    return point


def _with_mark(values: pa.Array, mark: str) -> np.ndarray:
    """NaN for each value that is not a number with this decimal mark."""
    group = "[, ']" if mark == "." else "[. ']"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    values = pc.if_else(pc.match_substring_regex(values, number), values, "nan")
    values = pc.replace_substring(pc.replace_substring_regex(values, group, ""), mark, ".")
    return values.cast(pa.float64()).to_numpy()
