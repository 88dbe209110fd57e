"""Times: dates in any usual spelling as Unix seconds, and numbers as they are."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from pyg_rec.data.reading.cells import Parsed, distinct_text, is_text, matching, try_cast
from pyg_rec.data.reading.numbers import parse_numbers

_YEAR_LAST = r"(?P<before>^|\s)(?P<a>\d\d?)[./-](?P<b>\d\d?)[./-](?P<year>\d{4}|\d\d)\b"
_YEAR_FIRST = r"(^|\s)\d{4}[./-](0?[1-9]|1[0-2])(\D|$)|^\d{8}[T ]\d"
_MONTH_NAME = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MAX_SPELLINGS = 8


def parse_times(
    column: pa.ChunkedArray, where: str, day_first: bool | None, decimal: str | None
) -> Parsed:
    if is_text(column):
        iso = (pa.timestamp("us"), pa.timestamp("us", "UTC"))
        plain = try_cast(column, pa.int64(), *iso)
        if plain is not None:
            column = plain
        elif not _holds_numbers(column):
            codes, values = distinct_text(column)
            seconds, valid = _seconds(_parse_dates(values, where, day_first))
            return seconds[codes], valid[codes]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _seconds(column.cast(pa.timestamp("us"), safe=False).to_numpy())
    return parse_numbers(column, where, decimal, None)


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    sample = column.take(np.linspace(0, len(column) - 1, 200).astype(int)).drop_null()
    numbers = matching(sample, r"^\s*[-+]?(\d+|\d{1,3}([, ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)?\s*$")
    return bool(2 * numbers.sum() > matching(sample, r"\d").sum())


def _seconds(dates: np.ndarray) -> Parsed:
    """``int64``, or ``float64`` if that is needed to order the events within a second."""
    valid = ~np.isnat(dates)
    micros = np.where(valid, dates.view(np.int64), 0)
    return (micros / 1e6 if (micros % 10**6).any() else micros // 10**6), valid


def _parse_dates(values: pa.Array, where: str, day_first: bool | None) -> np.ndarray:
    values = _put_year_first(values, where, day_first)
    values = _with_century(values, r"^\d\d?[ -][A-Za-z]+[ -]")
    text = pd.Series(values, dtype="str")
    dates = np.full(len(text), np.datetime64("NaT", "us"))

    def parse(at: np.ndarray, spelling: str) -> np.ndarray:
        parsed = pd.to_datetime(text.iloc[at], format=spelling, errors="coerce", utc=True)
        dates[at] = parsed.dt.tz_localize(None).to_numpy()
        return at[np.isnat(dates[at])]

    # Left to itself, pandas takes "now", "12:30" and "2024-13-01" for dates.
    named = matching(values, _MONTH_NAME) & matching(values, r"\d{4}")
    left = np.flatnonzero(matching(values, _YEAR_FIRST) | named)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for _ in range(_MAX_SPELLINGS):  # far faster than "mixed", which guesses for each value
            spelling = next(filter(None, map(guess_datetime_format, text.iloc[left[:20]])), None)
            if spelling is None:
                break
            left = parse(left, spelling)
        if len(parse(left[:100], "mixed")) < 100:
            parse(left[100:], "mixed")
    return dates


def _put_year_first(values: pa.Array, where: str, day_first: bool | None) -> pa.Array:
    """Rewrite 31/01/2024 and 1/31/24 as 2024-01-31, with one order for the whole column."""
    found = values.filter(matching(values, _YEAR_LAST))
    if len(found) == 0:
        return values
    if day_first is None:
        day_first = _is_day_first(found, where)
    values = _with_century(values, r"(?:^|\s)\d\d?[./-]\d\d?[./-]")
    order = r"\1\4-\3-\2" if day_first else r"\1\4-\2-\3"
    return pc.replace_substring_regex(values, _YEAR_LAST, order)


def _with_century(values: pa.Array, before_year: str) -> pa.Array:
    for year, century in ((r"[0-6]\d", "20"), (r"[7-9]\d", "19")):
        pattern = rf"({before_year})({year})($|[ ,])"
        values = pc.replace_substring_regex(values, pattern, rf"\1{century}\2\3")
    return values


def _is_day_first(dates: pa.Array, where: str) -> bool:
    parts = pc.extract_regex(dates, _YEAR_LAST)
    a, b, year = (parts.field(name).cast(pa.int16()).to_numpy() for name in ("a", "b", "year"))
    day_first, month_first = bool((a > 12).any()), bool((b > 12).any())
    if day_first and month_first:
        raise ValueError(
            f"{where} has the day first in {dates[(a > 12).argmax()].as_py()!r} and the month "
            f"first in {dates[(b > 12).argmax()].as_py()!r}; write its dates in one way"
        )
    if day_first and year.max() <= 31 and len(np.unique(year)) > len(np.unique(a)):
        raise ValueError(
            f"{where} holds {dates[0].as_py()!r}, which could start with the day or the year; "
            "pass day_first=True, or write years with four digits"
        )
    if not (day_first or month_first) and (a != b).any():
        raise ValueError(
            f"{where} holds {dates[(a != b).argmax()].as_py()!r}, whose day and month could be "
            "either way round; pass day_first=True or day_first=False"
        )
    return day_first
