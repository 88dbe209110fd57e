"""Unit vectors whose dot product says how alike two items are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._random import generator_for
from pyg_rec.ops.adjacency import normalized_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.product import product
from pyg_rec.ops.topk import Catalogue, Eligible, TopK
from pyg_rec.scoring.ranking import top_k_of_vectors
from pyg_rec.scoring.scorer import Scorer

_WIDTH = 64
_POWER_STEPS = 4


class Cosines:
    """The items' unit ``vectors``, which can be searched."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors

    def of(self, items: Tensor) -> Scorer:
        """A scorer whose users are these items."""
        return _Nearest(self.vectors[items], self)

    @derived
    def catalogue(self) -> Catalogue:
        return Catalogue(self.vectors)


class _Nearest:
    def __init__(self, queries: Tensor, cosines: Cosines) -> None:
        self._queries, self._cosines = queries.float(), cosines
        self.size = len(queries), len(cosines.vectors)

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        scores = self._queries[users] @ self._cosines.vectors.float().T
        return scores if items is None else scores.gather(1, items)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        return top_k_of_vectors(self._queries, self._cosines.catalogue, users, k, eligible)


def embedding_vectors(z_item: Tensor) -> Tensor:
    """The model's own, less the columns that all items share, such as one for a bias."""
    z_item = z_item.float().cpu()
    return F.normalize(z_item * (z_item != z_item[:1]).any(0))


def score_vectors(scorer: Scorer, seen: SparseMatrix) -> Tensor:
    """Each item's scores from a fixed sample of users, centred by user and by item."""
    users = seen.row_lengths().nonzero().flatten()
    sample = users[torch.randperm(len(users), generator=generator_for(0))[: 2 * _WIDTH]]
    scores = scorer.scores(sample).float().cpu().T.contiguous()
    scores = scores - scores.mean(0)
    return F.normalize(scores - scores.mean(1, keepdim=True))


def audience_vectors(seen: SparseMatrix) -> Tensor:
    """Each item's users, compressed by a truncated SVD of the normalised interactions."""
    matrix, width, dtype = normalized_matrix(seen), min(_WIDTH, *seen.shape), seen.csr.values.dtype
    vectors = torch.randn(seen.shape[1], width, generator=generator_for(0), dtype=dtype)
    for _ in range(_POWER_STEPS):
        vectors = product(matrix.t(), torch.linalg.qr(product(matrix, vectors)).Q)
    return F.normalize(vectors)
