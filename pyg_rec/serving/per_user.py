"""Read per-user item lists, given as a mapping or as a table of (user, item) rows."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyg_rec.data.ids import TEXT, IdMap, as_ids
from pyg_rec.ops.matrix import SparseMatrix


class UserItems(NamedTuple):
    """Pair ``n`` is ``users[user_codes[n]]`` and ``items[item_codes[n]]``."""

    user_codes: np.ndarray
    users: pd.Index
    item_codes: np.ndarray
    items: pd.Index

    def matrix(self, labels: Any, items: np.ndarray, num_items: int) -> SparseMatrix:
        """Return a row for each user id in ``labels``. ``items`` indexes ``self.items``."""
        slots, distinct = pd.factorize(labels)
        rows = IdMap(distinct).indices(self.users).numpy()[self.user_codes]
        columns = items[self.item_codes]
        kept = (rows >= 0) & (columns >= 0)
        pairs = torch.from_numpy(rows[kept]), torch.from_numpy(columns[kept])
        matrix = SparseMatrix.from_entries(pairs, None, (len(distinct), num_items))
        return matrix if len(distinct) == len(slots) else matrix.take_rows(torch.from_numpy(slots))


def is_table(value: Any) -> bool:
    return hasattr(type(value), "collect_schema") or getattr(value, "columns", None) is not None


def is_per_user(value: Any) -> bool:
    return isinstance(value, Mapping) or is_table(value)


def user_items(value: Any, name: str, saved: Mapping[str, str]) -> UserItems:
    """Read a mapping or a table. ``saved`` names the columns of the model's own table."""
    if isinstance(value, Mapping):
        lists = [v if type(v) in (list, tuple, set) else as_ids(v).tolist() for v in value.values()]
        user_codes = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64))
        item_codes, items = pd.factorize(as_ids(list(chain.from_iterable(lists))))
        return UserItems(user_codes, as_ids(list(value)), item_codes, items)
    names = column_names(value)
    columns = {role: find_column(names, role, saved.get(role)) for role in ("user", "item")}
    if None in columns.values() and (names or len(value)):
        raise TypeError(
            f"{name} is a {type(value).__name__}, so it needs the columns user and item; it has "
            f"{', '.join(names) or 'no column names'}. To apply the same items to every user, pass "
            "one column as a list or a Series"
        )
    return read_pairs(value, columns)


def read_pairs(
    source: Any,
    columns: Mapping[str, str | None],
    encoding: str = "utf-8",
    item_separator: str | None = None,
) -> UserItems:
    """Read the user and the item of each row of a frame or a file, which may have no rows."""
    from pyg_rec.data.reading.rows import Rows
    from pyg_rec.data.reading.table import NoRowsError, Request

    nothing = UserItems(*(np.empty(0, np.int64), pd.Index([], dtype=TEXT)) * 2)
    if isinstance(source, pd.DataFrame) and source.empty:  # Its columns have no types.
        return nothing
    try:
        rows = Rows(source, Request(columns, encoding, item_separator=item_separator))
    except NoRowsError:
        return nothing
    return UserItems(*rows.pop_ids("user"), *rows.pop_ids("item"))


def column_names(table: Any) -> list[str]:
    from pyg_rec.data.reading.sources import open_table
    from pyg_rec.data.reading.table import PAIRS

    return open_table(table, PAIRS).names or []


def find_column(names: Sequence[str], role: str, *preferred: str | None) -> str | None:
    """Return the column that has a ``preferred`` name, the role's own, or else a usual one."""
    from pyg_rec.data.reading.columns import matches

    wanted = [*filter(None, preferred), role, *[None] * (role != "weight")]
    for name in wanted:
        if found := matches(names, role, name):
            if len(found) > 1:
                choices = " or ".join(repr(names[at]) for at in found)
                raise ValueError(f"the {role} column could be {choices}; rename one to {role!r}")
            return names[found[0]]
    return None
