"""The request that each format's reader takes, and the table that it returns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pyg_rec._checks import check_choice
from pyg_rec._wording import argument, named

Column = str | int
MAX_ROWS = 250_000_000
MAX_COLUMNS = 16_384  # As in a spreadsheet.
HEAD_ROWS = 200
_TEXT_ARGUMENTS = (
    ("separator", r'[^"\r\n]+', ";"),
    ("item_separator", r"(?s).+", "|"),
    ("time_format", r".*%[^%].*", "%d.%m.%Y %H:%M"),
)


class NoRowsError(ValueError):
    """The source is readable, but has no rows to use."""


@dataclass(frozen=True)
class Request:
    """The caller's arguments. ``columns`` maps a role to its column, or to None for "find it"."""

    columns: Mapping[str, Column | None]
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    layout: str = "long"
    item_separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    ordered: bool = False
    id_names: tuple[str, ...] = ()  # Only for a table of users or items: its likely id columns.
    inferred: dict[str, Any] = field(default_factory=dict)  # Arguments detected from the cells.

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ("long", "wide", "baskets"))
        check_choice("decimal", "." if self.decimal is None else self.decimal, (".", ","))
        if self.day_first not in (None, True, False):
            raise ValueError(f"day_first must be True or False, got {self.day_first!r}")
        if not isinstance(self.header, bool | None):  # To pandas, header=0 means True.
            raise ValueError(f"header must be True or False, got {self.header!r}")
        for name, pattern, example in _TEXT_ARGUMENTS:
            value = getattr(self, name)
            if not (value is None or (isinstance(value, str) and re.fullmatch(pattern, value))):
                raise ValueError(f"{named(name)} must be text such as {example!r}, got {value!r}")
        if self.time_format is not None and "time" not in self.columns:
            raise ValueError(
                f"{argument('time_format')} needs {argument('time')}, the column that it describes"
            )
        if self.time_format is not None and self.day_first is not None:
            raise ValueError(
                f"{argument('time_format', self.time_format)} already gives the order of day and "
                f"month; leave out {argument('day_first', self.day_first)}"
            )

    @property
    def id_roles(self) -> list[str]:
        return [role for role in ("user", "item") if role in self.columns]

    @property
    def is_id_list(self) -> bool:
        return len(self.id_roles) == 1 and not self.id_names


PAIRS = Request({"user": None, "item": None})


@dataclass(frozen=True)
class Table:
    """A source whose columns are known and whose rows are not yet loaded."""

    name: str
    names: list[str] | None  # None without a header
    width: int
    load: Callable[[list[int]], list[pa.ChunkedArray]]  # the columns at these positions
    locate: Callable[[int], str] = "row {}".format  # what the user's editor calls a loaded row
    head: Sequence[list[str]] = ()  # the first rows, if the cells have no types
    rows: Callable[[], Iterable[Sequence[Any]]] | None = None  # all, if their lengths may vary
    title_rows: int = 0
    hand_typed: bool = False  # cells may be padded, and the header may come again
    separator: str | None = None
    arguments: tuple[str, ...] = ()  # which of separator, header and sheet apply

    def label(self, position: int) -> str:
        return (self.names and self.names[position]) or f"column {position}"

    def each_row(self) -> Iterable[Sequence[Any]]:
        if self.rows is not None:
            return self.rows()
        return zip(*(cells.to_pylist() for cells in self.load([*range(self.width)])), strict=True)


def rows_from(first: int) -> Callable[[int], str]:
    return lambda at: f"row {first + at}"


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} is past the limit of {MAX_ROWS:,} rows; read a part of it")


def shorten(value: object, limit: int = 60) -> str:
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
