"""Read a later table with those options of a model's training table that apply to it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.dates import DayOrderError
from pyg_rec.data.reading.events import NoTargetError
from pyg_rec.data.reading.header import named_row
from pyg_rec.data.reading.interactions import read_interactions
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import PAIRS, Request, Table

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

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


def read_later_rows(source: Any, saved: Options, given: Options) -> HeteroData:
    """Read a few new rows, which may lack a target event or a date that shows the order of days.

    ``saved`` is what ``options_for`` returned, and ``given`` overrides it.
    """
    options = {key: value for key, value in saved.items() if key != "day_first"} | given
    try:
        graph = read_interactions(source, **options, verbose=False)
    except DayOrderError:
        if "day_first" in given or saved.get("day_first") is None:
            raise
        return read_later_rows(source, saved, given | {"day_first": saved["day_first"]})
    except NoTargetError as error:
        # Only target events need a weight or a rating: a view has none, and a refund's is negative.
        unused = dict.fromkeys(("target", "weight", "rating", "min_rating"))
        changes: Options = {"target": error.found} if error.found else unused
        graph = read_later_rows(source, saved, given | changes)
        if options.get("min_rating") is not None:  # It holds for these rows, as none is rated.
            graph.read_options["arguments"]["min_rating"] = options["min_rating"]
    graph.read_report.pop("unused_time_column", None)  # That advice concerns only validation.
    return graph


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
