"""Recommendations that another system made, as a table of user, item, and rank or score."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyg_rec.data.reading.columns import UnknownColumnError, matches
from pyg_rec.data.reading.files import rereadable
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import PAIRS, Request, shorten

# The first of these names that a table has gives its order.
_ORDERS = dict.fromkeys(("rank", "position", "ranking"), "rank")
_ORDERS |= dict.fromkeys(("score", "prediction"), "score")


@dataclass(frozen=True)
class ListTable:
    """Each user's distinct items, best first, in the order of ``users``.

    Attributes:
        pointers: Where each user's entries start, and where the last user's end.
        entries: Positions in ``items``.
    """

    users: pd.Index
    items: pd.Index
    pointers: np.ndarray
    entries: np.ndarray


def is_file_name(value: object) -> bool:
    """Whether it is a path, and not the name of a recipe or a misspelling of one."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return value == "-" or not re.fullmatch(r"[\w -]*", value)


def is_frame(value: object) -> bool:
    is_lazy = hasattr(type(value), "collect_schema")
    return isinstance(value, pd.DataFrame) or is_lazy or hasattr(type(value), "__arrow_c_stream__")


def read_lists(source: Any, read_options: Mapping[str, Any] | None = None) -> ListTable:
    """Read a frame or a file whose id columns have common names, or those in ``read_options``."""
    known = read_options or {"names": {}, "arguments": {}}
    with rereadable(source) as local:
        try:
            rows, role = _rows(local, known["names"], "utf-8")
        except ValueError:  # Try the test table's encoding, as one system may export both.
            if "encoding" not in known["arguments"]:
                raise
            rows, role = _rows(local, known["names"], known["arguments"]["encoding"])
    rows.check_not_empty()
    values, valid = parse_numbers(rows.cells[role], rows.where(role), None, rows.table.separator)
    rows.refuse(role, ~valid, "a number")
    keys = rows.kept(values if role == "rank" else -values)
    (owners, users), (entries, items) = rows.pop_ids("user"), rows.pop_ids("item")
    order = np.lexsort((keys, owners))  # Equal keys stay in the order of their rows.
    owners, entries, keys = owners[order], entries[order], keys[order]
    is_repeat = pd.Index(owners.astype(np.int64) * len(items) + entries).duplicated()
    if is_repeat.any():
        warnings.warn(
            f"{int(is_repeat.sum()):,} rows of {rows.table.name} repeat an item in a user's list; "
            "only its best rank counts",
            stacklevel=4,
        )
        owners, entries, keys = owners[~is_repeat], entries[~is_repeat], keys[~is_repeat]
    if role == "rank" and (ties := (np.diff(owners) == 0) & (np.diff(keys) == 0)).any():
        user = users[owners[ties.argmax()] :][:1].tolist()[0]
        warnings.warn(
            f"in {rows.table.name}, the user {shorten(user)} has two items with the same rank; "
            "such items are taken in the order of their rows. If the table holds the lists of "
            "several days, keep only one day",
            stacklevel=4,
        )
    return ListTable(users, items, owners.searchsorted(np.arange(len(users) + 1)), entries)


def _rows(source: Any, id_names: Mapping[str, str], encoding: str) -> tuple[Rows, str]:
    """Return the rows, and whether their order is a ``"rank"`` or a ``"score"``."""
    table = open_table(source, Request(PAIRS.columns, encoding))
    names, columns = table.names or [], dict(PAIRS.columns)
    for role in columns:
        if id_names.get(role) and matches(names, role, id_names[role]):
            columns[role] = id_names[role]
    order = next((name for name in _ORDERS if matches(names, "", name)), None)
    mistake = (
        "a table of recommendations needs the columns user, item, and rank or score, but "
        f"{table.name} has {shorten(table.names, 200) if names else 'no header'}"
    )
    if order is None:
        raise ValueError(mistake)
    try:
        return Rows(source, Request({**columns, _ORDERS[order]: order}, encoding)), _ORDERS[order]
    except UnknownColumnError as error:
        raise ValueError(f"{mistake}; rename its columns") from error
