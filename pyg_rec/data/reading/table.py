"""What every format is asked for, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

Column = str | int
MAX_ROWS = 250_000_000
MAX_COLUMNS = 16_384  # As in a spreadsheet.


@dataclass(frozen=True)
class Request:
    """The caller's arguments. ``columns`` maps a role to its column, or to None for "find it"."""

    columns: Mapping[str, Column | None]
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool | None):  # To pandas, header=0 means True.
            raise ValueError(f"header must be True or False, got {self.header!r}")
        separator = "," if self.separator is None else self.separator
        if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n'):
            raise ValueError(f"separator must be text such as ';', got {self.separator!r}")

    @property
    def id_roles(self) -> list[str]:
        return [role for role in ("user", "item") if role in self.columns]


@dataclass(frozen=True)
class Table:
    """A source whose columns are known and whose rows are not yet loaded."""

    name: str
    names: list[str] | None  # None without a header
    load: Callable[[list[int]], list[pa.ChunkedArray]]  # the columns at these positions
    first_row: tuple[str, ...] = ()
    first_number: int = 0  # what the user's editor or library calls the first row
    title_rows: int = 0
    hand_typed: bool = False  # cells may be padded, and the header may come again
    separator: str | None = None

    @property
    def width(self) -> int:
        return len(self.names or self.first_row)

    def label(self, position: int) -> str:
        return (self.names and self.names[position]) or f"column {position}"


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} is past the limit of {MAX_ROWS:,} rows; read a part of it")


def shorten(value: object, limit: int = 60) -> str:
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
