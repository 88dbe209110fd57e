"""Parse dates in any usual spelling, with one order of day and month for a whole column.

dateutil reads every spelling, but slowly. So the time of day is cut out of each value and parsed
with Arrow, and dateutil sees only the distinct days, which are few.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from pyg_rec._wording import argument
from pyg_rec.data.reading.cells import distinct, matching
from pyg_rec.data.reading.table import Request

_CLOCK = (
    r"(?:^|[ T:,日일])(?P<h>\d\d?):(?P<m>[0-5]\d):?(?P<s>[0-5]\d(?:[.,]\d+)?)? ?(?P<half>[AP]M)?"
)
_OTHER_CLOCK = r"^([^:]*?\d[./-]\w+[./-]\d+|\d{8})[ T-](\d\d?)[.-]?(\d\d)(?:[.-]?(\d\d))?"
_YEAR_LAST = r"(?:^|\s)(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\b"
_YEAR_FIRST = r"(^|\s)\d{4}[./年년-] ?(0?[1-9]|1[0-2])(\D|$)|^\d{8}\b"
_MONTH_NAME = r"JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
# CST, IST and BST each name several zones.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, None: 0}
_ZONES |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}


class DayOrderError(ValueError):
    """The dates do not show whether the day or the month comes first."""


class _Words(parser.parserinfo):
    JUMP: ClassVar[list[str]] = [*parser.parserinfo.JUMP, *"年月日년월일"]

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if year >= 100 else 1970 + (year - 70) % 100  # Whatever the year is now.


def parse_dates(values: pa.Array, where: str, request: Request) -> np.ndarray:
    text = pc.ascii_upper(values)
    if matching(text, _OTHER_CLOCK).any():  # Far quicker than replacing.
        text = pc.replace_substring_regex(text, _OTHER_CLOCK, r"\1 \2:\3:\4", max_replacements=1)
    midnights = pc.replace_substring_regex(text, _CLOCK, " 0:00 ", max_replacements=1)
    codes, days = distinct(pa.chunked_array([midnights]))
    # Left to itself, dateutil takes "12:30" and "2024-13-01" for dates.
    likely = np.flatnonzero(matching(days, f"{_YEAR_LAST}|{_YEAR_FIRST}|{_MONTH_NAME}"))
    examples = values.take(np.unique(codes, return_index=True)[1][likely]).to_pylist()
    spelled = days.take(likely).to_pylist()
    if (day_first := request.day_first) is None:
        day_first = _is_day_first(dict(zip(examples, spelled, strict=True)), where)
        request.inferred["day_first"] = day_first
    dates = np.full(len(days), np.datetime64("NaT", "us"))
    dates[likely] = [_midnight(day, bool(day_first)) for day in spelled]
    return dates[codes] + _clocks(text)


def _midnight(day: str, day_first: bool) -> datetime | None:
    # dateutil takes GMT+2 to be west, and refuses a zone's name after its offset.
    day = re.sub(r"(0:00 .*?)(?:GMT|UTC)?([+-]\d[\d:]*)( \(.*\)| [A-Z]+$)?", r"\1\2", day)
    year_last = re.search(_YEAR_LAST, day)
    with suppress(ValueError, OverflowError, KeyError):
        date = parser.parse(
            day,
            _Words(),
            default=datetime(1, 1, 1),
            dayfirst=bool(day_first and year_last),
            tzinfos=lambda zone, offset: 3600 * _ZONES[zone] if offset is None else offset,
        )
        # dateutil silently swaps a day and a month that do not fit. That must be an error.
        if date.year > 1 and (not year_last or date.day == int(year_last[2 - day_first])):
            return date.astimezone(UTC).replace(tzinfo=None)
    return None


def _clocks(text: pa.Array) -> np.ndarray:
    parts = pc.extract_regex(text, _CLOCK)
    fields = (pc.replace_substring(parts.field(name), ",", ".") for name in "hms")
    hours, minutes, seconds = (pc.ascii_lpad(f, 1, "0").cast("double").to_numpy() for f in fields)
    is_am, is_pm = (matching(parts.field("half"), half) for half in "AP")
    hours = np.where(is_am & (hours == 12), 0, hours + 12 * (is_pm & (hours < 12)))
    micros = np.round((3600 * hours + 60 * minutes + seconds) * 1e6).astype("timedelta64[us]")
    return np.where(hours < 24, micros, np.timedelta64("NaT", "us"))


def _is_day_first(days: dict[str, str], where: str) -> bool | None:
    """``days`` maps a value to its day. ``None`` if the order makes no difference."""
    found = {value: match for value, day in days.items() if (match := re.search(_YEAR_LAST, day))}
    values = list(found)
    a, b, year = np.array([match.groups() for match in found.values()], int).reshape(-1, 3).T
    day_first, month_first = bool((a > 12).any()), bool((b > 12).any())
    if day_first and month_first:
        raise ValueError(
            f"{where} has the day first in {values[(a > 12).argmax()]!r} and the month first in "
            f"{values[(b > 12).argmax()]!r}; write its dates in one way"
        )
    if day_first and year.max() <= 31 and len(set(year)) > len(set(a)):
        raise DayOrderError(
            f"{where} holds {values[0]!r}, which could start with the day or the year; pass "
            f"{argument('day_first', True)}, or a {argument('time_format')} such as '%y/%m/%d'"
        )
    if not (day_first or month_first) and (a != b).any():
        raise DayOrderError(
            f"{where} holds {values[(a != b).argmax()]!r}, whose day and month could be either "
            f"way round; pass {argument('day_first', True)} or {argument('day_first', False)}"
        )
    # A spreadsheet set to the other order swaps the dates that it can, and leaves the rest.
    iso = [value for value in days if re.match(r"\d{4}-\d\d-\d\d", value)]
    is_early = all(value[8:10] <= "12" for value in iso)
    if min(len(iso), len(values)) >= 5 and is_early and (np.maximum(a, b) > 12).all():
        raise DayOrderError(
            f"{where} has dates like {iso[0]!r} up to the 12th of a month, and like {values[0]!r} "
            "after it, so a spreadsheet has probably swapped days and months; export the dates "
            f"again, or pass {argument('day_first')} to take them as they are"
        )
    return day_first if day_first or month_first else None
