"""Find the column of each role: user, item, time, weight, rating or event."""

import re
import unicodedata
from collections.abc import Sequence
from numbers import Integral

from pyg_rec._wording import argument
from pyg_rec.data.reading.table import Column, Request, Table, shorten


def _spellings(stems: str, endings: str) -> set[str]:
    return {stem + ending for stem in stems.split() for ending in endings.split(",")}


_USERS = "user customer client member visitor reviewer buyer shopper player listener reader"
_ITEMS = "item product movie film book article song track artist game video business stock"
_KEYS = "id,code,no,number,key,idx,index"
# For each role, groups of names from the likeliest to the least likely.
_USUAL = {
    "user": [
        {"userid"},
        _spellings(_USERS, _KEYS) | {"uid", "custid", "accountid", "personid"},
        _spellings(_USERS, ""),
        _spellings(_USERS, "name"),
    ],
    "item": [
        {"itemid"},
        _spellings(_ITEMS, _KEYS) | {"iid", "sku", "skuid", "productsku", "asin", "isbn"},
        _spellings(_ITEMS, "") - {"stock"},
        _spellings(_ITEMS, "name,title") | {"title"},
    ],
    "rating": [{"rating"}, {"ratings", "bookrating", "stars", "score", "overall"}],
    "event": [
        {"event", "action", "behavior", "behaviour", "interaction"}
        | _spellings("event action behavior behaviour interaction activity", "type,name,kind")
    ],
    "time": [
        _spellings("order invoice purchase event", "date,time") | {"timestamp", "date", "time"}
    ],
}


class UnknownColumnError(ValueError):
    """No one column has a usual name for its role."""


def choose_columns(table: Table, request: Request) -> dict[str, int]:
    """The position of each role's column."""
    asked = dict(request.columns)
    if table.width < len(request.id_roles):
        raise ValueError(
            f"{table.name} has one column, but each row needs a user and an item. If a row has "
            f"both, pass {argument('separator')} the character between them; if each row is a list "
            f"of items, pass {argument('layout', 'baskets')}; {describe_columns(table)}"
        )
    if table.names is None and table.width == len(request.id_roles):
        given = {str(asked[role]) for role in request.id_roles}
        free = (at for at in range(table.width) if str(at) not in given)
        asked |= {role: next(free) for role in request.id_roles if asked[role] is None}
    chosen = {role: find_column(table, role, column) for role, column in asked.items()}
    if "user" in chosen and chosen["user"] == chosen["item"]:
        raise ValueError(
            f"the user and the item column are both {table.label(chosen['user'])!r}; pass two "
            f"different columns as {argument('user')} and {argument('item')}; "
            f"{describe_columns(table)}"
        )
    return chosen


def matches(names: Sequence[str], role: str, column: Column | None = None) -> list[int]:
    """The positions of the ``names`` that mean ``column``, or else that are usual for ``role``."""
    if column in names:
        return [at for at, name in enumerate(names) if name == column]
    if column is not None and not isinstance(column, str):
        return []
    keys = [_key(name) for name in names]
    for group in _USUAL[role] if column is None else [{_key(column)}]:
        if found := [at for at, key in enumerate(keys) if key and key in group]:
            return found
    return []


def is_id_name(name: str, role: str) -> bool:
    """Whether ``name`` is like ``sku``, and not a plain word like ``Game``."""
    return any(_key(name) in group for group in _USUAL[role][:2])


def id_columns(
    names: Sequence[str], role: str, likely: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Return the columns whose names fit the ids of a table of users or items, likeliest first.

    The second list has names such as ``title``, which may hold ids but are more often a feature.
    """
    keys = [_key(name) for name in names]
    *groups, titles = *({_key(name)} for name in likely if name != "id"), *_USUAL[role]
    found = [
        at for group in (*groups, {"id"}) for at, key in enumerate(keys) if key and key in group
    ]
    return list(dict.fromkeys(found)), [at for at, key in enumerate(keys) if key in titles]


def is_name(column: Column | None) -> bool:
    return isinstance(column, str) and not column.isdecimal()


def _key(name: str) -> str:
    name = re.sub(r":(token|float)$", "", name.strip())  # RecBole's types
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(table: Table, role: str, column: Column | None) -> int:
    if isinstance(column, bool) or not isinstance(column, str | Integral | None):
        raise ValueError(f"{role} must be a column's name or position, got {shorten(column)}")
    names = table.names or []
    if isinstance(column, Integral) and str(column) in names and names.index(str(column)) != column:
        raise ValueError(
            f"{argument(role, column)} could be a position or a name; pass the name of the column "
            f"that you mean, in quotes, such as {argument(role, str(column))}; "
            f"{describe_columns(table)}"
        )
    found = matches(names, role, column)
    if len(found) == 1:
        return found[0]
    if found:
        candidates = " or ".join(f"{table.label(at)!r} (position {at})" for at in found)
        raise UnknownColumnError(
            f"the {role} column of {table.name} could be {candidates}; pass {argument(role)}"
        )
    if column is None:
        how = "name or position" if table.names else "position, counting from 0"
        layouts = f"{argument('layout', 'wide')} or {argument('layout', 'baskets')}"
        hint = f". If each column or each cell is an item, pass {layouts}"
        raise UnknownColumnError(
            f"which column is the {role}? Pass {argument(role)} its {how}; "
            f"{describe_columns(table)}{hint * (table.width > 2 and role in ('user', 'item'))}"
        )
    if is_name(column) or not 0 <= int(column) < table.width:
        raise ValueError(f"{argument(role, column)} is not a column; {describe_columns(table)}")
    return int(column)


def describe_columns(table: Table) -> str:
    cells = (table.names or [*table.head, ["..."] * table.width][0])[:50]
    listed = ", ".join(f"{at}: {shorten(cell)}" for at, cell in enumerate(cells))
    if any(cell.startswith(("{'", "[{'")) for row in table.head[:1] for cell in row):
        listed += ". It has nested objects; flatten them first, as pandas.json_normalize does"
    if table.names:
        return f"the columns of {table.name} are {listed}"
    return f"{table.name} has no header, and its first row is {listed}"
