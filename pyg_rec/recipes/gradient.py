"""Recipes that build a ``Model`` and train it."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch.utils.weak import WeakIdKeyDictionary

from pyg_rec._hints import HeteroData
from pyg_rec._random import derived_seed, seeded
from pyg_rec._wording import named
from pyg_rec.data.graph import EDGE
from pyg_rec.nn.base import is_ours
from pyg_rec.nn.inference import call_scorer_hook, described_nodes, materialize
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.nn.records import name_of
from pyg_rec.recipes.base import Fitted, Recipe, Space, has_new_rows
from pyg_rec.recipes.leaks import leak_in
from pyg_rec.recipes.new_nodes import carry_weights, grown_model, warn_of_missing_features
from pyg_rec.recipes.reads import never_read
from pyg_rec.recipes.training_memory import check_training_memory
from pyg_rec.sampling.base import traits_of
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.dot import describing
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.training.distributed.loop import train_distributed
from pyg_rec.training.loop import Run, train
from pyg_rec.training.loss_modules import with_copied_losses
from pyg_rec.training.settings import TrainingSettings

_UNVALIDATED_EPOCHS = 200
_UPDATE_SHARE = 0.14  # Of the epochs of the first fit.
_UPDATE_LR = 3e-3
_CHECKED_PAIRS = 1000
_HOOKS = "build", "objective", "scorer"

trained_weights = WeakIdKeyDictionary()  # The parameters of users' models that a fit has changed.


@dataclass(frozen=True, kw_only=True)
class GradientRecipe(TrainingSettings, Recipe):
    """Define a recipe that builds a ``Model`` and trains it by gradient descent.

    A subclass implements ``build``, and inherits the training settings of ``fit``, such as
    ``loss``, ``lr`` and ``epochs``. It may also implement ``scorer``, and
    ``objective(model, graph, batch)``, which returns the whole loss of a batch in place of the
    ``loss`` and ``l2`` terms. Unless that method reads ``self.loss`` or ``self.l2`` itself, ``fit``
    warns when it is given those settings, and ``tune`` does not search them.

    Example:
        >>> from dataclasses import dataclass
        >>> import pyg_rec
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> from pyg_rec.nn import CosineDecoder, Model, Shallow
        >>> from pyg_rec.recipes import GradientRecipe
        >>> @pyg_rec.register
        ... @dataclass(frozen=True, kw_only=True)
        ... class CosineMF(GradientRecipe):
        ...     name = "cosine-mf"
        ...     embedding_dim: int = 8
        ...
        ...     def build(self, graph):
        ...         size = graph["user"].num_nodes, graph["item"].num_nodes
        ...         return Model(Shallow(*size, self.embedding_dim), CosineDecoder())
        >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
        >>> model = pyg_rec.fit(graph, "cosine-mf", embedding_dim=4, epochs=2, progress=False)
        >>> model.num_parameters
        400
    """

    can_distribute: ClassVar[bool] = True

    @abstractmethod
    def build(self, graph: HeteroData) -> Model:
        """Build a new, untrained model. It is called for each fit, with torch's seed already set.

        Args:
            graph: The training graph, which has no held-out edges.

        Returns:
            A ``pyg_rec.nn.Model`` that shares no trainable weights with an earlier one.

        Example:
            >>> from pyg_rec.datasets import SyntheticCommunities
            >>> from pyg_rec.nn import DotDecoder, Model, Shallow
            >>> from pyg_rec.recipes import GradientRecipe
            >>> class SmallMF(GradientRecipe):
            ...     def build(self, graph):
            ...         size = graph["user"].num_nodes, graph["item"].num_nodes
            ...         return Model(Shallow(*size, embedding_dim=8), DotDecoder())
            >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
            >>> [list(z.shape) for z in SmallMF().build(graph).encoder(graph)]
            [[40, 8], [60, 8]]
        """

    def search_space(self, graph: HeteroData) -> Space:
        return self._without_unread({"lr": (1e-4, 3e-2), "l2": (1e-6, 1e-1)})

    def unread_settings(self) -> dict[str, str]:
        if self.objective is None:
            return {}
        return self._unread(("loss", "l2"), "its objective gives the whole loss and")

    def _unread(self, names: tuple[str, ...], subject: str) -> dict[str, str]:
        unread = never_read(type(self), _HOOKS, names)
        return {name: f"{subject} never reads self.{name}" for name in unread}

    def _without_unread(self, space: Space) -> Space:
        unread = self.unread_settings()
        return {name: values for name, values in space.items() if name not in unread}

    @property
    def has_open_choices(self) -> bool:
        return self.epochs is None

    @property
    def uses_weights(self) -> bool:
        """Our samplers and losses count each pair once, so only graph layers read the weights."""
        own_loss = self.objective is not None or self.extra_loss is not None
        return self.reads_edges or own_loss or traits_of(self.batch_sampler()).uses_weights

    @property
    def reads_edges(self) -> bool:
        """Whether the encoder looks at the graph's edges."""
        return not self._build_is_ours or getattr(self, "num_layers", 0) > 0

    @property
    def gives_logits(self) -> bool:
        return self.objective is None and self.loss_name in ("binary", "ncf")

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        unused = self.unread_settings() | self.unused_settings()
        if self.epochs is not None:
            unused["max_epochs"] = f"epochs is {self.epochs}; set epochs instead"
        if not has_val and not self.has_open_choices:
            reason = f"it trains for a set number of epochs with no validation; pass {named('val')}"
            unused |= dict.fromkeys(("patience", "metric"), reason)
        return unused

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        if self._build_is_ours:  # Other code may compute as it builds, so `fit` checks it later.
            with torch.device("meta"):  # Shapes alone.
                model = self.build(graph)
            check_training_memory(model, graph, self, run)

    def untrained(self, graph: HeteroData, seed: int) -> Model:
        with seeded(seed):
            model = unwrap_compiled(self.build(graph))
            if not isinstance(model, Model):
                raise TypeError(
                    f"build must return a pyg_rec.nn.Model(encoder, decoder), got {model!r:.60}"
                )
            materialize(model, graph)
        if not self._build_is_ours and not self.holds_model:
            _make_independent(model)
        return model

    def rebuild(self, graph: HeteroData) -> Model | None:
        return None if self._build_is_ours else self.untrained(graph, 0)

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        model = self.untrained(graph, run.seed)
        if self.objective is None and getattr(model.encoder, "_predicts_next_item", False):
            raise ValueError(
                f"{name_of(model.encoder)} is a SequenceEncoder, and a ranking loss would train it "
                "on items that are already in its input; to train it to predict the next item, "
                "return the Model from the build method of a subclass of "
                "pyg_rec.recipes.SequenceRecipe"
            )
        if not self._build_is_ours:
            check_training_memory(model, graph, self, run)
            validation = run.validation
            if validation and (leak := leak_in(model, validation.held_out.truth, "validation")):
                warnings.warn(leak, stacklevel=1)
        return self.train(model, graph, run)

    def train(self, model: Model, graph: HeteroData, run: Run) -> Fitted:
        settings = self
        if not self._build_is_ours:
            trained_weights.update(
                {part: None for part in model.parameters() if part.requires_grad}
            )
        if self.epochs is None and run.validation is None:
            settings = replace(self, epochs=min(_UNVALIDATED_EPOCHS, self.max_epochs))
        loop = train if run.group is None else train_distributed
        history, epochs = loop(model, graph, settings, run)
        scorer = self._served_scorer(model, graph)
        _check_last_step(scorer, graph, self.lr)
        return Fitted(scorer, replace(self, epochs=epochs), history, model)

    def update(
        self,
        fitted: Fitted,
        before: HeteroData,
        after: HeteroData,
        run: Run,
        epochs: int | None,
    ) -> Fitted:
        if fitted.model is None:
            raise ValueError(
                "update needs the trained torch module, but this model was loaded without it; "
                "supply it with pyg_rec.load(path, module=...)"
            )
        if trains := has_new_rows(before, after):
            replace(self, epochs=1).check_memory(after, run)
        # The user's own code may have kept the old graph, so rebuild the model where possible.
        if (model := self.rebuild(after)) is not None:
            as_built = self.untrained(before, derived_seed(run.seed, 1))
            carry_weights(fitted.model, as_built, before, model, after)
        else:
            with seeded(run.seed):
                model = grown_model(fitted.model, before, after)
        if not self._build_is_ours:
            warn_of_missing_features(model, before, after)
        recipe = with_copied_losses(self)
        if not trains:
            scorer = self._served_scorer(model.to(run.device).eval(), after)
            return Fitted(scorer, recipe.with_model(model), fitted.history, model)
        epochs = epochs or max(int(_UPDATE_SHARE * (self.epochs or _UNVALIDATED_EPOCHS)), 1)
        if self.optimizer == "sgd":
            # SGD would hardly move a new node's embedding, and Adam would undo a tuned decoder.
            with _frozen_decoder(model):
                with_adam = replace(recipe, optimizer="adam", lr=_UPDATE_LR)
                updated = with_adam._fine_tune(model, after, run, epochs)
        else:
            updated = recipe._fine_tune(model, after, run, epochs)
        return replace(updated, recipe=recipe.with_model(model))

    def _served_scorer(self, model: Model, graph: HeteroData) -> BaseScorer:
        scorer = call_scorer_hook(self.scorer, model, graph)
        return scorer if self.collaborative else describing(scorer, described_nodes(model, graph))

    def _fine_tune(self, model: Model, graph: HeteroData, run: Run, epochs: int) -> Fitted:
        """Train at the full rate for half of the epochs, and at a quarter of it for the rest."""
        first_half = replace(self, epochs=(epochs + 1) // 2)
        if epochs == 1:
            return first_half.train(model, graph, run)
        history, done = train(model, graph, first_half, run)
        second_half = replace(first_half, epochs=epochs // 2, lr=first_half.lr / 4)
        fitted = second_half.train(model, graph, replace(run, seed=derived_seed(run.seed, done)))
        before = {name: history[-1][name] for name in ("epoch", "seconds")}
        history += [
            row | {name: row[name] + before[name] for name in before} for row in fitted.history
        ]
        return replace(fitted, history=history)

    @property
    def _build_is_ours(self) -> bool:
        return is_ours(type(self).build)


def _make_independent(model: Model) -> None:
    """Give the model its own copy of its weights, or one seed would start where another ended."""
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if weight in trained_weights:
            raise ValueError(
                f"the parameter {name} was already trained by an earlier fit; build must make a "
                "new model on each call, or else copy or freeze the weights that it reuses"
            )
        weight.data = weight.data.clone()  # `from_pretrained` shares its caller's memory.


def _check_last_step(scorer: Scorer, graph: HeteroData, lr: float) -> None:
    """Check that the last step did not diverge. For earlier steps, the next loss shows that."""
    edges = graph[EDGE].edge_index
    users, items = edges[:, :: max(edges.size(1) // _CHECKED_PAIRS, 1)].long().contiguous()
    if not scorer.scores(users, items[:, None]).isfinite().all():
        raise FloatingPointError(
            f"the trained model's scores are not finite; lower lr (now {lr:g}), or check the loss, "
            "the interactions' weights and the features"
        )


@contextmanager
def _frozen_decoder(model: Model) -> Iterator[None]:
    """Freeze the decoder, unless it is all that the model can train."""
    frozen = [parameter for parameter in model.decoder.parameters() if parameter.requires_grad]
    if not any(parameter.requires_grad for parameter in model.encoder.parameters()):
        frozen = []
    for parameter in frozen:
        parameter.requires_grad_(False)
    yield
    for parameter in frozen:
        parameter.requires_grad_(True)
