import torch

from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.scorer import DotScorer


class Popularity(DotScorer):
    """Scores an item by its number of users, for everyone alike."""

    def __init__(self, seen: SparseMatrix) -> None:
        super().__init__(torch.ones(seen.shape[0], 1), item_degrees(seen).float()[:, None])
