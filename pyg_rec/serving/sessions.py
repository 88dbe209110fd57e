"""Read interactions that the model was not fitted to: new users' histories and live sessions."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec.data.graph import EDGE, ITEM, USER, keep_edges, rows_in_terms_of, with_edge_index
from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.scoring.histories import Histories
from pyg_rec.serving.frames import id_array
from pyg_rec.serving.per_user import column_names, find_column, is_table, read_pairs
from pyg_rec.serving.requests import saved_names

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

    from pyg_rec.serving.state import ModelState

NewRows: TypeAlias = Union[Mapping[Any, Iterable[Any]], pd.DataFrame, "HeteroData"]


class HistoryRows(NamedTuple):
    ids: Any
    rows: SparseMatrix  # [users, items], of the target event types only.
    log: Log
    num_unknown: int

    def take(self, users: Tensor) -> Histories:
        return Histories(self.rows.take_rows(users), self.log.take(users))


def history_rows(histories: Any, state: "ModelState", name: str) -> HistoryRows:
    """Read the argument ``name``, which is a mapping, a table or a graph."""
    known, task = state.items, state.task
    if hasattr(histories, "edge_stores"):
        return _graph_rows(histories, state, name)
    if is_table(histories):
        return _table_rows(histories, state, name)
    if not isinstance(histories, Mapping | pd.Series):
        raise TypeError(
            f"{name} must map each user to their items, as {{'guest': [item, ...]}} does, or be a "
            f"frame, or a graph from read_interactions; got {type(histories).__name__}"
        )
    # One look-up each, since the type of one user's ids must not change another's.
    asked = [known.indices(history).numpy() for _, history in histories.items()]
    rows = [np.empty(0, np.int64), *(np.unique(items[items >= 0]) for items in asked)]
    pointers, columns = np.cumsum([len(row) for row in rows]), np.concatenate(rows)
    arrays = pointers.astype(np.int32), columns.astype(np.int32), np.ones(len(columns), np.float32)
    matrix = SparseMatrix(Csr(*map(torch.from_numpy, arrays)), (len(asked), len(known)))
    found = [items[items >= 0] for items in asked]
    pointers = np.cumsum([0, *map(len, found)])
    items = torch.from_numpy(np.concatenate([rows[0], *found]))
    ages = torch.from_numpy(np.repeat(pointers[1:], np.diff(pointers)) - 1 - np.arange(len(items)))
    kinds = torch.full_like(items, task.kinds.index(task.targets[0]) if task.kinds else 0)
    log = Log(torch.from_numpy(pointers), items, kinds, ages, len(known), task.target_flags, True)
    ids = id_array(as_ids(list(histories.keys())))
    return HistoryRows(ids, matrix, log, sum(map(len, asked)) - len(items))


def with_past(
    sessions: Histories, users: Tensor, state: "ModelState"
) -> tuple[Histories, Histories]:
    """Return the histories of the model's ``users``, before their sessions and after them."""
    before, new = Histories(state.seen.take_rows(users), state.log.take(users)), sessions.log
    old = before.log
    assert old is not None
    assert new is not None
    pairs = torch.cat([before.rows.indices(), sessions.rows.indices()], dim=1)
    weights = torch.cat([before.rows.csr.values, sessions.rows.csr.values])
    rows = SparseMatrix.from_entries(pairs, weights, before.rows.shape)
    if not state.is_weighted:
        rows.csr.values.fill_(1)
    baskets = torch.zeros(len(users), dtype=torch.int64)
    baskets.scatter_reduce_(0, new.owners, new.ages + 1, "amax")
    order = torch.cat([old.owners, new.owners]).argsort(stable=True)
    parts = (
        (old.items, new.items),
        (old.kinds, new.kinds),
        (old.ages + baskets[old.owners], new.ages),
    )
    items, kinds, ages = (torch.cat(pair)[order] for pair in parts)
    log = replace(new, pointers=old.pointers + new.pointers, items=items, kinds=kinds, ages=ages)
    return before, Histories(rows, log)


def _table_rows(table: Any, state: "ModelState", name: str) -> HistoryRows:
    """Read a frame as the model's own table was read. A user whose rows all go has no items."""
    from pyg_rec.data.reading.saved_options import options_for

    if isinstance(table, pd.DataFrame) and table.empty:
        return history_rows({}, state, name)
    names, saved = column_names(table), saved_names(state)
    roles = ["user", "item", "time"]
    roles += ["event"] * state.task.has_named_kinds + ["weight"] * state.is_weighted
    columns = {role: at for role in roles if (at := find_column(names, role, saved.get(role)))}
    if not columns.keys() >= {"user", "item"}:
        raise TypeError(f"{name} needs the columns user and item; it has {', '.join(names)}")
    # A visitor may be called "guest" here, even if the training table left that user out.
    options: dict[str, Any] = {**columns, "layout": "long", "repeats": True, "drop_users": None}
    record = state.read_options
    remembered = {} if record is None else options_for(table, record, options)
    graph = _read(table, name, remembered, options)
    ids = {role: columns[role] for role in ("user", "item")}
    users = read_pairs(table, ids, item_separator=remembered.get("item_separator")).users
    if graph is None:
        return history_rows(dict.fromkeys(users, ()), state, name)
    return _graph_rows(graph, state, name, users)


def _read(
    table: Any, name: str, saved: dict[str, Any], given: dict[str, Any]
) -> "HeteroData | None":
    """Return the table's graph, or ``None`` if no row is left."""
    from pyg_rec.data.reading.dates import DayOrderError
    from pyg_rec.data.reading.saved_options import read_later_rows
    from pyg_rec.data.reading.table import NoRowsError

    try:
        return read_later_rows(table, saved, given)
    except NoRowsError:
        return None
    except DayOrderError:
        raise ValueError(
            f"the dates in {name} do not show whether the day or the month comes first; write "
            "them with the year first, as in 2024-03-01"
        ) from None
    except ValueError:
        if saved.get("time_format") is None:
            raise
    # A program sends ISO dates, whatever the export had.
    return _read(table, name, saved | {"time_format": None}, given)


def _graph_rows(
    graph: "HeteroData", state: "ModelState", name: str, users: pd.Index | None = None
) -> HistoryRows:
    """Return a history for each of ``users``, who include the graph's and by default are those."""
    known, weighted, task = state.items, state.is_weighted, state.task
    graph = with_edge_index(graph)
    check_graph(graph, name)
    own, rows = IdMap.of(graph, USER).ids, rows_in_terms_of(task, graph, name)
    owners, items = rows[EDGE].edge_index
    if users is None:
        users = own
    else:
        owners, rows[USER].num_nodes = IdMap(users).indices(own)[owners], len(users)
    items = known.indices(IdMap.of(graph, ITEM).ids)[items]
    rows[EDGE].edge_index, rows[ITEM].num_nodes = torch.stack([owners, items]), len(known)
    rows.ordered = True  # With no times, a history runs from old to new.
    rows, size = keep_edges(rows, items >= 0), (len(users), len(known))
    is_target = task.is_target(rows[EDGE].kind)
    pairs, weights = rows[EDGE].edge_index[:, is_target], rows[EDGE].get("edge_weight")
    if weighted and weights is not None:
        matrix = SparseMatrix.from_entries(pairs, weights.float()[is_target], size)
    else:
        matrix = pair_matrix(pairs, size)
        if weights is not None and (weights != weights[:1]).any():
            warnings.warn(
                "the histories' weights are ignored, since the model was fitted without weights",
                stacklevel=6,
            )
    return HistoryRows(id_array(users), matrix, Log.of_rows(rows, task), int((items < 0).sum()))
