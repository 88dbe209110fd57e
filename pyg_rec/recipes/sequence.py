"""The ``sequence`` recipe: an encoder of the ordered history learns what comes next."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_size, has_log
from pyg_rec.data.log import Log, Windows
from pyg_rec.nn import CosineDecoder, DotDecoder, Model
from pyg_rec.nn.decoders.base import is_plain
from pyg_rec.nn.encoders.sequence import PooledSequence, SequenceEncoder, encode_log
from pyg_rec.recipes.base import NOT_A_SETTING, Cost, Space, Statistics
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.recipes.search import per_user
from pyg_rec.recipes.selection import Entry, Selection
from pyg_rec.sampling.base import BaseSampler, Sampler, Traits
from pyg_rec.scoring.base import Context, Explanation
from pyg_rec.scoring.dot import DotScorer, stored_embeddings
from pyg_rec.scoring.histories import Histories
from pyg_rec.storage.tree import Tree
from pyg_rec.training.loop import Run
from pyg_rec.training.optimizers import OptimizerChoice
from pyg_rec.training.settings import BatchLoss, Loss
from pyg_rec.training.stopping import BestSoFar

_POPULARITY_POWER = 0.5  # Of an item's count, for its chance of being drawn as a negative.
_ROWS_AT_ONCE = 1 << 20
# For the small model of `auto` and `two-stage`.
_ROWS_TO_TRAIN_ON, _MOST_EPOCHS = 5_000_000, 8
_FEWEST_ROWS = 100_000  # On fewer, it would double the time of `auto`, for a gain of 2%.
_DENSE = 50  # Rows for each item. With more, there is little to overfit.


class _Batch(NamedTuple):
    """Hold each event's history and item, and the shared negatives with their log probabilities."""

    windows: Windows
    positives: Tensor
    negatives: Tensor
    log_probabilities: Tensor


@dataclass(frozen=True)
class _RowSampler(BaseSampler):
    """Yield, once in an epoch, each target event that has an earlier basket."""

    max_length: int
    num_negatives: int

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator
    ) -> Iterator[_Batch]:
        log = Log.of(graph)
        if not log.ordered:  # The order of the file's rows means nothing.
            log = log.shuffled(generator)
        ends, is_target = log.basket_starts(), log.is_target()
        rows = (is_target & (ends > log.pointers[log.owners])).nonzero()[:, 0]
        if len(rows) == 0:  # No row follows another, so all that can be learned is popularity.
            rows = is_target.nonzero()[:, 0]
        weights = (1 + log.item_sums(is_target.float())) ** _POPULARITY_POWER
        bounds, log_probabilities = weights.double().cumsum(0), (weights / weights.sum()).log()
        for block in rows[torch.randperm(len(rows), generator=generator)].split(batch_size):
            draws = torch.rand(self.num_negatives, generator=generator, dtype=torch.float64)
            negatives = torch.searchsorted(bounds, draws * bounds[-1])
            windows = log.windows(log.owners[block], ends[block], self.max_length)
            yield _Batch(windows, log.items[block], negatives, log_probabilities[negatives])

    def _traits(self) -> Traits:
        return Traits(has_negatives=False, uses_weights=False)


@register
class SequenceScorer(DotScorer):
    """A dot product that finds any history's vector with the model's encoder."""

    kind: ClassVar[str] = "sequence"

    def __init__(self, z_user: Tensor, z_item: Tensor, reads_log: bool) -> None:
        super().__init__(z_user, z_item)
        self.reads_log = reads_log

    def state(self) -> Tree:
        return super().state() | {"reads_log": self.reads_log}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> SequenceScorer:
        return cls(*stored_embeddings(state, context), bool(state["reads_log"]))

    def for_histories(self, histories: Histories) -> DotScorer:
        return self.with_users(self._encoded(histories.log_like(self.context.log)))

    def explain(self, user: int, item: int) -> Explanation:
        """An item's term is what the score would lose without it, so the terms may overlap."""
        log, score = self.context.log.take(torch.tensor([user])), self._score_of(user, item)
        items = log.items.unique()
        terms = torch.zeros(len(items), dtype=self.z_item.dtype)
        # The encoder reads only the latest events, so leaving out any other item changes nothing.
        is_read = torch.isin(items, log.items[-self.context.module.encoder.max_length :])
        for slots in is_read.nonzero()[:, 0].split(max(_ROWS_AT_ONCE // max(len(log.items), 1), 1)):
            vectors = self._encoded(log.without_each(items[slots]))
            terms[slots] = score - (vectors @ self.z_item[item]).cpu()
        remainders = {"unexplained": score - float(terms.double().sum())}
        return Explanation(score, items, terms, remainders, exact=False)

    def known_users(self) -> Tensor:
        return self.context.log.users_with_rows() if self.reads_log else super().known_users()

    @torch.no_grad()
    def _encoded(self, log: Log) -> Tensor:
        model = self.context.module
        return _user_side(model.decoder, encode_log(model.encoder, log)).to(self.z_item)


@register
@dataclass(frozen=True, kw_only=True)
class SequenceRecipe(GradientRecipe):
    """Train an encoder of each user's latest events to predict the next item.

    The loss is a sampled softmax, so there is no ``loss``, ``l2``, ``sampler`` or ``extra_loss`` to
    set. To train another architecture in the same way, derive a recipe whose ``build`` returns a
    ``Model`` with your own ``pyg_rec.nn.SequenceEncoder``, and a ``DotDecoder`` or a
    ``CosineDecoder``. That ``build`` must pass ``max_length`` to the encoder. ``embedding_dim``,
    ``dropout`` and ``temperature`` take effect only if it reads them; otherwise ``fit`` warns when
    it is given them, and ``tune`` does not search them. For the training settings, run
    ``pyg-rec recipes sequence``.

    Args:
        embedding_dim: The size of each item's embedding.
        max_length: How many of a user's latest events the encoder reads.
        dropout: The dropout rate inside the encoder.
        temperature: The number by which the cosine of a history and an item is divided.
        num_negatives: The number of negative items that each batch draws and shares.
        batch_size: The number of events to predict in a step.

    Example:
        >>> import pyg_rec
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> from pyg_rec.recipes import SequenceRecipe
        >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
        >>> recipe = SequenceRecipe(embedding_dim=8, max_length=5, num_negatives=16, epochs=1)
        >>> model = pyg_rec.fit(graph, recipe, progress=False)
        >>> model.recommend_from_history({"guest": [3, 4]}, k=3)["rank"].tolist()
        [1, 2, 3]
    """

    name: ClassVar[str] = "sequence"
    can_distribute: ClassVar[bool] = False
    own_meanings: ClassVar[tuple[str, ...]] = ("dropout",)
    signal: ClassVar[str] = "sequence"
    auto_order: ClassVar[int] = 16
    embedding_dim: int = 128
    max_length: int = 50
    dropout: float = 0.3
    temperature: float = 0.1
    num_negatives: int = 1024
    optimizer: OptimizerChoice = "adamw"
    weight_decay: float = 0.05
    lr: float = 5e-3
    anneal: float = 0.9
    batch_size: int | None = 2048
    max_epochs: int = 12
    loss: str | Loss = field(default=GradientRecipe.loss, repr=False, metadata=NOT_A_SETTING)
    l2: float = field(default=GradientRecipe.l2, repr=False, metadata=NOT_A_SETTING)
    sampler: Sampler | None = field(default=None, repr=False, metadata=NOT_A_SETTING)
    extra_loss: BatchLoss | None = field(default=None, repr=False, metadata=NOT_A_SETTING)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.signal = ""  # A saved two-stage model can rebuild only our encoder.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_negatives", self.num_negatives)

    @property
    def uses_weights(self) -> bool:
        return False

    def search_space(self, graph: HeteroData) -> Space:
        space = {"lr": (1e-3, 2e-2), "dropout": (0.0, 0.6), "temperature": (0.05, 0.3)}
        return self._without_unread(space)

    def unread_settings(self) -> dict[str, str]:
        return self._unread(("embedding_dim", "dropout", "temperature"), "its build method")

    def small(self, data: Statistics) -> Self:
        """Return a narrow model with a short schedule, which is all that a ranker needs."""
        epochs = min(max(round(_ROWS_TO_TRAIN_ON / data.edges), 1), _MOST_EPOCHS)
        # Adam visits every item in each step, so the steps must not grow with the rows.
        batch_size = min(max(data.edges // 64, 256), max(2048, data.edges // 500))
        dropout = 0.3 if data.edges < _DENSE * data.items else 0.1
        schedule = {"epochs": epochs, "batch_size": batch_size, "lr": 0.01}
        return self.with_settings(embedding_dim=64, num_negatives=512, dropout=dropout, **schedule)

    def cost(self, data: Statistics) -> Cost | None:
        if not data.ordered or data.edges < _FEWEST_ROWS:
            return None
        epochs = self.small(data).epochs or 1
        return Cost(epochs * (0.05 + 1.6e-5 * data.edges), 2e-9 * data.items)

    def search_within(self, selection: Selection) -> Entry:
        recipe, cost = self.small(selection.data), selection.cost_of(self)
        recipe.check_memory(selection.graph, selection.run)
        trial = cost.fit + cost.per_user * selection.num_users
        selection.require_time(selection.with_refit(trial, cost.fit))
        with selection.budget.spending(trial):
            fitted = recipe.fit(selection.graph, auxiliary_run(selection.run_for(trial)))
            values = per_user(selection.validation, fitted.scorer)
        return Entry(fitted, values, cost.fit, {"epochs": recipe.epochs})

    def batch_sampler(self) -> Sampler:
        return _RowSampler(self.max_length, self.num_negatives)

    def build(self, graph: HeteroData) -> Model:
        users, items = graph_size(graph)
        options = self.embedding_dim, self.max_length, self.dropout, self.temperature
        return Model(PooledSequence(users, items, *options), DotDecoder())

    def untrained(self, graph: HeteroData, seed: int) -> Model:
        model = super().untrained(graph, seed)
        if getattr(model.encoder, "max_length", None) != self.max_length:
            raise ValueError(
                "build must return a Model whose encoder is a SequenceEncoder with the recipe's "
                f"max_length={self.max_length}"
            )
        # The loss and the scorer multiply the embeddings themselves, and never call the decoder.
        if type(model.decoder) not in (DotDecoder, CosineDecoder) or not is_plain(model.decoder):
            raise ValueError(
                "a SequenceRecipe needs a DotDecoder or a CosineDecoder with no hook, got "
                f"{type(model.decoder).__name__}; move other layers into the encoder"
            )
        if model.popularity:
            raise ValueError(
                f"a SequenceRecipe adds no popularity bonus, got popularity={model.popularity}; "
                "leave it out, since the softmax already learns how popular each item is"
            )
        return model

    def objective(self, model: Model, graph: HeteroData, batch: _Batch) -> Tensor:
        """Compute the sampled softmax loss of each event's item, given the user's earlier baskets.

        Args:
            model: The model that ``build`` returned.
            graph: The training graph.
            batch: A batch of the recipe's own sampler. Its form may change between releases.

        Returns:
            The mean loss, as a scalar tensor.

        Example:
            >>> import pyg_rec
            >>> from pyg_rec.datasets import SyntheticCommunities
            >>> from pyg_rec.recipes import SequenceRecipe
            >>> class Penalised(SequenceRecipe):
            ...     name = "penalised"
            ...
            ...     def objective(self, model, graph, batch):
            ...         penalty = model.encoder.item_embeddings().square().mean()
            ...         return super().objective(model, graph, batch) + 0.1 * penalty
            >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
            >>> model = pyg_rec.fit(graph, Penalised, embedding_dim=8, epochs=2, progress=False)
            >>> model.history["epoch"].tolist()
            [1, 2]
        """
        encoder = cast(SequenceEncoder, model.encoder)
        queries = _user_side(model.decoder, encoder.encode(batch.windows))
        items = encoder.embed_items(torch.cat([batch.positives, batch.negatives]))
        items = _item_side(model.decoder, items)
        positives, negatives = items.split([len(queries), len(batch.negatives)])
        # One product gives each negative's logit less the positive's, after a column of zeros.
        queries = torch.column_stack([queries, (queries * positives).sum(1)])
        negatives = F.pad(F.pad(negatives, (0, 1), value=-1), (0, 0, 1, 0))
        # With this shift, the negatives' sum estimates that of all other items.
        shift = batch.log_probabilities.to(queries) + math.log(len(batch.negatives))
        logits = torch.addmm(F.pad(-shift, (1, 0)), queries, negatives.T)
        # A masked logit has no gradient anyway, so autograd need not copy the rest to mask it.
        logits.detach()[:, 1:].masked_fill_(batch.negatives == batch.positives[:, None], -1e4)
        return F.cross_entropy(logits, torch.zeros_like(batch.positives))

    def scorer(self, model: Model, graph: HeteroData) -> SequenceScorer:
        z_user, z_item = model.encoder(graph)
        z_user, z_item = _user_side(model.decoder, z_user), _item_side(model.decoder, z_item)
        return SequenceScorer(z_user.clone(), z_item.clone(), has_log(graph))


def _user_side(decoder: nn.Module, z: Tensor) -> Tensor:
    """Return the vectors whose dot products with those of ``_item_side`` are the logits."""
    return F.normalize(z) / decoder.temperature if type(decoder) is CosineDecoder else z


def _item_side(decoder: nn.Module, z: Tensor) -> Tensor:
    return F.normalize(z) if type(decoder) is CosineDecoder else z


def auxiliary_run(run: Run) -> Run:
    """Return a run for a supporting model: no validation, no callback, and not kept on Ctrl-C."""
    return replace(run, validation=None, callback=None, best=BestSoFar())
