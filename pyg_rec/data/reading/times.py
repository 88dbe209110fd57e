"""Times: dates as Unix seconds, and numbers as they are."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument
from pyg_rec.data.reading.cells import Parsed, cells_at, distinct_text, is_text, matching, try_cast
from pyg_rec.data.reading.dates import parse_dates
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.table import Request

_DAY_OR_MONTH = "0[1-9]|[12][0-9]|3[01]"
_PACKED_YEAR_LAST = rf"^([1-9]|{_DAY_OR_MONTH})({_DAY_OR_MONTH}|\.)(19[7-9]|20[0-6])[0-9]$"


def parse_times(column: pa.ChunkedArray, where: str, request: Request) -> Parsed:
    if request.time_format is not None and not pa.types.is_temporal(column.type):
        return _formatted(column, request.time_format)
    if is_text(column):
        iso = (pa.timestamp("us"), pa.timestamp("us", "UTC"))
        plain = try_cast(column, pa.int64(), *iso)
        if plain is not None:
            column = plain
        elif not _holds_numbers(column):
            codes, values = distinct_text(column)
            return _seconds(parse_dates(values, where, request)[codes])
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _seconds(column.cast(pa.timestamp("us"), safe=False).to_numpy())
    numbers, valid = parse_numbers(column, where, request.decimal, None)
    _check_in_order(column, numbers if valid.all() else numbers[valid], where)
    return numbers, valid


def _formatted(column: pa.ChunkedArray, time_format: str) -> Parsed:
    codes, values = distinct_text(column.cast(pa.large_string()))
    if (example := datetime(2024, 1, 31).strftime(time_format)).isdecimal():
        values = pc.utf8_lpad(values, len(example), "0")  # As a number, 01022024 lost its zero.
    dates = pd.to_datetime(values.to_pandas(), format=time_format, errors="coerce", utc=True)
    return _seconds(dates.dt.tz_localize(None).to_numpy("datetime64[us]")[codes])


def _check_in_order(column: pa.ChunkedArray, numbers: np.ndarray, where: str) -> None:
    """Refuse numbers that stand for dates, but do not sort as those dates do."""
    if len(numbers) == 0:
        return
    sample = _sample(column).cast(pa.large_string())
    if len(sample) and matching(sample, _PACKED_YEAR_LAST).all():
        raise ValueError(
            f"{where} holds {sample[0].as_py()}, a date with the year last, which would not sort "
            f"as a number; pass a {argument('time_format')} such as '%d%m%Y'"
        )
    low, high = numbers.min(), numbers.max()
    if 5e8 < low < 4e9 and high > 5e11 and not ((numbers > 4e9) & (numbers < 5e11)).any():
        raise ValueError(
            f"{where} holds {low:.0f} and {high:.0f}, which look like Unix times in seconds and "
            "in a smaller unit; write all times in one unit"
        )


def _sample(column: pa.ChunkedArray) -> pa.Array:
    return cells_at(column, np.linspace(0, len(column) - 1, 200).astype(int)).drop_null()


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    sample = _sample(column)
    whole = r"\d+|\d{1,3}([,. \x{a0}\x{202f}]\d{3})+"
    numbers = matching(sample, rf"^\s*[-+]?({whole})([.,]\d+)?([eE][-+]?\d+)?\s*$")
    return bool(2 * numbers.sum() > matching(sample, r"\d").sum())


def _seconds(dates: np.ndarray) -> Parsed:
    """``int64``, or ``float64`` if that is needed to order the events within a second."""
    valid = ~np.isnat(dates)
    micros = np.where(valid, dates.view(np.int64), 0)
    return (micros / 1e6 if (micros % 10**6).any() else micros // 10**6), valid
