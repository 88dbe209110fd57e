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
from pyg_rec.serving.per_user import column_names, find_column, is_table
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
        graph = _graph_of_table(histories, state, name)
        return history_rows({} if graph is None else graph, state, name)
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


def _graph_of_table(table: Any, state: "ModelState", name: str) -> "HeteroData | None":
    """Read the columns that the model can use. ``None`` stands for a table with no rows."""
    from pyg_rec.data.reading import read_interactions
    from pyg_rec.data.reading.table import NoRowsError

    if isinstance(table, pd.DataFrame) and table.empty:
        return None
    names, saved = column_names(table), saved_names(state)
    roles = ["user", "item", "time"]
    roles += ["event"] * state.task.has_named_kinds + ["weight"] * state.is_weighted
    columns: Any = {role: find_column(names, role, saved.get(role)) for role in roles}
    if columns["user"] is None or columns["item"] is None:
        raise TypeError(f"{name} needs the columns user and item; it has {', '.join(names)}")
    try:
        return read_interactions(table, **columns, repeats=True, verbose=False)
    except NoRowsError:
        return None


def _graph_rows(graph: "HeteroData", state: "ModelState", name: str) -> HistoryRows:
    known, weighted, task = state.items, state.is_weighted, state.task
    graph = with_edge_index(graph)
    check_graph(graph, name)
    users, rows = IdMap.of(graph, USER).ids, rows_in_terms_of(task, graph, name)
    owners, items = rows[EDGE].edge_index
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
