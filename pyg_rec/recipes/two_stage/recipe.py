"""The ``two-stage`` recipe: fitting the base models, and then the ranker that combines them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import CPU
from pyg_rec._registry import find, register, registered
from pyg_rec._wording import argument
from pyg_rec.baselines.content.scorer import ContentScorer
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.data.attributes import has_features, has_tables
from pyg_rec.data.graph import ITEM, Task, has_log, is_ordered, predicts_future
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.validation import Validation, cutoff_of
from pyg_rec.nn import DotDecoder, Model
from pyg_rec.nn.inference import with_popularity
from pyg_rec.recipes.base import Cost, Fitted, Recipe, Space, Statistics, fit_recipe
from pyg_rec.recipes.content import ContentRecipe
from pyg_rec.recipes.graph_filter import GraphFilterRecipe
from pyg_rec.recipes.holdout import validation_split
from pyg_rec.recipes.search import Settings, on_few_users, per_user
from pyg_rec.recipes.selection import RANKER_USERS, Entry, NotTried, Selection
from pyg_rec.recipes.sequence import SequenceRecipe, auxiliary_run
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.recipes.two_stage.content_signal import with_hidden_items
from pyg_rec.recipes.two_stage.log_signals import LogModel
from pyg_rec.recipes.two_stage.models import Models
from pyg_rec.recipes.two_stage.network import Network
from pyg_rec.recipes.two_stage.ranker import Ranker
from pyg_rec.recipes.two_stage.sequence_signal import SequenceModel
from pyg_rec.recipes.two_stage.training import soonest_first, train_ranker
from pyg_rec.recipes.two_stage.users import entry_ages, target_order
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.scorer import scorer_on
from pyg_rec.training.loop import Run
from pyg_rec.training.stopping import BestSoFar

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

# The ranker makes up for a short polynomial, and for settings that were not searched.
_QUICK_FILTER = GraphFilterRecipe(order=3, flatness=1.5, alpha=0.2, beta=0.4, num_vectors=256)


class Stages(NamedTuple):
    """Hold the base models whose scores the ranker reads, all fitted to one graph."""

    retriever: Fitted
    linear: Fitted
    sequence: Fitted | None = None
    content: Fitted | None = None


class Trained(NamedTuple):
    """Hold a ranker's network and how it read the log, so that a refit gives the same features."""

    network: Network
    reads_log: bool
    reads_order: bool

    @classmethod
    def of(cls, ranker: BaseScorer) -> Trained:
        network, log = cast(Ranker, ranker).network, cast(Ranker, ranker).models.log
        return cls(network, log is not None, log is not None and log.log.ordered)


@register
@dataclass(frozen=True, kw_only=True)
class TwoStageRecipe(SoftmaxRecipe):
    """Retrieve candidates with several models, then rerank them with a small network.

    ``lightgcn-softmax`` retrieves the candidates. The ranker also reads a linear model and, if the
    data has them, the order of events, event types and features. It always learns from its own
    split of the training graph, so ``val`` is only reported. The settings of ``lightgcn-softmax``
    apply to the retriever; to see them, run ``pyg-rec recipes two-stage``.

    Args:
        linear: The linear model that the ranker reads. A name (``"ease"``, ``"itemknn"``,
            ``"rp3beta"`` or ``"graph-filter"``) has its settings chosen on validation data. A
            recipe object keeps the settings that it has. The default is a fast graph filter.
        num_candidates: How many items are retrieved and reranked for each user, or ``k`` if that is
            more.
        recency: Whether the ranker reads the order of each user's interactions, to predict what
            comes next. The data must have times, or be read with ``ordered=True``.
        sequence: Whether to train a small ``sequence`` model for the ranker too. It needs
            ``recency=True``, and can triple the time of a fit.
        content: Whether the ranker reads the item and user feature tables, if the graph has any. It
            may also be a ``content`` recipe object, with the settings to use.
        text_model: A sentence-transformers model, by its name on the Hugging Face Hub or its
            folder, that compares the text columns of those tables by meaning. ``None`` compares
            them by their words alone.
    """

    name: ClassVar[str] = "two-stage"
    signal: ClassVar[str] = ""
    auto_order: ClassVar[int] = 100
    linear: str | Recipe = _QUICK_FILTER
    num_candidates: int = 200
    recency: bool = False
    sequence: bool = False
    content: bool | Recipe = True
    text_model: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        linear = find("recipe", self.linear) if isinstance(self.linear, str) else self.linear
        if getattr(linear, "signal", None) != "linear":
            names = [name for name, kind in registered("recipe").items() if kind.signal == "linear"]
            check_choice("linear", getattr(self.linear, "name", self.linear), sorted(names))
        check_count("num_candidates", self.num_candidates)
        for name in ("recency", "sequence"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False, got {value!r}")
        if cast(object, self.content) == ContentRecipe.name:  # The command line's spelling.
            object.__setattr__(self, "content", True)
        if not isinstance(self.content, bool) and getattr(self.content, "signal", "") != "content":
            raise ValueError(
                f"content must be True, False or a fitted content model's recipe, got "
                f"{self.content!r}"
            )
        object.__setattr__(self, "text_model", ContentRecipe(text_model=self.text_model).text_model)

    @property
    def collaborative(self) -> bool:  # type: ignore[override]
        return not self.reads_tables

    @property
    def reads_tables(self) -> bool:
        return not isinstance(self.content, bool)  # A fit that read tables stores a recipe here.

    @property
    def has_open_choices(self) -> bool:
        return True

    @property
    def uses_weights(self) -> bool:
        return True  # Its linear model does, whatever the retriever.

    @property
    def gives_logits(self) -> bool:
        return False  # The loss is the retriever's, and the scores are the ranker's.

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        unused = super().unused_arguments(has_val)
        if not self.recency:
            unused["sequence"] = "recency is False"
        return {name: why for name, why in unused.items() if name not in ("val", "metric")}

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        if not has_tables(graph):
            return dict.fromkeys(("content", "text_model"), "the graph has no table of features")
        if self.content is False:
            return {"text_model": "content is False"}
        return ContentRecipe().unused_for(graph)

    def validation_split(self, graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
        if (split := validation_split(graph, seed)) is None:
            return None
        train, held_out = split
        if self.recency and predicts_future(graph) and not has_log(graph):
            held_out = replace(held_out, weights=soonest_first(Log.of(graph), held_out.truth))
        if self.content is False or not has_features(graph, ITEM):
            return train, held_out
        return with_hidden_items(train, held_out, seed)

    @property
    def content_recipe(self) -> Recipe:
        recipe = ContentRecipe() if isinstance(self.content, bool) else self.content
        return recipe.with_settings(text_model=self.text_model) if self.text_model else recipe

    @property
    def retriever(self) -> SoftmaxRecipe:
        return SoftmaxRecipe(**_retriever_settings(self))

    @property
    def linear_recipe(self) -> Recipe:
        return find("recipe", self.linear)() if isinstance(self.linear, str) else self.linear

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"num_candidates": (50, 500)}

    def cost(self, data: Statistics) -> Cost:
        """Estimate the ranker's time alone, since ``auto`` has already fitted the base models."""
        listing = 1.2e-9 * data.edges + 2e-8 * data.items + 1e-5 * data.edges / data.users + 3e-4
        listing += (5e-4 + 6e-8 * data.items) * (data.has_log or data.ordered)
        listing += (2e-4 + 8e-8 * data.items) * data.has_features
        return Cost(min(0.5 + 5e-4 * data.users, 5.0), listing)

    def for_refit(self, scorer: BaseScorer) -> _WithRanker:
        return _WithRanker(recipe=self, trained=Trained.of(scorer))

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        self.retriever.check_memory(graph, run)
        self.linear_recipe.check_memory(graph, run)

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        if run.validation is None:  # There is nothing to train the ranker on.
            return self.assemble(graph, self.stages(graph, run), None)
        fitted = fit_recipe(self, graph, replace(run, validation=None), run.validation.metric)
        fitted.history[-1][run.validation.metric] = run.validation(fitted.scorer)
        return fitted

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        assert run.validation is not None
        validation = on_few_users(run.validation, RANKER_USERS, run.seed)
        stages = self.stages(graph, run)
        if run.group is None:
            fitted, values = self.with_new_ranker(graph, stages, validation, run.seed)
        else:

            def train() -> tuple[Trained, Tensor]:
                own, values = self.with_new_ranker(graph, stages, validation, run.seed)
                trained = Trained.of(own.scorer)
                return trained._replace(network=trained.network.cpu()), values.cpu()

            trained, values = run.group.run_on_main(train, "training the ranker")
            fitted = self.assemble(graph, stages, trained)
        fitted.history[-1][f"ranker's {validation.metric}"] = float(values.mean())
        return fitted

    def search_within(self, selection: Selection) -> Entry:
        if not {"embeddings", "linear"} <= selection.signals.keys():
            raise NotTried("it needs lightgcn-softmax and a linear model, and one was not tried")
        embeddings, linear = selection.signals["embeddings"], selection.signals["linear"]
        stages, refit = Stages(embeddings.fitted, linear.fitted), embeddings.refit + linear.refit
        if selection.sequence_leads():  # Otherwise the sequence model is not worth its refit.
            sequence = selection.signals["sequence"]
            stages, refit = stages._replace(sequence=sequence.fitted), refit + sequence.refit
        if content := selection.signals.get("content"):
            stages, refit = stages._replace(content=content.fitted), refit + content.refit
        own, users = self.cost(selection.data), len(selection.ranker_validation.held_out.users)
        selection.require_fast_serving(own)
        cost = self.cost(selection.data._replace(users=users)).fit
        cost += users * (selection.cost_of(linear.fitted.recipe).per_user + own.per_user)
        data = selection.data
        # The default budget does not apply if only this recipe can use all of the data's signals.
        if selection.budget.is_timed or not (data.has_log or data.ordered or data.has_features):
            selection.require_time(cost + refit - selection.budget.reserved)
        own_recipe = replace(self, content=content is not None or not data.has_features)
        with selection.budget.spending(cost):
            fitted, values = own_recipe._with_settings_of(stages)._train_and_validate(
                selection, stages, cost
            )
        shown = {"linear": linear.fitted.recipe.name, "recency": self.recency}
        shown |= {"sequence": stages.sequence is not None} if self.recency else {}
        return Entry(fitted, values, refit, shown)

    def with_new_ranker(
        self, graph: HeteroData, stages: Stages, validation: Validation, seed: int
    ) -> tuple[Fitted, Tensor]:
        """Train a ranker. Return the fit, and each validation user's out-of-fold metric."""
        fitted = self.assemble(graph, stages, None)
        depth = max(self.num_candidates, cutoff_of(validation.metric))
        is_hidden = graph[ITEM].get("is_hidden")
        values = train_ranker(cast(Ranker, fitted.scorer), validation, depth, seed, is_hidden)
        validation = validation.for_model(fitted.recipe.collaborative)
        return fitted, validation.as_served(values, fitted.scorer)

    def assemble(self, graph: HeteroData, stages: Stages, trained: Trained | None) -> Fitted:
        """Join the base models and the ranker. An untrained ranker keeps the retriever's order."""
        z: Any = stages.retriever.scorer.embeddings()
        if z.items.size(1) == self.embedding_dim:  # It has no popularity column yet.
            z = with_popularity(z, graph, 0.0).embeddings()
        ages, log = None, None
        usual = None, self.recency or has_log(graph), self.recency or predicts_future(graph)
        network, reads_log, reads_order = trained or usual
        if reads_log:
            rows = Log.of(graph)
            if not reads_order:
                rows = replace(rows, ages=0 * rows.ages, ordered=False)
            log = LogModel.fit(rows, is_whole=has_log(graph), repeats=Task.of(graph).repeats)
        if self.recency:
            ages = entry_ages(seen_matrix(graph), target_order(Log.of(graph)))
        retriever = DotScorer(z.users.float(), z.items.float())
        sequence = SequenceModel.of(stages.sequence) if stages.sequence else None
        linear = cast(LinearScorer, stages.linear.scorer)
        content = cast(ContentScorer, stages.content.scorer) if stages.content else None
        models = Models(retriever, linear, ages, log, sequence, content)
        history = [dict(row) for row in stages.retriever.history]
        ranker = Ranker(models, network, self.num_candidates)
        return Fitted(ranker, self._with_settings_of(stages), history, stages.retriever.model)

    def update(
        self, fitted: Fitted, before: HeteroData, after: HeteroData, run: Run, epochs: int | None
    ) -> Fitted:
        """Update the base models, and keep the ranker with the signals that it was trained on."""
        ranker = cast(Ranker, fitted.scorer)
        retriever = self.retriever.update(fitted, before, after, run, epochs)
        linear = Fitted(ranker.linear, self.linear_recipe)
        stages = Stages(retriever, linear.recipe.update(linear, before, after, run, None))
        if (sequence := ranker.models.sequence) is not None:
            recipe = SequenceRecipe().small(Statistics.of(after))
            trained = Fitted(ranker, recipe, model=Model(sequence.encoder, DotDecoder()))
            stages = stages._replace(sequence=recipe.update(trained, before, after, run, None))
        if ranker.models.content is not None:
            solved = Fitted(ranker.models.content, self.content_recipe)
            stages = stages._replace(content=solved.recipe.update(solved, before, after, run, None))
        return self.assemble(after, stages, Trained.of(ranker))

    def stages(self, graph: HeteroData, run: Run) -> Stages:
        check_order(graph, self.recency)
        content, sequence = None, None
        if self.content is not False and has_tables(graph):  # First, as a text model may not load.
            content = _on_one_rank(self.content_recipe, graph, auxiliary_run(run))
        retriever = self.retriever.fit(graph, run)
        linear = _on_one_rank(self.linear_recipe, graph, run)
        if self.recency and self.sequence:
            recipe = SequenceRecipe().small(Statistics.of(graph))
            sequence = _on_one_rank(recipe, graph, auxiliary_run(run))
        return Stages(retriever, linear, sequence, content)

    def _with_settings_of(self, stages: Stages) -> TwoStageRecipe:
        """Return this recipe with the settings that the fitted base models used."""
        settings = _retriever_settings(stages.retriever.recipe)
        settings |= {"sequence": stages.sequence is not None} if self.recency else {}
        if stages.content is not None:
            settings["content"] = stages.content.recipe
        elif not isinstance(self.content, bool):
            settings["content"] = True
        return replace(self, **settings, linear=stages.linear.recipe)

    def _train_and_validate(
        self, selection: Selection, stages: Stages, cost: float
    ) -> tuple[Fitted, Tensor]:
        """Train a ranker for ``auto``. Return the fit, and each validation user's metric."""
        graph, seed, validation = selection.graph, selection.run.seed, selection.validation
        if selection.refits:
            more = selection.ranker_validation
            fitted, values = self.with_new_ranker(graph, stages, more, seed)
            return fitted, values[
                torch.searchsorted(more.held_out.users, validation.held_out.users)
            ]
        # The user's own validation data only measures the ranker, which trains on an inner split.
        if (inner := self.validation_split(graph, seed)) is None:
            raise NotTried("there are too few interactions to train its ranker")
        run = replace(selection.run_for(cost), validation=replace(validation, held_out=inner[1]))
        trial = self.choose(inner[0], replace(run, best=BestSoFar(), phase="validation"))
        fitted = self.assemble(graph, stages, Trained.of(trial.scorer))
        return fitted, per_user(validation, fitted.scorer)


@dataclass(frozen=True, kw_only=True)
class _WithRanker(Recipe):
    """Refit the base models of ``two-stage``, and keep a ranker that is already trained."""

    name: ClassVar[str] = TwoStageRecipe.name
    recipe: TwoStageRecipe
    trained: Trained

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        # A ranker that had no tables to learn from cannot read those of this graph.
        recipe = replace(self.recipe, content=self.recipe.reads_tables and self.recipe.content)
        return self.recipe.assemble(graph, recipe.stages(graph, run), self.trained)


def check_order(graph: HeteroData, recency: bool) -> None:
    if recency and not is_ordered(graph):
        raise ValueError(
            "recency=True needs the order of the interactions; name their time column when you "
            f"read them, or pass {argument('ordered', True)} if the rows are in order"
        )


def _on_one_rank(recipe: Recipe, graph: HeteroData, run: Run) -> Fitted:
    """Fit a recipe. In a distributed job, rank 0 fits it and sends it to the others."""
    if run.group is None:
        return recipe.fit(graph, run)

    def solved() -> Fitted:  # On the CPU, or else every rank would get it on rank 0's GPU.
        own = recipe.fit(graph, replace(run, group=None, checkpoint=None))
        return replace(own, scorer=scorer_on(own.scorer, CPU), model=own.model and own.model.cpu())

    fitted = run.group.run_on_main(solved, f"fitting {recipe.name}")
    return replace(fitted, scorer=scorer_on(fitted.scorer, run.device))


def _retriever_settings(recipe: Recipe) -> Settings:
    return {setting.name: getattr(recipe, setting.name) for setting in fields(SoftmaxRecipe)}
