"""The connected components of the interactions. No collaborative evidence passes between two."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized


def isolated_rows(seen: SparseMatrix, rows: SparseMatrix) -> Tensor:
    """Whether each history of ``rows`` leads, through the users of ``seen``, to no other item."""

    def build() -> Tensor:
        labels, sizes = _item_components(seen)
        owners, components = _touched(rows, labels, len(sizes))
        reached = sizes.new_zeros(rows.shape[0]).index_add_(0, owners, sizes[components])
        return reached == rows.row_lengths()

    return memoized(seen.csr.columns, "isolated users", build) if rows is seen else build()


def zero_unreachable_(scores: Tensor, seen: SparseMatrix, rows: SparseMatrix) -> Tensor:
    """``scores`` [rows, items], with 0 for each item that no path joins to the row's history."""
    labels, sizes = _item_components(seen)
    if len(sizes) == 1:
        return scores
    owners, components = _touched(rows, labels, len(sizes))
    if owners.equal(torch.arange(len(scores), device=owners.device)):  # As for known users.
        return scores.masked_fill_(labels != components[:, None], 0)
    apart = scores.new_ones(len(scores), len(sizes), dtype=torch.bool)
    apart[owners, components] = False
    return scores.masked_fill_(apart.index_select(1, labels), 0)


def _touched(rows: SparseMatrix, labels: Tensor, count: int) -> Tensor:
    """The distinct (row, component) pairs of these histories."""
    owners, items = rows.to(labels.device).indices()
    keys = (owners * count + labels[items]).unique_consecutive().unique()
    return torch.stack([keys // count, keys % count])


def _item_components(seen: SparseMatrix) -> tuple[Tensor, Tensor]:
    """Each item's component, and each component's number of items, on the device of ``seen``."""

    def build() -> tuple[Tensor, Tensor]:
        (pointers, columns, _), items = seen.csr.to("cpu").numpy(), seen.shape[1]
        # With the items as the first nodes, the users' rows serve as they are.
        pointers = np.concatenate([np.zeros(items, pointers.dtype), pointers])
        graph = csr_array((np.ones(len(columns)), columns, pointers), (sum(seen.shape),) * 2)
        labels = torch.from_numpy(connected_components(graph, directed=False)[1][:items])
        _, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
        return labels.to(seen.device), sizes.to(seen.device)

    return memoized(seen.csr.columns, "components", build)
