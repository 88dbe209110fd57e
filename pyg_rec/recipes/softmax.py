"""LightGCN, trained by sampled softmax in a few very large steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.nn.functional as F

from pyg_rec._checks import check_count, check_number
from pyg_rec._random import seeded
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_on, graph_size
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn import CosineDecoder, LightGCN, Model, Shallow
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.nn.inference import model_scorer, with_popularity
from pyg_rec.ops.product import product
from pyg_rec.ops.spectrum import right_singular_vectors
from pyg_rec.recipes.base import Cost, Fitted, Space, Statistics
from pyg_rec.recipes.bpr import WIDTHS, depths
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.recipes.search import Settings, best_of, climb, on_few_users, per_user
from pyg_rec.recipes.selection import Entry, Selection
from pyg_rec.sampling.base import Sampler
from pyg_rec.sampling.shared import SharedSampler
from pyg_rec.training.loop import Run
from pyg_rec.training.settings import Loss

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_POPULARITY = (0.9, 0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 1.1, 1.4, 2.0, 3.0)  # The default first.
_SAMPLER = SharedSampler(512, popularity=0.7)
_TRIAL_USERS = 10_000
_SUBSPACE_ROUNDS = 3
_START_NOISE = 0.01  # Parts the nodes that the singular vectors miss, or cannot tell apart.

# For the search within `auto`.
_BUDGET_SHARE = 0.35
_MIN_EPOCHS, _EPOCHS_AS_A_SIGNAL = 5, 30
_USERS_FOR_ONE_STEP = 2_000  # Fewer cannot tell two neighbouring temperatures apart.
_TEMPERATURES = (0.06, 0.08, 0.14, 0.19, 0.26, 0.36)
_NARROWER = (64, 32, 16)


@register
@dataclass(frozen=True, kw_only=True)
class SoftmaxRecipe(GradientRecipe):
    """LightGCN with a cosine decoder, shared negatives and a popularity term.

    The rate anneals over ``epochs``, or else ``max_epochs``, so the last epoch is the best.
    Validation chooses ``popularity``, and with ``patience`` stops early, in place of annealing.
    """

    name: ClassVar[str] = "lightgcn-softmax"
    signal: ClassVar[str] = "embeddings"
    turn: ClassVar[int] = 30
    embedding_dim: int = 128
    num_layers: int = 3
    alpha: float | Sequence[float] | None = None
    temperature: float = 0.11
    popularity: float | None = None
    loss: str | Loss = "softmax"
    sampler: Sampler | None = _SAMPLER
    lr: float = 0.1
    anneal: float = 0.7
    betas: tuple[float, float] = (0.8, 0.99)
    l2: float = 0.0
    batch_size: int | None = None
    max_epochs: int = 80

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_layers", self.num_layers, minimum=0)
        check_number("temperature", self.temperature)
        if self.popularity is not None:
            check_number("popularity", self.popularity, zero=True)

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        unused = super().unused_arguments(has_val)
        if self.patience is not None and "patience" not in unused:
            unused["anneal"] = "patience leaves it no known end to anneal towards"
        elif self.patience is None and self.popularity is not None:
            reason = "popularity is set and patience is not, so it has nothing to choose"
            unused |= dict.fromkeys(("val", "metric"), reason)
        return unused

    def search_space(self, graph: HeteroData) -> Space:
        space: Space = {"lr": (0.03, 1.0), "temperature": (0.04, 0.4), "embedding_dim": WIDTHS}
        return space | depths(self.alpha)

    def cost(self, data: Statistics) -> Cost:
        per_column = 2e-9 * data.edges + 9e-11 * data.users * min(data.items, 512)
        epoch = 4e-3 + self.embedding_dim * (per_column + 8e-9 * (data.users + data.items))
        # Its start and its end take about as long as eight epochs.
        return Cost((8 + (self.epochs or self.max_epochs)) * epoch, 3e-9 * data.items)

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        alpha = self.alpha
        if alpha is None and self.num_layers:  # A node's own vector only helps it to memorise.
            alpha = [0.0] + [1 / self.num_layers] * self.num_layers
        encoder, decoder = LightGCN(*shape, alpha=alpha), CosineDecoder(self.temperature)
        popularity = _POPULARITY[0] if self.popularity is None else self.popularity
        if not encoder.alpha.is_meta:
            _start_from_spectrum(encoder.embedding, graph)
        return Model(encoder, decoder, popularity=popularity)

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        with seeded(run.seed):
            model = self.build(graph_on(graph, run.device))  # Its spectrum is found there.
        return self.train(model, graph, run)

    def train(self, model: Model, graph: HeteroData, run: Run) -> Fitted:
        planned = replace(self, epochs=self.epochs or self.max_epochs)
        if self.patience is None or run.validation is None:
            fitted = GradientRecipe.train(planned, model, graph, replace(run, validation=None))
        else:  # Its end is not known, so there is none to anneal towards.
            fitted = GradientRecipe.train(replace(planned, anneal=0.0), model, graph, run)
        if self.popularity is None and run.validation is not None:
            value = _choose_popularity(model, graph, run.validation, run.seed)
            fitted.history[-1][run.validation.metric] = value
            fitted = replace(fitted, scorer=self.scorer(model, graph))
        settled: Any = fitted.recipe.with_settings(popularity=model.popularity)
        if run.group is None:
            run.best.adopt(model, settled, fitted.history)
        return replace(fitted, recipe=settled)

    def search_within(self, selection: Selection) -> Entry:
        """Choose the width and the epochs that ``auto`` can afford, and search the temperature."""
        budget, asked = selection.budget, self.epochs
        self.check_memory(selection.graph, selection.run)

        def seconds(epochs: int) -> float:
            cost = replace(self, embedding_dim=width, epochs=epochs).cost(selection.data)
            return cost.fit + 5 * cost.per_user * selection.num_users  # Popularity's trials.

        # It trains twice, and leaves a third of the time for the ranker.
        allowance = budget.left / budget.seconds(3.0)
        for width in (self.embedding_dim, *_NARROWER):  # noqa: B007
            affordable = 1 + int((allowance - seconds(1)) / (seconds(2) - seconds(1)))
            if affordable >= _MIN_EPOCHS:
                break
        count = asked or max(min(self.max_epochs, affordable), _MIN_EPOCHS)
        grid = {
            "temperature": (self.temperature, *_TEMPERATURES),
            "embedding_dim": (width, *(less for less in _NARROWER if less < width)),
        }
        cost = seconds(count)
        if asked and not budget.is_timed:
            budget.total = max(budget.total, 3 * cost)
        if selection.pairs_are_outclassed:
            few = asked or min(count, _EPOCHS_AS_A_SIGNAL)
            brief = {"temperature": _TEMPERATURES[2:3], "embedding_dim": (width,), "epochs": (few,)}
            entry = selection.search(self, brief, seconds(few), seconds(few), 0.0)
            if selection.data.has_log or selection.sequence_leads(entry):
                return entry
        # Short trials order the settings much as long ones do, and only the best goes on.
        short, share = seconds(max(count // 4, 1)), _BUDGET_SHARE * budget.total
        spare = share - budget.seconds(cost)
        if asked or count < 4 * _MIN_EPOCHS or spare < budget.seconds(2 * short):
            return selection.search(self, grid | {"epochs": (count,)}, cost, cost, share)
        best = selection.search(self, grid | {"epochs": (count // 4,)}, short, short, spare)
        return self._lengthened(selection, best, count, seconds)

    def _lengthened(
        self, selection: Selection, best: Entry, count: int, seconds: Callable[[int], float]
    ) -> Entry:
        """The best short trial for ``count`` epochs, unless those do harm."""

        def retried(epochs: int, errors: float, **changes: float) -> Entry:
            cost, settings = seconds(epochs), best.settings | changes | {"epochs": epochs}
            if selection.budget.allows(selection.with_refit(cost, cost)):
                with suppress(MemoryError):  # The trials before it stand.
                    return selection.trial(self, settings, cost, cost, best, errors)[0]
            return best

        best = retried(count, errors=1.0)
        if best.settings["epochs"] < count:
            return retried(count // 2, errors=1.0)
        # A low temperature is slow to settle, so short trials tend to choose one step too high.
        lowest, chosen = self.temperature, best.settings["temperature"]
        lower = [value for value in (lowest, *_TEMPERATURES) if lowest <= value < chosen]
        if lower and selection.num_users >= _USERS_FOR_ONE_STEP:
            return retried(count, errors=0.0, temperature=max(lower))
        return best


def _choose_popularity(model: Model, graph: HeteroData, validation: Validation, seed: int) -> float:
    """Leaves ``model`` with the best weight, and returns its metric."""
    sample = on_few_users(validation, _TRIAL_USERS, seed)
    model.popularity = 0.0
    cosines = model_scorer(model, graph).embeddings()
    assert cosines is not None

    def judge(settings: Settings) -> torch.Tensor:
        return per_user(sample, with_popularity(cosines, graph, settings["popularity"]))

    best, values = best_of(climb({"popularity": _POPULARITY}, judge))
    model.popularity = best["popularity"]
    return float(values.mean())


@torch.no_grad()
def _start_from_spectrum(table: Shallow, graph: HeteroData) -> None:
    """The graph's smoothest signals are most of what the first epochs would have to learn."""
    matrix, width = user_item_matrix(graph, torch.float32), table.user.size(1)
    # Beyond that they are noise, and at full rank they would make all nodes orthogonal.
    count = min(width, max(min(matrix.shape) // 8, 1))
    items = right_singular_vectors(matrix, count, _SUBSPACE_ROUNDS, torch.default_generator)
    users = F.normalize(product(matrix, items), dim=0)
    for weight, vectors in ((table.user, users), (table.item, items)):
        length = weight.norm(dim=1).mean()
        weight.mul_(_START_NOISE)[:, : vectors.size(1)] += length * F.normalize(vectors).to(weight)
