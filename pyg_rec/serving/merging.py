"""Merge new interactions, or new catalogue or user rows, into a training graph."""

from __future__ import annotations

import copy
import math
import sys
import warnings
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec._wording import argument, named
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    USER,
    Task,
    all_rows,
    baskets,
    chronology,
    distinct_pairs,
    from_rows,
    graph_on,
    has_labels,
    has_log,
    is_ordered,
    merge_repeats,
    negative_pairs,
    pairs_in,
    positive_pairs,
    rows_in_terms_of,
    set_edges,
    with_edge_index,
    with_labels,
    without_log,
)
from pyg_rec.data.ids import IdMap, extend_ids
from pyg_rec.data.nodes import grow_nodes
from pyg_rec.data.reading.files import is_local, rereadable
from pyg_rec.data.reading.node_tables import (
    Features,
    NodeTable,
    TableFormat,
    read_node_table,
    with_id_column,
)
from pyg_rec.data.reading.notes import respelling_warning
from pyg_rec.data.reading.report import describe, has_numbered_users
from pyg_rec.data.reading.saved_options import options_for, read_later_rows
from pyg_rec.data.reading.table import NoRowsError, shorten
from pyg_rec.data.time_units import time_unit
from pyg_rec.data.validation import check_graph
from pyg_rec.serving.per_user import is_table

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.data.storage import NodeStorage

_MANY = 20  # If this many ids arrive and all are new, the column is probably wrong.
_LAST_BASKET = 2**53  # A larger id cannot be a basket's row number.
_FINE_TIMES = 10**14  # Larger times count microseconds or less, and floats would round them.
_OTHER_UNIT = 10  # Dates of one unit never differ by this factor.


def read_new_rows(graph: HeteroData, source: Any, verbose: bool) -> HeteroData | None:
    """Read a file or a frame as ``graph``'s own table was read. ``None`` means it has no rows."""
    if not (is_local(source) or is_table(source)):
        raise TypeError(
            "new_rows must be a HeteroData, a frame or the path of a table, got "
            f"{type(source).__name__}"
        )
    record = getattr(graph, "read_options", None)
    try:
        if isinstance(source, pd.DataFrame) and source.empty:  # It may have no columns either.
            raise NoRowsError("the frame is empty")
        with rereadable(source) as local:
            saved = {} if record is None else options_for(local, record, {})
            rows = read_later_rows(local, saved, {})
    except NoRowsError as error:  # A quiet day should not stop a nightly job.
        warnings.warn(f"{error}, so no interaction is added from it", stacklevel=4)
        return None
    except ValueError as error:
        error.add_note("To pass reading options, give update the result of read_interactions.")
        raise
    if verbose:
        print(describe(rows), file=sys.stderr)
    if "time" in graph[EDGE] and not is_ordered(rows):
        warnings.warn(
            "the model has times, but new_rows lacks its time column, so each user's new rows "
            "count as their latest basket; name that column as in the model's table, or pass the "
            "result of read_interactions",
            stacklevel=4,
        )
    return rows


def merged_graph(graph: HeteroData, users: IdMap, items: IdMap, new_rows: HeteroData) -> HeteroData:
    """Old nodes keep their indices, and repeats merge as they do when a table is read."""
    new_rows = with_edge_index(new_rows)
    check_graph(new_rows, "new_rows")
    new_rows = graph_on(new_rows, CPU)
    _check_min_rating(graph, new_rows)
    merged, places = copy.copy(graph), []
    for node_type, known in ((USER, users), (ITEM, items)):
        arriving = IdMap.of(new_rows, node_type).ids
        is_numbered = node_type == USER and has_numbered_users(new_rows)
        if is_numbered:  # Basket 1 of the new table is not basket 1 of the old one.
            numbers = pd.to_numeric(known.ids.to_numpy(), errors="coerce")
            arriving = arriving + int(numbers[abs(numbers) < _LAST_BASKET].max(initial=0))
        ids = extend_ids(known, arriving)
        places.append(ids.indices(arriving))
        if not is_numbered and (respelled := respelling_warning(node_type, known, ids)):
            warnings.warn(respelled, stacklevel=4)
        elif len(ids) - len(known) == len(arriving) >= _MANY and not is_numbered:
            warnings.warn(
                f"the model knows none of the {len(arriving):,} {node_type}s in "
                f"{named('new_rows')}, such as {arriving[:1].tolist()[0]!r}; its ids look like "
                f"{known.ids[:1].tolist()[0]!r}. Unless all are new, check the column and how the "
                "ids are spelled",
                stacklevel=4,
            )
        grow_nodes(merged, node_type, ids)
        _copy_tensors(node_type, merged[node_type], new_rows[node_type], places[-1], len(known))
        if (table := _given_rows(new_rows, node_type, ids.ids[places[-1].numpy()])) is not None:
            _add_table(merged, node_type, table)

    def placed(pairs: Tensor) -> Tensor:
        return torch.stack([places[0][pairs[0]], places[1][pairs[1]]])

    edges, num_items = placed(new_rows[EDGE].edge_index), merged[ITEM].num_nodes
    ones = placed(positive_pairs(new_rows))
    if has_labels(new_rows) and not pairs_in(ones, edges, num_items).all():
        raise ValueError(
            "new_rows has labelled pairs that are not among its edges, as a validation or test "
            "graph has; pass a graph of the new interactions only"
        )
    if has_log(graph):
        task, old, new = Task.of(graph), all_rows(graph), _new_log_rows(graph, new_rows)
        pairs, merged = placed(new[EDGE].edge_index), without_log(merged)
        joined = _joined_edges(old, new, pairs)
        joined["kind"] = torch.cat([old[EDGE].kind, new[EDGE].kind])
        _warn_of_repeated_rows(joined, old[EDGE].num_edges)
        set_edges(merged, joined)
        merged, ones = from_rows(merged, task), pairs[:, task.is_target(new[EDGE].kind)]
    else:
        joined = _joined_edges(graph, new_rows, edges)
        if "edge_weight" in joined:  # Otherwise a repeated row changes nothing.
            _warn_of_repeated_rows(joined, graph[EDGE].num_edges)
        set_edges(merged, joined)
        merged = merge_repeats(merged)
    if not has_labels(graph):
        return merged
    ones = distinct_pairs(torch.cat([positive_pairs(graph), ones], dim=1), num_items)
    zeros = torch.cat([negative_pairs(graph), placed(negative_pairs(new_rows))], dim=1)
    return with_labels(merged, ones, zeros[:, ~pairs_in(zeros, ones, num_items)])


def with_tables(graph: HeteroData, items: Any = None, users: Any = None) -> HeteroData:
    """Return a copy of ``graph`` with these rows of its tables, each a path or a frame.

    They are read as the graph's own tables were. Unknown ids become nodes after the old ones, and
    a known id takes its new values in the columns that are given. Tags keep their indices.
    """
    merged = copy.copy(graph)
    for node_type, source in ((ITEM, items), (USER, users)):
        if source is not None:
            _add_table(merged, node_type, source)
    return merged


def read_new_table(
    graph: HeteroData, node_type: str, source: Any, features: Features | None = None, **form: Any
) -> NodeTable:
    """Read new rows of one of ``graph``'s tables. ``form`` overrides the saved file format."""
    options = getattr(graph, "read_options", {})
    log_column = options.get("names", {}).get(node_type)
    saved = options.get("tables", {}).get(node_type, {"id_names": [log_column] * bool(log_column)})
    like = Attributes.of(graph, node_type) or Attributes(pa.table({}), {})
    saved = {field.name: saved[field.name] for field in fields(TableFormat) if field.name in saved}
    known, written = IdMap.of(graph, node_type), TableFormat(**saved | form)
    dropped = options.get("arguments", {}).get(f"drop_{node_type}s", ())
    return read_node_table(source, node_type, known, features, written, like=like, dropped=dropped)


def _add_table(graph: HeteroData, node_type: str, source: Any) -> None:
    try:
        table = read_new_table(graph, node_type, source)
    except NoRowsError as error:  # A day with no new products should not stop a nightly job.
        warnings.warn(f"{error}, so no {node_type} is added from it", stacklevel=4)
        return
    old, given = Attributes.of(graph, node_type), table.rows.table.column_names
    name = f"the new table of {node_type}s"
    if old is None:
        if given:
            table.warnings.append(
                f"the model was fitted with no table of {node_type}s, so it can show these columns "
                "but does not learn from them; to use them as features, fit again with "
                f"{argument(f'{node_type}s')}"
            )
    elif old.roles and given and not set(given) & set(old.table.column_names):
        raise ValueError(
            f"{name} has none of the columns of the model's {node_type}s, which are "
            f"{shorten(old.table.column_names, 200)}; it has {shorten(given, 200)}, so rename its "
            "columns to match"
        )
    elif table.report["new"] and (missing := [key for key in old.roles if key not in given]):
        table.warnings.append(
            f"{name} lacks the features {shorten(missing, 200)}, so its {table.report['new']:,} "
            f"new {node_type}s have missing values there; add those columns if you have them"
        )
    table.add_to(graph)
    for warning in table.warnings:
        warnings.warn(warning, stacklevel=4)


def _given_rows(new_rows: HeteroData, node_type: str, ids: pd.Index) -> pa.Table | None:
    """Return the node table's rows with their ids, leaving out nodes that have only nulls."""
    if (attributes := Attributes.of(new_rows, node_type)) is None:
        return None
    table = attributes.table
    has_row = np.logical_or.reduce([cells.is_valid().to_numpy() for cells in table.columns])
    return with_id_column(table, ids).filter(has_row) if has_row.any() else None


def _new_log_rows(graph: HeteroData, new_rows: HeteroData) -> HeteroData:
    task, name = Task.of(graph), named("new_rows")
    if len(task.kinds) > 1 and not Task.of(new_rows).has_named_kinds:
        raise ValueError(
            f"the model was fitted to several kinds of event, but {name} has none; name the column "
            f"of event types with {argument('event')} when you read it"
        )
    if merged := getattr(new_rows, "read_report", {}).get("merged_repeats"):
        warnings.warn(
            f"the model counts repeats, but {merged:,} repeated rows of {name} were merged as it "
            f"was read; read it with {argument('repeats', True)}",
            stacklevel=4,
        )
    rows = rows_in_terms_of(task, new_rows, name)
    if rows[EDGE].num_edges == 0:
        raise ValueError(
            f"{name} has no event of a type that the model knows; its types are "
            f"{', '.join(task.kinds)}"
        )
    if "edge_weight" in graph[EDGE] and not task.is_target(rows[EDGE].kind).any():
        # Only target events carry weights.
        rows[EDGE].edge_weight = torch.ones(rows[EDGE].num_edges)
    return rows


def _check_min_rating(graph: HeteroData, new_rows: HeteroData) -> None:
    old, new = (getattr(part, "read_options", {}).get("arguments") for part in (graph, new_rows))
    if old is not None and new is not None and "min_rating" in old.keys() - new.keys():
        warnings.warn(
            f"the model's table was read with {argument('min_rating', old['min_rating'])}, but "
            f"{named('new_rows')} was not, so all of its rows count as liked; read it with the "
            f"same {named('min_rating')}",
            stacklevel=4,
        )


def _joined_edges(graph: HeteroData, new_rows: HeteroData, new_edges: Tensor) -> dict[str, Tensor]:
    """The old graph decides which attributes there are, and its rows come first."""
    old, new = graph[EDGE], new_rows[EDGE]
    old_order, new_order = (s.get("row_order", torch.arange(s.num_edges)) for s in (old, new))
    if "time" in new and "time" not in old and is_ordered(graph):
        new_order = chronology(new_rows).argsort()  # Only their order can be kept.
    edges = {
        "edge_index": torch.cat([old.edge_index, new_edges], dim=1),
        "row_order": torch.cat([old_order, new_order + old_order.max() + 1]),
    }
    if "edge_weight" in old:
        if "edge_weight" not in new:
            raise ValueError(
                f"the model was fitted with weights, but {named('new_rows')} has none; name their "
                "column when you read the new rows"
            )
        edges["edge_weight"] = torch.cat([old.edge_weight, new.edge_weight])
    elif "edge_weight" in new:
        warnings.warn(
            f"the model was fitted with no weights, so those of {named('new_rows')} are ignored",
            stacklevel=5,
        )
    if "time" in old:
        times = new.time if "time" in new else _times_after(old.time.max(), new_rows)
        _check_comparable(old.time, times)
        is_exact = times.to(old.time.dtype).double().equal(times.double())
        dtype = old.time.dtype if is_exact else torch.float64
        edges["time"] = torch.cat([old.time.to(dtype), times.to(dtype)])
    return edges


def _warn_of_repeated_rows(edges: dict[str, Tensor], num_old: int) -> None:
    """Warn of rows after the first ``num_old`` that are among those, as when a job is run twice."""
    if "time" not in edges:
        return
    times = edges["time"]
    rows = (times >= times[num_old:].min()).nonzero()[:, 0]
    keys = [*edges["edge_index"], times, *([edges["kind"]] if "kind" in edges else [])]
    index = pd.MultiIndex.from_arrays([key[rows].numpy() for key in keys])
    num_new = len(times) - num_old
    if len(index) > num_new and (count := index[-num_new:].isin(index[:-num_new]).sum()):
        warnings.warn(
            f"{count:,} of the {num_new:,} rows of {named('new_rows')} are already in the model, "
            f"with the same user, item{', event type' * ('kind' in edges)} and time, and now count "
            "twice; if this table was added before, go back to the earlier model, or fit again",
            stacklevel=5,
        )


def _times_after(latest: Tensor, new_rows: HeteroData) -> Tensor:
    """Return times just after ``latest``: one basket, or one for each row if the rows are ordered.

    The steps are tiny, so that a date such as 20240131 stays valid and tomorrow stays later.
    """
    steps = torch.ones(new_rows[EDGE].num_edges, dtype=torch.int64)
    if is_ordered(new_rows):
        order = baskets(new_rows[EDGE])[0]
        users = new_rows[EDGE].edge_index[0, order]
        steps[order] += torch.arange(len(order)) - torch.searchsorted(users, users)
    size = max(abs(float(latest)), 1.0)
    if size > _FINE_TIMES and not latest.is_floating_point():
        return latest + steps
    return latest.double() + steps.double() * math.ulp(2 * size)


def _check_comparable(old: Tensor, new: Tensor) -> None:
    """Refuse times in another unit, which would make the new rows always the oldest or latest."""
    (first, last), usual = (float(time) for time in old.aminmax()), float(new.median())
    units = [time_unit(time) for time in (old, new)]
    spans = f"the model's times run from {first:.15g} to {last:.15g}, "
    spans += f"and those of {named('new_rows')} are "
    if any(units) and not float(old.median()) / _OTHER_UNIT <= usual <= last * _OTHER_UNIT:
        own, given = (unit.name if unit else "plain numbers" for unit in units)
        raise ValueError(
            f"{spans}around {usual:.15g}. The first look like {own} and the second like {given}; "
            "write the new times as the model's were written, or leave them out to make these "
            "rows the latest"
        )
    if float(new.max()) < first - (last - first):
        warnings.warn(
            f"{spans}around {usual:.15g}, so these rows count as far older than all others. Unless "
            "they are, check the column and its unit",
            stacklevel=6,
        )


def _copy_tensors(
    node_type: str, nodes: NodeStorage, arriving: NodeStorage, places: Tensor, before: int
) -> None:
    """New nodes take their features from ``arriving``, where it has them.

    So do nodes whose ``x`` is all zeros, as it is for those that a table has added.
    """
    is_new = places >= before
    for key, values in nodes.items():
        given = arriving.get(key)
        if key in ("code", "table_row") or not isinstance(given, Tensor):
            continue
        if not isinstance(values, Tensor) or values.shape[:1] != (nodes.num_nodes,):
            continue
        if given.shape != (len(places), *values.shape[1:]):
            raise ValueError(
                f"new_rows[{node_type!r}].{key} must have shape "
                f"{[len(places), *values.shape[1:]]}, got {list(given.shape)}"
            )
        taken = is_new
        if key == "x":
            taken = is_new | values[places].eq(0).unsqueeze(-1).flatten(1).all(1)
        values[places[taken]] = given[taken].to(values.dtype)
