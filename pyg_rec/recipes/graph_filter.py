"""The graph filter as a recipe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register
from pyg_rec.baselines.graph_filter import GraphFilter, leading_vectors, plateau_coefficients
from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.recipes.base import Cost, Space, Statistics
from pyg_rec.recipes.search import Settings, Trial, best_of, on_few_users
from pyg_rec.recipes.solved import SolvedRecipe
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_MAX_ORDER = 64
_VECTORS = (512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
# Scoring one user passes over every edge, so a trial's users are limited to this many edges in all.
_TRIAL_EDGES = 10**9
_MIN_TRIAL_USERS = 500
_EVIDENCE = 2.0  # The gain, in paired standard errors, that replaces a default.


@register
@dataclass(frozen=True, kw_only=True)
class GraphFilterRecipe(SolvedRecipe):
    """Filter each user's history over the graph, with no training (ChebyCF).

    The paper is Kim et al., *Graph Spectral Filtering with Chebyshev Interpolation for
    Recommendation*, SIGIR 2025. The search for settings that are ``None`` starts from the paper's
    values for Gowalla, and keeps them unless others are clearly better on validation data.

    Args:
        order: The degree of the filter's Chebyshev polynomial, from 1 to 64. Scoring a user takes
            this many passes over the graph.
        flatness: The shape of the low-pass filter. With 1 its response falls in a straight line,
            and larger values give it a wider plateau in the middle. ``None`` chooses it on
            validation data.
        alpha: The weight of an added projection onto the graph's leading singular vectors. 0 leaves
            the projection out. ``None`` chooses it on validation data.
        beta: The power of the items' degrees by which a history is divided and the scores are
            multiplied. Larger values favour popular items. ``None`` chooses it on validation data.
        num_vectors: The number of singular vectors in that projection. ``None`` chooses it on
            validation data.
    """

    name: ClassVar[str] = "graph-filter"
    signal: ClassVar[str] = "linear"
    auto_order: ClassVar[int] = 40
    own_meanings: ClassVar[tuple[str, ...]] = ("alpha",)
    order: int = 8
    flatness: float | None = None
    alpha: float | None = None
    beta: float | None = None
    num_vectors: int | None = None

    def __post_init__(self) -> None:
        check_count("order", self.order)
        check_number("order", self.order, below=_MAX_ORDER + 1)
        if self.flatness is not None:
            check_number("flatness", self.flatness)
        if self.alpha is not None:
            check_number("alpha", self.alpha, zero=True)
        if self.beta is not None:
            check_number("beta", self.beta, zero=True, below=2)
        if self.num_vectors is not None:
            check_count("num_vectors", self.num_vectors, minimum=0)

    def search_space(self, graph: HeteroData) -> Space:
        ranges = {"flatness": (0.5, 16.0), "alpha": (0.0, 1.6), "beta": (0.0, 0.7)}
        return super().search_space(graph) | ranges

    def cost(self, data: Statistics) -> Cost:
        vectors = min(min(data.users, data.items) / 8, _VECTORS[0])
        solving = vectors * (5e-9 * data.edges + 6e-10 * vectors * data.items)
        return Cost(solving, 3e-9 * data.edges + 1e-8 * data.items)

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        unused = super().unused_arguments(has_val)
        if self.alpha == 0:
            unused["num_vectors"] = "alpha, the weight of the singular vectors, is 0"
        elif self.num_vectors == 0:
            unused["alpha"] = "alpha is the weight of the singular vectors, and num_vectors is 0"
        return unused

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        (users, items), count = graph_size(graph), self.num_vectors
        width = min(_VECTORS[0] if count is None else count, users, items)
        needed = 4 * width * (users + 3 * items) + 24 * graph[EDGE].num_edges
        require_memory(needed, "the graph filter", "lower num_vectors", run.device)

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        # Near the full rank, the vectors' projection is the identity, which recommends nothing.
        counts = [count for count in _VECTORS if count <= min(seen.shape) // 8] or [1]
        return {
            "num_vectors": counts,
            "beta": (0.4, 0.0, 0.1, 0.2, 0.3, 0.5, 0.6),
            "flatness": (1.5, 1.0, 2.5, 4.0, 8.0, 16.0),
            "alpha": (0.2, 0.0, 0.1, 0.4, 0.8, 1.6),
        }

    def solve(self, seen: SparseMatrix) -> GraphFilter:
        assert self.flatness is not None
        assert self.alpha is not None
        assert self.beta is not None
        assert self.num_vectors is not None
        coefficients = plateau_coefficients(self.order, self.flatness)
        vectors = leading_vectors(seen, self.num_vectors if self.alpha else 0)
        return GraphFilter(seen, coefficients, vectors, self.alpha, self.beta)

    def search(
        self, seen: SparseMatrix, validation: Validation, run: Run
    ) -> tuple[Settings, list[Trial]]:
        count = max(_TRIAL_EDGES // seen.num_entries, _MIN_TRIAL_USERS)
        _, trials = super().search(seen, on_few_users(validation, count, run.seed), run)
        return best_of(trials, _EVIDENCE)[0], trials
