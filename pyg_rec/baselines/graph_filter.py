"""The training-free filter of ChebyCF (Kim et al. 2025)."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.polynomial import chebyshev
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._random import generator_for
from pyg_rec._registry import register
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.ops.adjacency import normalized_matrix
from pyg_rec.ops.cpu_dense import addmm_, transpose
from pyg_rec.ops.locality import renumbered
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import product_of_rows
from pyg_rec.ops.spectrum import right_singular_vectors
from pyg_rec.scoring.base import Context
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats

_BLOCK_USERS = 64  # On a CPU, a block's [items, users] signal should stay in cache.
_SUBSPACE_ROUNDS = 6


@register
class GraphFilter(LinearScorer):
    r"""A row :math:`r` scores :math:`D^\beta (h(L) + \alpha V V^\top) D^{-\beta} r`.

    With :math:`N` the normalised interactions, :math:`L = I - N^\top N`, and :math:`D` holds the
    items' degrees. :math:`h` has the Chebyshev ``coefficients``, and ``vectors`` is :math:`V`.
    """

    kind: ClassVar[str] = "graph-filter"
    has_noise_between_components = True  # Components share a singular value, so V mixes them.

    def __init__(
        self,
        seen: SparseMatrix,
        coefficients: list[float],
        vectors: Tensor,
        alpha: float,
        beta: float,
    ) -> None:
        super().__init__(seen)
        self.coefficients, self.vectors, self.alpha, self.beta = coefficients, vectors, alpha, beta
        self._matrix, self._places = memoized(
            seen.csr.values, "local", lambda: renumbered(normalized_matrix(seen)), seen.csr.columns
        )
        _, items, weights = seen.csr
        degrees = weights.new_zeros(seen.shape[1]).index_add_(0, items, weights)
        self._scale = degrees.masked_fill(degrees == 0, 1) ** beta
        self.num_parameters = vectors.numel()

    def state(self) -> Tree:
        numbers = {"alpha": float(self.alpha), "beta": float(self.beta)}
        return {"coefficients": self.coefficients, "vectors": self.vectors, **numbers}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "GraphFilter":
        for name in ("alpha", "beta"):
            check_number(name, state[name], zero=True)
        coefficients = [float(coefficient) for coefficient in state["coefficients"]]
        check_count("its number of coefficients", len(coefficients), minimum=2)
        if not torch.tensor(coefficients, dtype=torch.float32).isfinite().all():
            raise ValueError("its coefficients are not all finite")
        shape = context.seen.shape[1], None
        vectors = checked_floats("its vectors", state["vectors"], shape, torch.float32)
        return cls(context.seen, coefficients, vectors, state["alpha"], state["beta"])

    def to(self, device: torch.device) -> "GraphFilter":
        seen, vectors = self.seen.to(device), self.vectors.to(device)
        return GraphFilter(seen, self.coefficients, vectors, self.alpha, self.beta)

    def with_new_nodes(self, seen: SparseMatrix) -> "GraphFilter":
        vectors = F.pad(self.vectors, (0, 0, 0, seen.shape[1] - self.size[1]))
        return GraphFilter(seen.to(self.device), self.coefficients, vectors, self.alpha, self.beta)

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        rows = rows.to(self.device)
        signals = rows.with_values(rows.csr.values / self._scale[rows.csr.columns])
        scores = on_huge_pages(self.vectors.new_empty(rows.shape))
        size = _BLOCK_USERS if scores.is_cpu else max(len(scores), 1)
        for start in range(0, len(scores), size):
            users = torch.arange(start, min(start + size, len(scores)), device=self.device)
            block = signals.take_rows(users)
            filtered = self._polynomial(block)
            if self.vectors.numel():
                addmm_(filtered, self.vectors, product(block, self.vectors, alpha=self.alpha).T)
            transpose(filtered, scores[start : start + size])
        return scores.mul_(self._scale)

    def _polynomial(self, signals: SparseMatrix) -> Tensor:
        """[items, rows], by Clenshaw's recurrence in X = 2L - I, which is I - 2N'N."""
        (*earlier, second_last, last), matrix = self.coefficients, self._matrix
        rows, items = signals.indices()
        items = self._places[items]
        local = SparseMatrix(signals.csr._replace(columns=items.int()), signals.shape)

        def plus_signals(term: Tensor, weight: float) -> Tensor:
            return term.index_put_((items, rows), weight * signals.csr.values, True)

        # The first term, `last` times the signals, stays sparse. The two steps that read it add
        # it with their own multiple of the signals.
        factor, previous = 2 if earlier else 1, None
        term = product(matrix.t(), product_of_rows(matrix, local), alpha=-2 * factor * last)
        plus_signals(term, second_last + factor * last)
        for order, weight in reversed(list(enumerate(earlier))):
            factor = 2 if order else 1
            if previous is None:
                add, beta, weight = term, factor, weight - last
            else:  # This is (previous - factor * term), in place, and enters the product negated.
                add, beta = previous.sub_(term, alpha=factor), -1
            by_user = product(matrix, term)
            following = product(matrix.t(), by_user, alpha=-2 * factor, add=add, beta=beta)
            previous, term = term, plus_signals(following, weight)
        return term.index_select(0, self._places)


def plateau_coefficients(order: int, flatness: float) -> list[float]:
    """Return a low-pass filter from 1 to 0, whose plateau at 0.5 widens with ``flatness``.

    As in the authors' code, it is sampled at the Chebyshev extrema and fitted at the Chebyshev
    roots.
    """
    extrema = -np.cos(np.arange(order + 1) * np.pi / order).round(3)
    response = 0.5 - 0.5 * np.sign(extrema) * np.abs(extrema) ** flatness
    return chebyshev.chebfit(chebyshev.chebpts1(order + 1), response, order).tolist()


def leading_vectors(seen: SparseMatrix, count: int) -> Tensor:
    """The normalised interactions' top right singular vectors, which a search asks for often."""

    def solve() -> Tensor:
        if count == 0:
            return seen.csr.values.new_empty(seen.shape[1], 0)
        matrix = normalized_matrix(seen)
        return right_singular_vectors(matrix, count, _SUBSPACE_ROUNDS, generator_for(0))

    return memoized(seen.csr.values, ("singular vectors", count), solve, seen.csr.columns)
