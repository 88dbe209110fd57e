"""A caller's ids and options, checked and turned into indices."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec.data.graph import EDGE, ITEM, USER
from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import Eligible
from pyg_rec.serving.engine import Request
from pyg_rec.serving.frames import id_array

UnknownPolicy = Literal["popular", "skip", "error"]
IndexKind = Literal["exact", "faiss"]
NewPeople = Mapping[Any, Iterable[Any]] | HeteroData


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
        return torch.from_numpy(allowed), unknown

    def request(self, eligible: Eligible) -> Request:
        return Request(int(self.k), eligible, self.index == "faiss", float(self.diversity))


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
    return id_array(asked if known.ids.dtype == np.int64 else asked.astype("str")), indices


def history_rows(
    histories: NewPeople, known: IdMap, weighted: bool
) -> tuple[Any, SparseMatrix, int]:
    """The people's ids, their [people, items] interactions, and how many items are unknown."""
    weights = None
    if isinstance(histories, HeteroData):
        check_graph(histories, "histories")
        people, (owners, items) = IdMap.of(histories, USER).ids, histories[EDGE].edge_index.cpu()
        items = known.indices(IdMap.of(histories, ITEM).ids)[items]
        weights = histories[EDGE].get("edge_weight") if weighted else None
    elif isinstance(histories, Mapping | pd.Series):
        people = as_ids(list(histories.keys()))
        # One look-up each, since the type of one person's ids must not change another's.
        lists = [known.indices(history) for _, history in histories.items()]
        owners = torch.from_numpy(np.repeat(np.arange(len(lists)), [len(ids) for ids in lists]))
        items = torch.cat([owners[:0], *lists])
    else:
        raise TypeError(
            "histories must map each person to their items, as {'guest': [item, ...]} does, or be "
            f"a graph from read_interactions; got {type(histories).__name__}"
        )
    found, size = items >= 0, (len(people), len(known))
    pairs = torch.stack([owners, items])[:, found]
    if weights is None:
        rows = pair_matrix(pairs, size)
    else:
        rows = SparseMatrix.from_entries(pairs, weights.float().cpu()[found], size)
    return id_array(people), rows, int((~found).sum())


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
