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
_START_NOISE = 0.01  # Separates the nodes that the singular vectors miss or cannot tell apart.

# For the search within `auto`.
_BUDGET_SHARE = 0.35
_MIN_EPOCHS, _EPOCHS_AS_A_SIGNAL = 5, 30
_USERS_FOR_ONE_STEP = 2_000  # Fewer cannot tell two neighbouring temperatures apart.
_TEMPERATURES = (0.06, 0.08, 0.14, 0.19, 0.26, 0.36)
_NARROWER = (64, 32, 16)


@register
@dataclass(frozen=True, kw_only=True)
class SoftmaxRecipe(GradientRecipe):
    """Train LightGCN quickly, with a sampled softmax loss on the whole graph in each step.

    A score is the cosine of two embeddings divided by ``temperature``, plus a popularity term. The
    learning rate anneals towards 0, so the last epoch is the one that is kept. For the training
    settings, run ``pyg-rec recipes lightgcn-softmax``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        num_layers: The number of propagation layers. With 0, the model is matrix factorisation.
        alpha: The weight of each layer in the final embedding: ``num_layers + 1`` numbers that
            start with layer 0, or one number for all layers. ``None`` takes the mean of the layers
            after layer 0.
        temperature: The number by which cosines are divided. Small or dense data needs a higher
            one.
        popularity: The weight of ``log(1 + the item's number of users)`` in a score. ``None``
            chooses it on validation data, or uses 0.9 in a fit that has none.
        epochs: The number of epochs to train for. ``None`` uses ``max_epochs``.
        max_epochs: The number of epochs to train for if ``epochs`` is ``None``.
        patience: Stop after this many epochs without a better validation metric, and keep the
            learning rate constant. ``None`` trains for all epochs, and anneals the rate.
    """

    name: ClassVar[str] = "lightgcn-softmax"
    signal: ClassVar[str] = "embeddings"
    auto_order: ClassVar[int] = 30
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
            unused["anneal"] = "with patience, training may stop early, so lr stays constant"
        elif self.patience is None and self.popularity is not None:
            reason = "popularity is set and patience is not, so validation has nothing to choose"
            unused |= dict.fromkeys(("val", "metric"), reason)
        return unused

    def search_space(self, graph: HeteroData) -> Space:
        space: Space = {"lr": (0.03, 1.0), "temperature": (0.04, 0.4), "embedding_dim": WIDTHS}
        return space | depths(self.alpha)

    def cost(self, data: Statistics) -> Cost:
        per_column = 2e-9 * data.edges + 9e-11 * data.users * min(data.items, 512)
        epoch = 4e-3 + self.embedding_dim * (per_column + 8e-9 * (data.users + data.items))
        # Initialisation and building the scorer take about as long as eight epochs.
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
        else:  # With early stopping the last epoch is unknown, so the rate cannot anneal.
            fitted = GradientRecipe.train(replace(planned, anneal=0.0), model, graph, run)
        if self.popularity is None and run.validation is not None:
            value = _choose_popularity(model, graph, run.validation, run.seed)
            fitted.history[-1][run.validation.metric] = value
            fitted = replace(fitted, scorer=self.scorer(model, graph))
        chosen: Any = fitted.recipe.with_settings(popularity=model.popularity)
        if run.group is None:
            run.best.adopt(model, chosen, fitted.history)
        return replace(fitted, recipe=chosen)

    def search_within(self, selection: Selection) -> Entry:
        """Choose the width and the epochs that ``auto`` can afford, and search the temperature."""
        budget, given_epochs = selection.budget, self.epochs
        self.check_memory(selection.graph, selection.run)

        def seconds(epochs: int) -> float:
            cost = replace(self, embedding_dim=width, epochs=epochs).cost(selection.data)
            return cost.fit + 5 * cost.per_user * selection.num_users  # To choose popularity.

        # A third of the time each goes to this trial, to its refit and to two-stage's ranker.
        allowance = budget.left / budget.seconds(3.0)
        for width in (self.embedding_dim, *_NARROWER):  # noqa: B007
            affordable = 1 + int((allowance - seconds(1)) / (seconds(2) - seconds(1)))
            if affordable >= _MIN_EPOCHS:
                break
        count = given_epochs or max(min(self.max_epochs, affordable), _MIN_EPOCHS)
        grid = {
            "temperature": (self.temperature, *_TEMPERATURES),
            "embedding_dim": (width, *(less for less in _NARROWER if less < width)),
        }
        cost = seconds(count)
        if given_epochs and not budget.is_timed:
            budget.total = max(budget.total, 3 * cost)
        if selection.linear_models_are_far_behind:
            few = given_epochs or min(count, _EPOCHS_AS_A_SIGNAL)
            brief = {"temperature": _TEMPERATURES[2:3], "embedding_dim": (width,), "epochs": (few,)}
            entry = selection.search(self, brief, seconds(few), seconds(few), 0.0)
            if selection.data.has_log or selection.sequence_leads(entry):
                return entry
        # Short trials rank the settings much as long ones do, so only the best is trained in full.
        short, share = seconds(max(count // 4, 1)), _BUDGET_SHARE * budget.total
        spare = share - budget.seconds(cost)
        if given_epochs or count < 4 * _MIN_EPOCHS or spare < budget.seconds(2 * short):
            return selection.search(self, grid | {"epochs": (count,)}, cost, cost, share)
        best = selection.search(self, grid | {"epochs": (count // 4,)}, short, short, spare)
        return self._train_in_full(selection, best, count, seconds)

    def _train_in_full(
        self, selection: Selection, best: Entry, count: int, seconds: Callable[[int], float]
    ) -> Entry:
        """Train the best short trial for ``count`` epochs, or for fewer if that scores better."""

        def retried(epochs: int, errors: float, **changes: float) -> Entry:
            cost, settings = seconds(epochs), best.settings | changes | {"epochs": epochs}
            if selection.budget.allows(selection.with_refit(cost, cost)):
                with suppress(MemoryError):  # Keep the best of the earlier trials.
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
    """Set ``model.popularity`` to the best weight on validation data, and return its metric."""
    sample = on_few_users(validation, _TRIAL_USERS, seed)
    model.popularity = 0.0
    cosines = model_scorer(model, graph).embeddings()
    assert cosines is not None

    def evaluate(settings: Settings) -> torch.Tensor:
        return per_user(sample, with_popularity(cosines, graph, settings["popularity"]))

    best, values = best_of(climb({"popularity": _POPULARITY}, evaluate))
    model.popularity = best["popularity"]
    return float(values.mean())


@torch.no_grad()
def _start_from_spectrum(table: Shallow, graph: HeteroData) -> None:
    """Initialise the embeddings from the graph's leading singular vectors.

    Those are most of what the first epochs would otherwise have to learn.
    """
    matrix, width = user_item_matrix(graph, torch.float32), table.user.size(1)
    # Later vectors are noise, and at full rank they would make all nodes orthogonal.
    count = min(width, max(min(matrix.shape) // 8, 1))
    items = right_singular_vectors(matrix, count, _SUBSPACE_ROUNDS, torch.default_generator)
    users = F.normalize(product(matrix, items), dim=0)
    for weight, vectors in ((table.user, users), (table.item, items)):
        length = weight.norm(dim=1).mean()
        weight.mul_(_START_NOISE)[:, : vectors.size(1)] += length * F.normalize(vectors).to(weight)
