from typing import ClassVar

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_indices, check_number
from pyg_rec._devices import CPU
from pyg_rec._registry import register
from pyg_rec.baselines.linear import LinearScorer, sparse_top_k
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.neighbors import nearest_columns
from pyg_rec.ops.sparse_product import dense_product
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.scoring.base import Context
from pyg_rec.scoring.histories import Histories
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats

_SLOT_BYTES = 12  # A neighbour and its similarity.


@register
class ItemKNN(LinearScorer):
    r"""Each item of a user's votes for its nearest items.

    Nearness is the cosine of the items' columns, shrunk as
    :math:`\langle a, b \rangle / (\Vert a \Vert \Vert b \Vert + \mathrm{shrinkage})`.
    """

    kind: ClassVar[str] = "item-knn"
    can_be_negative = False

    def __init__(self, seen: SparseMatrix, similarity: SparseMatrix) -> None:
        super().__init__(seen)
        self.similarity, self.num_parameters = similarity, similarity.num_entries

    @classmethod
    def fit(cls, seen: SparseMatrix, num_neighbors: int, shrinkage: float) -> "ItemKNN":
        check_count("num_neighbors", num_neighbors)
        check_number("shrinkage", shrinkage, zero=True)
        num_items = seen.shape[1]
        count = min(num_neighbors, num_items)
        job = f"itemknn with {count:,} neighbours for each of {num_items:,} items"
        require_memory(_SLOT_BYTES * count * num_items, job, "lower num_neighbors")
        return cls(seen, nearest_columns(seen.to(CPU), count, shrinkage).to(seen.device))

    def state(self) -> Tree:
        return self.similarity.csr._asdict()

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "ItemKNN":
        return cls(context.seen, stored_neighbors(state, context.seen.shape[1]))

    def to(self, device: torch.device) -> "ItemKNN":
        return ItemKNN(self.seen.to(device), self.similarity.to(device))

    def for_histories(self, histories: Histories) -> "ItemKNN":
        return ItemKNN(histories.rows.to(self.device), self.similarity)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        if self.device != CPU:
            return super().top_k(users, k, eligible)
        return sparse_top_k(self.seen, self.similarity, users, k, eligible)

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return dense_product(rows, self.similarity)


def stored_neighbors(state: Tree, items: int) -> SparseMatrix:
    return stored_matrix("its neighbours", state, (items, items))


def stored_matrix(name: str, state: Tree, shape: tuple[int, int]) -> SparseMatrix:
    """Return the matrix whose CSR parts a file holds. The kernels check no index, so this does."""
    pointers, columns = state["pointers"], state["columns"]
    check_indices(name, columns, shape[1])
    check_indices(f"{name}' pointers", pointers, columns.numel() + 1)
    spans_all = pointers.shape == (shape[0] + 1,) and columns.shape == (int(pointers[-1]),)
    if not spans_all or pointers[0] != 0 or (pointers.diff() < 0).any():
        raise ValueError(f"{name}' pointers are not valid CSR row pointers")
    values = checked_floats(f"{name}' values", state["values"], (len(columns),), torch.float32)
    return SparseMatrix(Csr(pointers, columns, values), shape)
