"""Build the graph from the user, item, time, weight, rating and event columns."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Real
from os import PathLike
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pyg_rec._checks import MAX_WEIGHT, check_count
from pyg_rec._hints import HeteroData
from pyg_rec._wording import argument, named
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    UNNAMED,
    USER,
    Task,
    build_graph,
    build_log,
)
from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.data.kcore import kcore
from pyg_rec.data.reading.columns import UnknownColumnError
from pyg_rec.data.reading.events import chosen_targets, fill_missing_weights, read_kinds
from pyg_rec.data.reading.node_tables import (
    Features,
    TableFormat,
    checked_features,
    read_node_table,
)
from pyg_rec.data.reading.notes import id_notes, label_warnings, layout_warnings
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.options import record_options
from pyg_rec.data.reading.report import describe, has_numbered_users, make_report
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import Column, NoRowsError, Request
from pyg_rec.data.reading.times import parse_times
from pyg_rec.data.time_units import SHEET_DAYS, time_unit

_NEEDS = {
    "rating": "a number",
    "weight": "a number of at least 0",
    "time": "a date such as 2024-01-31 09:30+01:00, a number, or a {} that describes it",
}


def read_interactions(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    weight: Column | None = None,
    rating: Column | None = None,
    min_rating: float | None = None,
    min_interactions: int | None = None,
    ordered: bool = False,
    drop_invalid: bool = False,
    drop_users: Iterable[Any] | None = None,
    drop_items: Iterable[Any] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    layout: Literal["long", "wide", "baskets"] = "long",
    item_separator: str | None = None,
    time_format: str | None = None,
    event: Column | None = None,
    target: str | int | Iterable[str | int] | None = None,
    repeats: bool = False,
    items: Any = None,
    users: Any = None,
    item_features: Features | None = None,
    user_features: Features | None = None,
    verbose: bool = True,
) -> HeteroData:
    """Read a table of interactions, such as an order log, into a graph of users and items.

    A column is given by its name, in any letter case or spacing, or by its position from 0. Rows
    with the same user and item become one edge, with their summed weight and their first time.
    With ``event`` or ``repeats``, the graph also keeps every row as an edge of its own.

    ``separator``, ``header``, ``sheet``, ``decimal`` and ``day_first`` are detected from the file.
    Where the file is ambiguous, an error says which of them to pass.

    Args:
        source: A pandas, Polars or Arrow frame, or the path of a local file: delimited text or
            JSON lines (compressed or not), Parquet, Arrow or Excel. A folder, a glob or a list of
            paths is read as one table, and ``"-"`` is standard input.
        user: The column of user ids. By default, the one with a usual name such as ``customer``.
        item: The column of item ids, or of lists of item ids. By default, the one with a usual
            name such as ``sku``.
        time: A column of dates or numbers. With times, models are validated on each user's latest
            interactions.
        weight: A column of numbers of at least 0, such as quantities. A row whose weight is 0 is
            left out.
        rating: The column that ``min_rating`` applies to. By default, the one with a usual name.
        min_rating: Leave out the rows that are rated below this.
        min_interactions: Drop users and items with fewer distinct interactions than this, until
            all that remain have enough (the k-core).
        ordered: Whether the rows run from earliest to latest, for a table with no time column.
        drop_invalid: Leave out the rows whose time, weight, rating or event type is missing or
            unreadable, or whose weight is negative. By default, the first such row is an error.
        drop_users: A user id, or several, whose rows are left out, such as ``"guest"``.
        drop_items: An item id, or several, whose rows are left out, such as ``"postage"``.
        encoding: The encoding of a text file. UTF-8 may have a byte-order mark.
        separator: The text between the cells of a text file, such as ``";"``.
        header: Whether a text file or a sheet has a row of column names.
        sheet: The name or position of a workbook's sheet.
        decimal: The decimal mark, ``"."`` or ``","``.
        day_first: Whether 01/02/2024 is the first of February.
        layout: ``"long"`` has an interaction in each row. ``"wide"`` has a row for each user and a
            column for each item, and ``weight="value"`` makes its cells the weights. In
            ``"baskets"`` every cell is an item, and each row is a separate user unless ``user``
            names a column.
        item_separator: The text between the ids in a cell that lists several items, such as
            ``"|"``.
        time_format: How the times are written, in ``strptime`` codes such as ``"%m %d, %Y"``.
        event: The column of event types, such as view, cart and purchase. Each event type becomes
            an edge type, with an edge for each of its rows.
        target: The event type, or several, to predict; by default all. Only these events count as
            seen, and only their rows need a weight or a rating.
        repeats: Whether users come back for the same items, as with groceries. A repeat purchase
            then counts as a hit, and recommendations may include items from the user's history.
        items: A table with a row for each item, such as a catalogue, in any form that ``source``
            takes. Its id column is found by name, and the other columns are features. Each row
            becomes a node, even with no interactions. ``encoding``, ``decimal`` and ``day_first``
            apply to this table too.
        users: A table with a row for each user, which is read as ``items`` is.
        item_features: The columns of ``items`` that models may learn from; by default all but ids,
            URLs and constants. A dict also gives each column's role: ``"text"``, ``"category"``,
            ``"tags"``, ``"number"``, ``"date"``, ``"vector"`` or ``"auto"``. The role ``"id"``
            marks the id column.
        user_features: The columns of ``users`` that models may learn from, given in the same way.
        verbose: Whether to print a summary of ``graph.read_report`` on standard error.

    Returns:
        A ``HeteroData`` with ``"user"`` and ``"item"`` nodes, the edge type
        ``("user", "interacts", "item")`` and its reverse. Its dict ``read_report`` says which
        columns were used and how many rows were left out, and why.

    Raises:
        FileNotFoundError: If no file has that path.
        ValueError: If the table is unreadable or ambiguous. The message names the cause.

    Example:
        >>> import pandas as pd
        >>> import pyg_rec
        >>> log = pd.DataFrame({
        ...     "customer": ["ann", "ann", "bob", "bob"],
        ...     "sku": ["tea", "tea", "tea", "jam"],
        ...     "type": ["view", "buy", "buy", "view"],
        ... })
        >>> graph = pyg_rec.read_interactions(log, event="type", target="buy", verbose=False)
        >>> graph["user"].num_nodes, graph["item"].num_nodes
        (2, 2)
        >>> graph["user", "interacts", "item"].edge_index.tolist()  # both users bought tea
        [[0, 1], [0, 0]]
        >>> graph.read_report["events"]
        ['buy 2', 'view 2']
    """
    if rating is not None and min_rating is None:
        raise ValueError(
            f"{argument('rating', rating)} needs {argument('min_rating')}, the lowest rating to "
            f"keep; to use the ratings as weights, pass {argument('weight', rating)} instead"
        )
    if min_rating is not None and not (isinstance(min_rating, Real) and math.isfinite(min_rating)):
        raise ValueError(f"{named('min_rating')} must be a finite number, got {min_rating!r}")
    if min_interactions is not None:
        check_count(named("min_interactions"), min_interactions)
    if target is not None and event is None:
        raise ValueError(
            f"{named('target')} needs {argument('event')}, the column that says whether a row is a "
            "view, a purchase and so on"
        )
    if not isinstance(repeats, bool | np.bool_):
        raise ValueError(f"repeats must be True or False, got {repeats!r}")
    if event is not None and layout == "wide":
        raise ValueError(
            f"{argument('event')} cannot be used with {argument('layout', 'wide')}, where each "
            "column is an item; write one interaction a row"
        )
    tables = {ITEM: (items, item_features), USER: (users, user_features)}
    for side, (table, features) in tables.items():
        checked_features(side, table, features)
    columns = {"user": user, "item": item} | ({} if min_rating is None else {"rating": rating})
    columns |= {
        role: c
        for role, c in (("weight", weight), ("time", time), ("event", event))
        if c is not None
    }
    form = encoding, separator, header, sheet, layout, item_separator, decimal, day_first
    unwanted = {"user": drop_users, "item": drop_items}
    dropped = {role: as_ids(ids).tolist() for role, ids in unwanted.items() if ids is not None}

    rows = Rows(source, Request(columns, *form, time_format, bool(ordered)))
    for role, ids in dropped.items():
        rows.drop_ids(role, ids)
    kinds, names = np.zeros(len(rows.keep) * bool(repeats), np.int64), [UNNAMED]
    if event is not None:
        rows.check_not_empty()
        kinds, names = read_kinds(rows, drop_invalid)
        if target is None and "weight" in rows.cells:
            fill_missing_weights(rows, kinds, names)
    task = Task(tuple(names), tuple(chosen_targets(target, names)), bool(repeats))
    is_other = (
        None if task.targets == task.kinds else ~task.is_target(torch.from_numpy(kinds)).numpy()
    )
    tensors = _read_values(rows, min_rating, drop_invalid, is_other)
    if event is None and not repeats:
        graph = build_graph(*_edges(rows), ordered=ordered, **tensors)
    else:
        kept = torch.from_numpy(rows.kept(kinds))
        graph = build_log(*_edges(rows), kept, task, ordered=ordered, **tensors)
    num_pairs = graph[EDGE].num_edges
    if min_interactions is not None:
        graph = kcore(graph, min_interactions, min_interactions)

    if "time" in tensors and time_unit(tensors["time"]) == SHEET_DAYS:
        rows.notes.append(f"the times look like {SHEET_DAYS.name}, and are kept as numbers")
    graph.read_report = make_report(rows, graph, num_pairs)
    filters: dict[str, Any] = {f"drop_{role}s": ids for role, ids in dropped.items()}
    filters["drop_invalid"] = True if drop_invalid else None
    filters |= {
        "repeats": bool(repeats) or None,
        "target": None if target is None else list(task.targets),
    }
    filters["min_rating"] = None if min_rating is None else float(min_rating)
    graph.read_options = record_options(rows, filters, tensors.get("time"))
    for side, (table, features) in tables.items():
        if table is not None:
            _add_table(graph, rows, side, table, features, dropped.get(side, []))
    if verbose:
        print(describe(graph), file=sys.stderr)
    for warning in rows.warnings:
        warnings.warn(warning, stacklevel=2)
    return graph


def read_id_list(path: str | PathLike[str], *, encoding: str = "utf-8") -> list[Any]:
    """The distinct item ids of a file with one a line, in order.

    A line is a header only if it is a usual name for an item column, such as ``sku``.
    A file with more columns needs such a header.
    """
    try:
        return Rows(path, Request({"item": None}, encoding)).pop_ids("item")[1].tolist()
    except NoRowsError:  # An empty block-list is valid.
        return []
    except UnknownColumnError as error:
        raise ValueError(
            f"{path} must have one id a line, or a single column named 'item_id'"
        ) from error


def _add_table(
    graph: HeteroData,
    log: Rows,
    side: str,
    source: Any,
    features: Features | None,
    dropped: list[Any],
) -> None:
    """Read the table of users or items into ``graph``.

    This runs after the k-core, so an item with few interactions stays, as one with none does.
    """
    if side == USER and has_numbered_users(graph):
        raise ValueError(
            f"{named('users')} cannot be matched to baskets by their row numbers; name the log's "
            f"column of users with {argument('user')}"
        )
    request, names = log.request, graph.read_options["names"]
    form = TableFormat(
        [names[side]] if names.get(side) else [],
        request.encoding,
        request.decimal,
        request.day_first,
        request.inferred.get("day_first"),
    )
    table = read_node_table(source, side, IdMap.of(graph, side), features, form, dropped=dropped)
    table.add_to(graph)
    graph.read_report[f"{side}_table"] = table.report
    graph.read_options.setdefault("tables", {})[side] = asdict(table.format)
    if table.warnings:
        log.warnings += table.warnings
        graph.read_report["warnings"] = log.warnings


def _read_values(
    rows: Rows, min_rating: float | None, drop_invalid: bool, is_other: np.ndarray | None
) -> dict[str, Any]:
    """Return the weights and times of the rows that are kept.

    Ratings are read first, so that a row that ``min_rating`` removes need not be valid. The rows in
    ``is_other``, whose event type is not a target, need only a time.
    """
    found, non_targets = {}, None if is_other is None else rows.keep & is_other
    if non_targets is not None:
        rows.keep &= ~non_targets
    for role in _NEEDS:
        if role == "time" and non_targets is not None:
            rows.check_not_empty()
            rows.keep |= non_targets
        if role not in rows.cells:
            continue
        rows.check_not_empty()
        found[role] = _valid_values(rows, role, drop_invalid)
        if role == "rating":
            rows.drop("low_rating", found.pop(role).astype(np.float32) < np.float32(min_rating))
        del rows.cells[role]
        pa.default_memory_pool().release_unused()
    if "weight" in found:
        if non_targets is not None:
            found["weight"] = np.where(non_targets, 1, found["weight"])
        # Each row is judged alone. If its pair's later rows could keep it, it would reveal them.
        rows.drop("zero_weight", found["weight"] == 0)
    rows.check_not_empty()
    return {role: torch.from_numpy(rows.kept(values)) for role, values in found.items()}


def _valid_values(rows: Rows, role: str, drop_invalid: bool) -> np.ndarray:
    cells, where, without = rows.cells[role], rows.where(role), f"or read without {argument(role)}"
    need = _NEEDS[role].format(argument("time_format"))
    if role == "time":
        values, parsed = parse_times(cells, where, rows.request)
    else:
        values, parsed = parse_numbers(cells, where, rows.request.decimal, rows.table.separator)
    valid = parsed & (values >= 0) & (values < MAX_WEIGHT) if role == "weight" else parsed
    if role == "weight" and not drop_invalid:
        advice = "scale the weights down, or use their logarithm"
        rows.refuse(
            role, parsed & (values >= MAX_WEIGHT), f"a number below {MAX_WEIGHT:g}; {advice}"
        )
    if not (parsed if drop_invalid else valid & rows.keep).any():
        rows.refuse(role, ~valid, f"{need}. No row has one; name another column, {without}")
    if not drop_invalid and (count := np.count_nonzero(~valid & rows.keep)):
        dropping = argument("drop_invalid", True)
        advice = f"pass {dropping} to leave out such rows ({count:,} in all), {without}"
        rows.refuse(role, ~valid, f"{need}; {advice}")
    rows.drop("invalid", ~valid)
    return values


def _edges(rows: Rows) -> tuple[Tensor, IdMap, IdMap]:
    (user_index, users), (item_index, items) = rows.pop_ids("user"), rows.pop_ids("item")
    for role, ids, index in (("user", users, user_index), ("item", items, item_index)):
        rows.notes += id_notes(role, ids, index)
        rows.warnings += label_warnings(rows.table, role, ids)
    if not rows.is_reshaped:
        one_row_per_user = len(users) == len(user_index)
        rows.warnings += layout_warnings(
            rows.table, rows.positions["item"], items, one_row_per_user
        )
    return torch.from_numpy(np.stack([user_index, item_index])), IdMap(users), IdMap(items)
