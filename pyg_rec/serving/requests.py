"""A caller's ids and options, checked and turned into indices."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec.data.graph import EDGE, ITEM, USER, Task, keep_edges, rows_in_terms_of, with_edge_index
from pyg_rec.data.ids import TEXT, IdMap, as_ids
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.serving.frames import id_array

UnknownPolicy = Literal["popular", "skip", "error"]
IndexKind = Literal["exact", "faiss"]
ExcludeSeen: TypeAlias = bool | Literal["auto"]
NewUsers: TypeAlias = Mapping[Any, Iterable[Any]] | HeteroData
_NONE_KNOWN = {True: ("the lists are empty", "allowed"), False: ("nothing is blocked", "excluded")}


@dataclass(frozen=True)
class Options:
    """The arguments that the calls for lists share."""

    k: int
    only: Iterable[Any] | None = None
    never: Iterable[Any] | None = None
    exclude_seen: ExcludeSeen = "auto"
    unknown: UnknownPolicy = "popular"
    diversity: float = 0.0
    index: IndexKind = "exact"

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_choice("unknown", self.unknown, ("popular", "skip", "error"))
        check_choice("index", self.index, ("exact", "faiss"))
        if (
            not isinstance(self.exclude_seen, Integral | np.bool_ | None)
            and self.exclude_seen != "auto"
        ):
            raise TypeError(f"exclude_seen must be True or False, got {self.exclude_seen!r}")
        if not (isinstance(self.diversity, Real) and 0 <= self.diversity <= 1):
            raise ValueError(f"diversity must be a number from 0 to 1, got {self.diversity!r}")

    def hides_seen(self, task: Task) -> bool:
        return not task.repeats if self.exclude_seen == "auto" else bool(self.exclude_seen)

    def allowed(self, items: IdMap) -> tuple[Tensor | None, int]:
        """A mask of the items, if there is a filter; and how many of its ids are unknown."""
        if self.only is None and self.never is None:
            return None, 0
        allowed, unknown = np.full(len(items), self.only is None), 0
        for ids, verdict in ((self.only, True), (self.never, False)):
            if ids is not None:
                indices = items.indices(ids).numpy()
                allowed[indices[indices >= 0]] = verdict
                unknown += int((indices < 0).sum())
                if len(indices) and indices.max() < 0:
                    result, kind = _NONE_KNOWN[verdict]
                    warnings.warn(
                        f"{result}, since the model knows none of the {len(indices):,} {kind} "
                        f"items; its own are like {items.ids[:1].tolist()[0]!r}",
                        stacklevel=5,
                    )
        return torch.from_numpy(allowed), unknown


def look_up(known: IdMap, asked: Any) -> tuple[Any, np.ndarray]:
    """The ids to print, which are the model's own where it knows all, and their indices."""
    own = id_array(known.ids)
    if asked is None:
        return own, np.arange(len(known))
    asked = list(asked) if isinstance(asked, Iterator) else asked
    indices = known.indices(asked).numpy()
    if indices.min(initial=0) >= 0:
        return own.take(indices), indices
    asked = as_ids(asked)
    return id_array(asked if known.ids.dtype == np.int64 else asked.astype(TEXT)), indices


class HistoryRows(NamedTuple):
    ids: Any
    rows: SparseMatrix  # [users, items], of the kinds that are predicted.
    log: Log
    num_unknown: int


def history_rows(histories: NewUsers, known: IdMap, weighted: bool, task: Task) -> HistoryRows:
    if isinstance(histories, HeteroData):
        return _graph_rows(histories, known, weighted, task)
    if not isinstance(histories, Mapping | pd.Series):
        raise TypeError(
            "histories must map each user to their items, as {'guest': [item, ...]} does, or be "
            f"a graph from read_interactions; got {type(histories).__name__}"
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


def _graph_rows(graph: HeteroData, known: IdMap, weighted: bool, task: Task) -> HistoryRows:
    graph = with_edge_index(graph)
    check_graph(graph, "histories")
    users, rows = IdMap.of(graph, USER).ids, rows_in_terms_of(task, graph, "histories")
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


def indices_of(known: IdMap, ids: Any, kind: str, *, required: bool) -> Tensor:
    if ids is None:
        raise ValueError(f"the {kind} is None; give an id")
    labels, indices = look_up(known, ids)
    if required and (indices < 0).any():
        raise KeyError(f"the model does not know the {kind} {first(labels, indices < 0)!r}")
    return torch.from_numpy(indices)


def one_index(known: IdMap, one_id: Any, kind: str) -> int:
    indices = indices_of(known, one_id, kind, required=True)
    if len(indices) != 1:
        raise ValueError(f"{kind} must be one id, got {len(indices)}; ask for each in turn")
    return int(indices)


def first(ids: Any, mask: np.ndarray) -> Any:
    return ids[mask][:1].tolist()[0]
