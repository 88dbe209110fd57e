"""The connected components of the interactions. No collaborative evidence passes between two."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized


def isolated_rows(seen: SparseMatrix, rows: SparseMatrix) -> np.ndarray:
    """Whether each history of ``rows`` leads, through the users of ``seen``, to no other item."""
    labels, sizes = (part.numpy() for part in _item_components(seen))
    pointers, columns, _ = rows.csr.numpy()
    lengths = np.diff(pointers)
    reached = np.zeros(len(lengths), np.int64)
    if rows is seen:  # All of a known user's items are in one component.
        reached[lengths > 0] = sizes[labels[columns[pointers[:-1][lengths > 0]]]]
    else:
        owners = np.repeat(np.arange(len(lengths)), lengths)
        owners, components = np.divmod(np.unique(owners * len(sizes) + labels[columns]), len(sizes))
        np.add.at(reached, owners, sizes[components])
    return reached == lengths


def zero_unreachable_(scores: Tensor, seen: SparseMatrix, rows: SparseMatrix) -> Tensor:
    """``scores`` [rows, items], with 0 for each item that no path joins to the row's history."""
    labels, sizes = _item_components(seen)
    if len(sizes) == 1:
        return scores
    owners, items = rows.to(labels.device).indices()
    apart = scores.new_ones(len(scores), len(sizes), dtype=torch.bool)
    apart.view(-1).index_fill_(0, owners * len(sizes) + labels[items], False)
    return scores.masked_fill_(apart.gather(1, labels.expand_as(scores)), 0)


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
