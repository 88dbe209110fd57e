"""Dates in any usual spelling, with one order of day and month for a whole column."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from pyg_rec.data.ids import TEXT
from pyg_rec.data.reading.cells import matching

_YEAR_LAST = r"(?P<before>^|\s)(?P<a>\d\d?)[./-](?P<b>\d\d?)[./-](?P<year>\d{4}|\d\d)\b"
_YEAR_FIRST = r"(^|\s)\d{4}[./-](0?[1-9]|1[0-2])(\D|$)|^\d{8}[T ]\d"
_MONTH_NAME = r"JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_MAX_SPELLINGS = 8
_NO_FIELDS_ALIKE = pd.Timestamp("2003-11-27 17:48:56", tz="UTC")
_DATE = r"^([^:]*?\d[./-]\w+[./-]\d+)"
# CST, IST and BST each name several zones.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
# What pandas refuses or misreads, and a spelling that it reads rightly.
_RESPELLINGS = (
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^(\d\d?)/?([A-Z]{3})/?(\d{4}):", r"\1 \2 \3 "),  # Web servers' logs, and SAS.
    (r"^(\d{1,4})\. ?(\d\d?)\. ?(\d{1,4})\.( |$)", r"\1.\2.\3\4"),  # Hungarian, Korean.
    (r"^(\d\d?)\. (\d\d?)\. (\d)", r"\1.\2.\3"),  # Czech, Slovak.
    (rf"{_DATE}[ T-](\d\d?)[.-](\d\d)[.-](\d\d)", r"\1 \2:\3:\4"),
    (rf"{_DATE}[ T](\d\d?)\.(\d\d)", r"\1 \2:\3"),
    (r"^(\d\d?[./-]\d\d?[./-]\d+)T", r"\1 "),
    (r" ?(?:GMT|UTC)([+-]\d[\d:]*)(?: \(.*\))?$", r" \1"),  # It takes GMT+2 to be west.
    (r"(:[\d.]+ ?[+-]\d\d:?\d\d) \(?[A-Z]+\)?$", r"\1"),  # A zone's name after its offset.
    *((rf"\b{zone}\b", f"{hours:+03}:00") for zone, hours in _ZONES.items()),
)


def parse_dates(values: pa.Array, where: str, day_first: bool | None) -> np.ndarray:
    values = _put_year_first(_respelled(pc.ascii_upper(values)), where, day_first)
    values = _with_century(values, r"^\d\d?[ -][A-Z]+[ -]")
    text = pd.Series(values, dtype=TEXT)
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
            spelling = next(filter(None, map(_spelling_of, text.iloc[left[:20]])), None)
            if spelling is None:
                break
            left = parse(left, spelling)
        if len(parse(left[:100], "mixed")) < 100:
            parse(left[100:], "mixed")
    return dates


def _spelling_of(date: str) -> str | None:
    """pandas' guess, if it is sound. It swaps fields that are equal in ``date``.

    It has none for "JAN" or "PM", but reads those with the guess for "Jan" and "AM".
    """
    date = re.sub(r"(?!UTC|GMT)[A-Z]{3,}", lambda word: word[0].title(), date)
    if (spelling := guess_datetime_format(date.replace("PM", "AM"))) is None:
        return None
    probe = _NO_FIELDS_ALIKE.strftime(spelling)
    read = [pd.to_datetime(probe, format=f, errors="coerce", utc=True) for f in (spelling, "mixed")]
    return spelling if read[0] == read[1] else None


def _respelled(values: pa.Array) -> pa.Array:
    if matching(values, "|".join(pattern for pattern, _ in _RESPELLINGS)).any():
        for pattern, replacement in _RESPELLINGS:
            if matching(values, pattern).any():  # Far quicker than replacing.
                values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def _put_year_first(values: pa.Array, where: str, day_first: bool | None) -> pa.Array:
    """Rewrite 31/01/2024 and 1/31/24 as 2024-01-31, with one order for the whole column."""
    found = values.filter(matching(values, _YEAR_LAST))
    if len(found) == 0:
        return values
    if day_first is None:
        day_first = _is_day_first(found, where)
        _check_not_half_converted(values, found, where)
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


def _check_not_half_converted(values: pa.Array, year_last: pa.Array, where: str) -> None:
    """A spreadsheet set to the other order swaps the dates that it can, and leaves the rest."""
    converted = values.filter(matching(values, r"^\d{4}-\d\d-\d\d"))
    over_12 = r"(1[3-9]|[23]\d)\b"
    if (
        min(len(converted), len(year_last)) >= 10
        and not matching(converted, rf"^.{{8}}{over_12}").any()
        and matching(year_last, rf"^(\d\d?[./-])?{over_12}").all()
    ):
        raise ValueError(
            f"{where} has dates like {converted[0].as_py()!r} up to the 12th of a month, and like "
            f"{year_last[0].as_py()!r} after it, so a spreadsheet has probably swapped days and "
            "months; export the dates again, or pass day_first= to take them as they are"
        )
