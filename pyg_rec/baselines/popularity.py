from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.scorer import DotScorer


class Popularity(DotScorer):
    """Scores an item by its number of users, for everyone alike."""

    def __init__(self, seen: SparseMatrix) -> None:
        degrees = item_degrees(seen).float()[:, None]
        super().__init__(degrees.new_ones(seen.shape[0], 1), degrees)
