"""Implicit alternating least squares (Hu, Koren and Volinsky 2008)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.ridge import solve_rows_
from pyg_rec.ops.rows import Pair
from pyg_rec.recipes.solved import SolvedRecipe
from pyg_rec.scoring.base import Context, Explanation
from pyg_rec.scoring.dot import DotScorer, stored_embeddings
from pyg_rec.scoring.histories import Histories
from pyg_rec.storage.tree import Tree
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_STEPS = 3  # Of conjugate gradients, from a row's last value (Takács et al. 2011).
_EXACT_STEPS = 200  # A row stops much sooner, once it is solved.
_START_LENGTH = 0.1
_FEW_PAIRS = 1000
_RIDGES = (0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_WIDTHS = (64, 4, 8, 16, 32, 128, 256)


@register
class IALSScorer(DotScorer):
    """A dot product in which every user's vector is the ridge solution for their history.

    The columns of ``z_item`` must be orthogonal, so that their Gram matrix is a diagonal.
    """

    kind: ClassVar[str] = "ials"

    def __init__(self, z_user: Tensor, z_item: Tensor, alpha: float, l2: float) -> None:
        super().__init__(z_user, z_item)
        self.alpha, self.l2 = float(alpha), float(l2)
        self.num_parameters = z_user.numel() + z_item.numel()

    def state(self) -> Tree:
        return super().state() | {"alpha": self.alpha, "l2": self.l2}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> IALSScorer:
        check_number("its alpha", state["alpha"], zero=True)
        check_number("its l2", state["l2"])
        return cls(*stored_embeddings(state, context), state["alpha"], state["l2"])

    def with_new_nodes(self, seen: SparseMatrix) -> IALSScorer:
        sides = zip((self.z_user, self.z_item), seen.shape, strict=True)
        z_user, z_item = (F.pad(z, (0, 0, 0, size - len(z))) for z, size in sides)
        return IALSScorer(z_user, z_item, self.alpha, self.l2)

    def for_histories(self, histories: Histories) -> DotScorer:
        rows = histories.rows.to(self.device)
        z_user = self.z_item.new_zeros(rows.shape[0], self.z_item.size(1))
        extra = rows.with_values(self.alpha * rows.csr.values)
        solve_rows_(z_user, extra, self.z_item, self._diagonal, _EXACT_STEPS)
        _check_finite(z_user, self.alpha, self.l2)
        return self.with_users(z_user)

    def explain(self, user: int, item: int) -> Explanation:
        """Give each item its confidence times its similarity under the user's own metric."""
        _, items, weights = self._history_of(user).csr
        own, target = self.z_item[items.long()].cpu().double(), self.z_item[item].cpu().double()
        extra = self.alpha * weights.double()
        system = (own.T * extra) @ own + self._diagonal.cpu().diag()
        terms = (1 + extra) * (own @ torch.linalg.solve(system, target))
        return Explanation(self._score_of(user, item), items.long(), terms, {}, exact=True)

    @derived
    def _diagonal(self) -> Tensor:
        return self.z_item.square().sum(0) + self.l2


@register
@dataclass(frozen=True, kw_only=True)
class IALSRecipe(SolvedRecipe):
    r"""Factorise the interaction matrix by implicit alternating least squares (iALS).

    The paper is Hu, Koren and Volinsky, *Collaborative Filtering for Implicit Feedback Datasets*,
    ICDM 2008. It minimises :math:`\sum_{u,i} (1 + \alpha w_{ui}) (p_{ui} - x_u^\top y_i)^2` plus
    ``l2`` times the squares of all embeddings, where :math:`p` is 1 for an observed pair and 0 for
    any other, and :math:`w` is the pair's weight.

    Args:
        embedding_dim: The size of each user's and each item's embedding. ``None`` chooses it on
            validation data.
        alpha: The extra confidence in an interaction: it counts ``1 + alpha * weight`` times as
            much as an unobserved pair. ``None`` chooses it on validation data.
        l2: The ridge penalty on the embeddings. ``None`` chooses it on validation data.
        iterations: The number of rounds, each of which updates all users and then all items.
    """

    name: ClassVar[str] = "ials"
    own_meanings: ClassVar[tuple[str, ...]] = ("alpha", "l2")
    embedding_dim: int | None = None
    alpha: float | None = None
    l2: float | None = None
    iterations: int = 15

    def __post_init__(self) -> None:
        check_count("iterations", self.iterations)
        if self.embedding_dim is not None:
            check_count("embedding_dim", self.embedding_dim)
        if self.alpha is not None:
            check_number("alpha", self.alpha, zero=True)
        if self.l2 is not None:
            check_number("l2", self.l2)

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        scale = float(seen.csr.values.double().mean()) or 1.0
        # On a handful of pairs, the usual ridge would shrink every vector to 0.
        l2 = 30.0 if seen.num_entries >= _FEW_PAIRS else 3.0
        # The width comes last, since a model with too weak a ridge would choose a narrow one.
        return {
            "alpha": [alpha / scale for alpha in (10, 0.3, 1, 3, 30, 100, 300)],
            "l2": sorted(_RIDGES, key=lambda value: value != l2),
            "embedding_dim": _WIDTHS,
        }

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        self._require_memory(graph_size(graph), graph[EDGE].num_edges, run.device)

    def solve(self, seen: SparseMatrix) -> IALSScorer:
        assert self.alpha is not None
        assert self.l2 is not None
        assert self.embedding_dim is not None
        self._require_memory(seen.shape, seen.num_entries, seen.device)  # A search may widen it.
        width, weights = self.embedding_dim, seen.csr.values
        start = torch.randn(seen.shape[1], width, dtype=weights.dtype)
        z_item = start.mul_(_START_LENGTH / width**0.5).to(seen.device)
        z_user = z_item.new_zeros(seen.shape[0], width)
        by_user, by_item = (m.with_values(self.alpha * m.csr.values) for m in (seen, seen.t()))
        for _ in range(self.iterations):
            z_user, z_item = self._solve_side(z_user, z_item, by_user, _STEPS)
            z_item, z_user = self._solve_side(z_item, z_user, by_item, _STEPS)
        # A known user then has the vector that their history would get, so explanations are exact.
        z_user, z_item = self._solve_side(z_user, z_item, by_user, _EXACT_STEPS)
        _check_finite(z_user, self.alpha, self.l2)
        return IALSScorer(z_user, z_item, self.alpha, self.l2)

    def _solve_side(self, free: Tensor, fixed: Tensor, extra: SparseMatrix, steps: int) -> Pair:
        """Return both sides, with ``free`` improved. ``extra`` is each confidence less 1.

        Rotating both changes neither the scores nor the loss. It makes the Gram matrix of ``fixed``
        diagonal, which takes a matrix product out of each step, and is a free preconditioner.
        """
        assert self.l2 is not None
        gram = (fixed.T @ fixed).double()
        _check_finite(gram, self.alpha, self.l2)
        rotation = torch.linalg.eigh(gram).eigenvectors.flip(1).to(fixed.dtype)
        free, fixed = free @ rotation, fixed @ rotation
        return solve_rows_(free, extra, fixed, fixed.square().sum(0) + self.l2, steps), fixed

    def _require_memory(self, size: tuple[int, int], num_edges: int, device: torch.device) -> None:
        width = self.embedding_dim or _WIDTHS[0]
        job = f"{self.name} with {width:,} factors on {size[0]:,} users and {size[1]:,} items"
        needed = 8 * width * sum(size) + 16 * width**2 + 8 * num_edges
        require_memory(needed, job, "lower embedding_dim", device)


def _check_finite(values: Tensor, alpha: float | None, l2: float) -> None:
    if not values.isfinite().all():
        raise FloatingPointError(
            f"the embeddings of ials are not finite; lower alpha (now {alpha:g}), raise l2 (now "
            f"{l2:g}), or use the logarithm of the weights"
        )
