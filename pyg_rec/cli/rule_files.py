"""Read the files that choose the users who get lists, and that allow or block items."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.data.reading import read_id_list
from pyg_rec.data.reading.cells import is_blank
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.files import rereadable
from pyg_rec.data.reading.rows import encode_ids, exact_ids
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import NoRowsError, Request, Table
from pyg_rec.serving.per_user import find_column, read_pairs

Filter: TypeAlias = pd.Index | pd.DataFrame  # Items for everyone, or the columns user and item.


@dataclass(frozen=True)
class RuleFiles:
    """Reads files about one model's users and items, and reports the ids that it does not know.

    Attributes:
        names: For ``"user"`` and ``"item"``, the column names to try before the usual ones.
        recipients: The users who get lists, if some of them may be unknown to the model.
    """

    users: IdMap
    items: IdMap
    names: dict[str, list[str]]
    encoding: str = "utf-8"
    recipients: pd.Index | None = None

    def filters(self, only: Path | None, never: Sequence[Path]) -> dict[str, Filter | None]:
        """Return ``items`` and ``exclude`` for ``recommend``."""
        allowed = None if only is None else self.item_filter(only, allows=True)
        blocks = [self.item_filter(path, allows=False) for path in never]
        own = [block for block in blocks if block.ndim == 2]
        shared = self.items.ids[:0].append([block for block in blocks if block.ndim == 1])
        if not own:
            return {"items": allowed, "exclude": shared if blocks else None}
        if len(shared):  # `exclude` holds the per-user rows, so remove these from `items`.
            allowed = self.items.ids if allowed is None else allowed
            allowed = allowed[~(allowed if allowed.ndim == 1 else allowed["item"]).isin(shared)]
        is_mixed = len({block["user"].dtype for block in own}) > 1
        own = [block.astype({"user": str}) for block in own] if is_mixed else own
        return {"items": allowed, "exclude": pd.concat(own, ignore_index=True)}

    def item_filter(self, path: Path, *, allows: bool, per_user: bool = True) -> Filter:
        """Return a file's known items, per user if the file has a user column."""
        with rereadable(path) as source:
            table, at = self._open(source, "item")
            names = table.names if table is not None and table.names and per_user else []
            user = find_column(names, "user", *self.names["user"])
            item = user and find_column(names, "item", *self.names["item"])
            if item is not None and item != user:
                pairs = read_pairs(source, {"user": user, "item": item}, self.encoding)
                self._check_users(pairs.users, f"the column {user!r} of {path.name}", allows)
                indices = self._indices(pairs.items, "item", path, allows)[pairs.item_codes]
                users = pairs.users.take(pairs.user_codes[indices >= 0])
                return pd.DataFrame({"user": users, "item": self.items.ids[indices[indices >= 0]]})
            if table is None or at is None:
                ids = as_ids(read_id_list(source, encoding=self.encoding))
            else:
                ids, num_rows = _distinct_ids(table, at)
                if per_user and not allows and table.width > 1 and num_rows > len(ids):
                    warnings.warn(
                        f"the items of {path.name} are blocked for everyone, since it has no user "
                        "column; to block them per user, name that column 'user'",
                        stacklevel=2,
                    )
        indices = self._indices(ids, "item", path, allows)
        return self.items.ids[indices[indices >= 0]]

    def user_list(self, path: Path) -> pd.Index:
        """Return the distinct users of a file, in order, whether the model knows them or not."""
        with rereadable(path) as source:
            table, at = self._open(source, "user")
            if table is not None and at is None and table.width > 1:
                raise ValueError(f"{path} must have one id on each line, or a column named 'user'")
            return as_ids([]) if table is None else _distinct_ids(table, at or 0)[0]

    def user_filter(self, path: Path, *, allows: bool) -> pd.Index:
        indices = self._indices(self.user_list(path), "user", path, allows)
        return self.users.ids[indices[indices >= 0]]

    def _open(self, source: Any, role: str) -> tuple[Table | None, int | None]:
        """Return the table unless it is empty, and the role's column if its header names one."""
        table = None
        with suppress(NoRowsError):
            for name in (*self.names[role], None):
                table = open_table(source, Request({role: name}, self.encoding))
                if len(found := matches(table.names or [], role, name)) == 1:
                    return table, found[0]
        return table, None

    def _indices(self, ids: pd.Index, role: str, path: Path, needs_one: bool) -> Any:
        known = self.users if role == "user" else self.items
        indices = known.indices(ids).numpy()
        # A failed export of the stock must not replace yesterday's lists with empty ones.
        if needs_one and not (indices >= 0).any():
            raise ValueError(
                f"nothing could be listed: {path.name} has {len(ids):,} ids, and none is among the "
                f"model's {role}s, whose ids look like {known.ids[:1].tolist()[0]!r}; check the "
                "file and how its ids are spelled"
            )
        warn_of_unknown(ids, indices, role, path)
        return indices

    def _check_users(self, users: pd.Index, where: str, allows: bool) -> None:
        known = (
            [self.users]
            if self.recipients is None
            else [self.users, IdMap(self.recipients.unique())]
        )
        if len(users) == 0 or any((ids.indices(users) >= 0).any() for ids in known):
            return
        reason = (
            f"no id in {where} is among the model's users, whose ids look like "
            f"{self.users.ids[:1].tolist()[0]!r}; check the ids, or remove that column to apply "
            "the items to everyone"
        )
        if allows:
            raise ValueError(f"nothing could be listed: {reason}")
        warnings.warn(f"nothing is blocked: {reason}", stacklevel=2)


def warn_of_unknown(ids: pd.Index, indices: Any, role: str, path: Path) -> None:
    if len(unknown := ids[indices < 0]):
        warnings.warn(
            f"the model does not know {len(unknown):,} of the {len(ids):,} {role}s in {path.name}, "
            f"such as {unknown[:1].tolist()[0]!r}; they are ignored",
            stacklevel=2,
        )


def _distinct_ids(table: Table, at: int) -> tuple[pd.Index, int]:
    """Return the distinct ids in the column ``at``, and the number of rows that have an id."""
    where = f"the column {table.label(at)!r} of {table.name}"
    try:
        codes, values = encode_ids(table.load([at])[0], table, where)
    except NoRowsError:
        return as_ids([]), 0
    has_id = ~is_blank(values)
    return exact_ids(values.filter(has_id), where), int(has_id[codes].sum())
