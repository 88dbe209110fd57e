import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import CPU
from pyg_rec.baselines.linear import LinearScorer, sparse_top_k
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.neighbors import nearest_columns
from pyg_rec.ops.sparse_product import dense_product
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.scoring.ranking import top_k_of_tiles

_SLOT_BYTES = 12  # A neighbour and its similarity.


class ItemKNN(LinearScorer):
    r"""Each item of a user's votes for its nearest items.

    Nearness is the cosine of the items' columns, shrunk as
    :math:`\langle a, b \rangle / (\Vert a \Vert \Vert b \Vert + \mathrm{shrinkage})`.
    """

    can_be_negative = False

    def __init__(self, seen: SparseMatrix, similarity: SparseMatrix) -> None:
        super().__init__(seen)
        self.similarity = similarity

    @classmethod
    def fit(cls, seen: SparseMatrix, num_neighbors: int, shrinkage: float) -> "ItemKNN":
        check_count("num_neighbors", num_neighbors)
        check_number("shrinkage", shrinkage, zero=True)
        num_items = seen.shape[1]
        count = min(num_neighbors, num_items)
        job = f"itemknn with {count:,} neighbours for each of {num_items:,} items"
        require_memory(_SLOT_BYTES * count * num_items, job, "lower num_neighbors")
        return cls(seen, nearest_columns(seen.to(CPU), count, shrinkage).to(seen.device))

    @property
    def num_parameters(self) -> int:
        return self.similarity.num_entries

    def to(self, device: torch.device) -> "ItemKNN":
        return ItemKNN(self.seen.to(device), self.similarity.to(device))

    def for_rows(self, rows: SparseMatrix) -> "ItemKNN":
        return ItemKNN(rows.to(self.device), self.similarity)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        if self.device != CPU:
            return top_k_of_tiles(self, users, k, eligible)
        return sparse_top_k(self.seen, self.similarity, users, k, eligible)

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return dense_product(rows, self.similarity)
