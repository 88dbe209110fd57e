"""The only use of a name that a file gives."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def look_up(what: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise ValueError(f"it has the {what} {name!r}, which this release lacks; upgrade pyg-rec")
    return table[name]
