"""Decide which options of a model's training table apply to a table that is read later."""

from contextlib import suppress
from typing import Any

from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.header import named_row
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import PAIRS, Request, Table

Options = dict[str, Any]
_FORM = ("encoding", "separator", "header", "sheet", "layout")
_FILTERS = ("ordered", "drop_invalid", "drop_users", "drop_items", "decimal", "repeats")
_OF_COLUMN = {"item_separator": "item", "min_rating": "rating"}
_OF_COLUMN |= {"target": "event", "day_first": "time", "time_format": "time"}


def options_for(source: Any, record: Options, given: Options) -> Options:
    """The keywords of ``record`` that fit ``source``, apart from those that are ``given``."""
    saved, table = record["arguments"], None
    form, own = ({key: side[key] for key in _FORM if key in side} for side in (saved, given))
    ids = {role: given.get(role, record["names"].get(role) or None) for role in PAIRS.columns}
    with suppress(ValueError):
        table = open_table(source, Request(ids, **form | own))
    if table is None or not _is_alike(table, record, given):
        form, ids = {}, {role: given.get(role) for role in ids}
        table = open_table(source, Request(ids, **own))
    found = {k: v for k, v in form.items() if k in ("encoding", "layout", *table.arguments)}
    found |= {key: saved[key] for key in _FILTERS if key in saved} | _columns(table, record)
    if (found | given).get("layout") == "wide":
        found |= {key: saved[key] for key in ("weight", "min_rating") if key in saved}
    if "min_rating" in saved and matches(table.names or [], "rating", given.get("rating")):
        found["min_rating"] = saved["min_rating"]
    for key, role in _OF_COLUMN.items():
        is_settled = role == "time" and given.keys() & {"day_first", "time_format"}
        if key in saved and role in found | given and not is_settled:
            found[key] = saved[key]
    return {key: value for key, value in found.items() if key not in given}


def _columns(table: Table, record: Options) -> Options:
    if table.names is None:
        return record["positions"] if table.width == record["width"] else {}
    return {r: name for r, name in record["names"].items() if matches(table.names, r, name)}


def _is_alike(table: Table, record: Options, given: Options) -> bool:
    """Whether the table has the recorded id columns, and no header that says otherwise."""
    roles, names = record["positions"].keys() & PAIRS.columns.keys(), table.names or []
    if "item" not in roles and matches(names, "item") and matches(names, "user"):
        return False
    has_ids = roles <= _columns(table, record).keys() | given.keys()
    return has_ids and table.width >= len(roles) and named_row(table.head[:1], PAIRS) is None
