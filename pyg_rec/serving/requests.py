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
from pyg_rec.data.graph import EDGE, ITEM, USER, chronology, with_edge_index
from pyg_rec.data.ids import TEXT, IdMap, as_ids
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.serving.frames import id_array

UnknownPolicy = Literal["popular", "skip", "error"]
IndexKind = Literal["exact", "faiss"]
NewUsers: TypeAlias = Mapping[Any, Iterable[Any]] | HeteroData
_NONE_KNOWN = {True: ("the lists are empty", "allowed"), False: ("nothing is blocked", "excluded")}


@dataclass(frozen=True)
class Options:
    """The arguments that the calls for lists share."""

    k: int
    only: Iterable[Any] | None = None
    never: Iterable[Any] | None = None
    exclude_seen: bool = True
    unknown: UnknownPolicy = "popular"
    diversity: float = 0.0
    index: IndexKind = "exact"

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_choice("unknown", self.unknown, ("popular", "skip", "error"))
        check_choice("index", self.index, ("exact", "faiss"))
        if not isinstance(self.exclude_seen, Integral | np.bool_ | None):
            raise TypeError(f"exclude_seen must be True or False, got {self.exclude_seen!r}")
        if not (isinstance(self.diversity, Real) and 0 <= self.diversity <= 1):
            raise ValueError(f"diversity must be a number from 0 to 1, got {self.diversity!r}")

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
    rows: SparseMatrix  # [users, items]
    order: Tensor  # Its pairs, from earliest to latest.
    num_unknown: int


def history_rows(histories: NewUsers, known: IdMap, weighted: bool) -> HistoryRows:
    if isinstance(histories, HeteroData):
        return _graph_rows(histories, known, weighted)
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
    owners = np.repeat(np.arange(len(asked)), [len(items) for items in asked])
    pairs = np.stack([owners, np.concatenate([rows[0], *asked])])
    order = torch.from_numpy(pairs[:, pairs[1] >= 0])
    ids = id_array(as_ids(list(histories.keys())))
    return HistoryRows(ids, matrix, order, pairs.shape[1] - order.size(1))


def _graph_rows(graph: HeteroData, known: IdMap, weighted: bool) -> HistoryRows:
    graph = with_edge_index(graph)
    check_graph(graph, "histories")
    users, (owners, items) = IdMap.of(graph, USER).ids, graph[EDGE].edge_index.cpu()
    items = known.indices(IdMap.of(graph, ITEM).ids)[items]
    found, size = items >= 0, (len(users), len(known))
    pairs = torch.stack([owners, items])[:, found]
    weights = graph[EDGE].get("edge_weight")
    if weighted and weights is not None:
        rows = SparseMatrix.from_entries(pairs, weights.float().cpu()[found], size)
    else:
        rows = pair_matrix(pairs, size)
        if weights is not None and (weights != weights[:1]).any():
            warnings.warn(
                "the histories' weights are ignored, since the model was fitted without weights",
                stacklevel=6,
            )
    order = torch.stack([owners, items])[:, chronology(graph)]
    return HistoryRows(id_array(users), rows, order[:, order[1] >= 0], int((~found).sum()))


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
