"""Embeddings retrieve, and a small learned ranker orders."""

import copy
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple

from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._random import generator_for
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.data.graph import EDGE, chronology, is_ordered
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.validation import Validation, cutoff_of
from pyg_rec.nn.inference import with_popularity
from pyg_rec.recipes.base import Fitted, Recipe, fit_recipe
from pyg_rec.recipes.baselines import EASERecipe, ItemKNNRecipe, SolvedRecipe
from pyg_rec.recipes.graph_filter import GraphFilterRecipe
from pyg_rec.recipes.ranker_training import train_ranker
from pyg_rec.recipes.search import Settings, on_few_users
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.reranking.features import Features, num_features
from pyg_rec.reranking.network import Network
from pyg_rec.reranking.people import People, entry_ages
from pyg_rec.reranking.ranker import Ranker
from pyg_rec.scoring.scorer import DotScorer, Scorer
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.training.loop import Run

TEACHING_USERS = 16_000  # More would cost time and memory, and teach so small a ranker no more.
LINEAR: dict[str, type[SolvedRecipe]] = {
    kind.name: kind for kind in (GraphFilterRecipe, EASERecipe, ItemKNNRecipe)
}
# The ranker makes up for a short polynomial, and for settings that were not searched.
_QUICK_FILTER = GraphFilterRecipe(order=3, flatness=1.5, alpha=0.2, beta=0.4, num_vectors=256)


class Stages(NamedTuple):
    """The models under the ranker, fitted to one graph."""

    retriever: Fitted
    linear: Fitted


@dataclass(frozen=True, kw_only=True)
class TwoStageRecipe(SoftmaxRecipe):
    """``lightgcn-softmax`` retrieves, and a ranker that also reads a linear model orders.

    The ranker always learns from a carve of the training graph, and ``val`` is only reported.

    Args:
        linear: ``"graph-filter"``, ``"ease"`` or ``"itemknn"``, whose settings validation then
            chooses; or such a recipe. By default, a graph filter of low order.
        num_candidates: How many items the ranker orders for a user, or ``k`` if that is more.
        recency: Whether the ranker also reads the order of each user's interactions.
    """

    name: ClassVar[str] = "two-stage"
    can_spread: ClassVar[bool] = False
    linear: str | Recipe = _QUICK_FILTER
    num_candidates: int = 200
    recency: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.linear, SolvedRecipe):
            check_choice("linear", getattr(self.linear, "name", self.linear), LINEAR)
        check_count("num_candidates", self.num_candidates)
        if not isinstance(self.recency, bool):
            raise ValueError(f"recency must be True or False, got {self.recency!r}")

    @classmethod
    def over(cls, stages: Stages, *, recency: bool) -> "TwoStageRecipe":
        settings = _retriever_settings(stages.retriever.recipe)
        return cls(**settings, linear=stages.linear.recipe, recency=recency)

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
        return {name: why for name, why in unused.items() if name not in ("val", "metric")}

    @property
    def retriever(self) -> SoftmaxRecipe:
        return SoftmaxRecipe(**_retriever_settings(self))

    @property
    def linear_recipe(self) -> Recipe:
        return LINEAR[self.linear]() if isinstance(self.linear, str) else self.linear

    def taught_by(self, scorer: Scorer) -> "Taught":
        assert isinstance(scorer, TwoStageScorer)
        assert isinstance(scorer.ranker, Ranker)
        return Taught(settings=self, network=scorer.ranker.network)

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        self.retriever.check_memory(graph, run)
        self.linear_recipe.check_memory(graph, run)

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        if run.validation is None:  # There is nothing to teach the ranker with.
            return self.assemble(graph, self.stages(graph, run), None)
        fitted = fit_recipe(self, graph, replace(run, validation=None), run.validation.metric)
        fitted.history[-1][run.validation.metric] = run.validation(fitted.scorer)
        return fitted

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        assert run.validation is not None
        validation = on_few_users(run.validation, TEACHING_USERS, run.seed)
        fitted, figures = self.teach(graph, self.stages(graph, run), validation, run.seed)
        fitted.history[-1][f"ranker's {validation.metric}"] = float(figures.mean())
        return fitted

    def teach(
        self, graph: HeteroData, stages: Stages, validation: Validation, seed: int
    ) -> tuple[Fitted, Tensor]:
        """A fit with a new ranker; and each user's figure, from a ranker that never saw them."""
        ranker = self._ranker(graph, stages, None)
        depth = max(self.num_candidates, cutoff_of(validation.metric))
        figures = train_ranker(ranker, validation, depth, seed)
        return self._fitted(ranker, stages), validation.as_served(figures, ranker)

    def assemble(self, graph: HeteroData, stages: Stages, network: Network | None) -> Fitted:
        """With no ``network``, the retriever's order stands."""
        return self._fitted(self._ranker(graph, stages, network), stages)

    def update(
        self, fitted: Fitted, before: HeteroData, after: HeteroData, run: Run, epochs: int | None
    ) -> Fitted:
        retriever = self.retriever.update(fitted, before, after, run, epochs)
        stages = Stages(retriever, self.linear_recipe.fit(after, run))
        return self.taught_by(fitted.scorer).assemble(after, stages)

    def stages(self, graph: HeteroData, run: Run) -> Stages:
        check_order(graph, self.recency)
        return Stages(self.retriever.fit(graph, run), self.linear_recipe.fit(graph, run))

    def _ranker(self, graph: HeteroData, stages: Stages, network: Network | None) -> Ranker:
        retriever, linear = stages.retriever.scorer, stages.linear.scorer
        assert isinstance(retriever, DotScorer)
        assert isinstance(linear, LinearScorer)
        if retriever.z_item.size(1) == self.embedding_dim:  # Its popularity is 0.
            retriever = with_popularity(retriever, graph, 0.0)
        retriever = DotScorer(retriever.z_user.float(), retriever.z_item.float())
        seen, ages = seen_matrix(graph), None
        if self.recency:
            ages = entry_ages(seen, graph[EDGE].edge_index.cpu().long()[:, chronology(graph)])
        people = People(seen, retriever.z_user, ages).to(retriever.device)
        if network is None:
            network = Network(num_features(self.recency), generator_for(0)).requires_grad_(False)
        network = copy.deepcopy(network).to(retriever.device)
        return Ranker(Features(retriever, linear, people), network, people)

    def _fitted(self, ranker: Ranker, stages: Stages) -> Fitted:
        settings = _retriever_settings(stages.retriever.recipe)
        recipe = replace(self, **settings, linear=stages.linear.recipe)
        scorer = TwoStageScorer(ranker.retriever, ranker, self.num_candidates)
        history = [dict(row) for row in stages.retriever.history]
        return Fitted(scorer, recipe, history, stages.retriever.model)


@dataclass(frozen=True, kw_only=True)
class Taught(Recipe):
    """``two-stage`` with a ranker that has learned, for a refit of the models under it."""

    name: ClassVar[str] = TwoStageRecipe.name
    settings: TwoStageRecipe
    network: Network

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        return self.assemble(graph, self.settings.stages(graph, run))

    def assemble(self, graph: HeteroData, stages: Stages) -> Fitted:
        return self.settings.assemble(graph, stages, self.network)


def check_order(graph: HeteroData, recency: bool) -> None:
    if recency and not is_ordered(graph):
        raise ValueError(
            "recency=True needs the order of the interactions; name their time column when you "
            "read them, or say ordered=True if the rows are in order"
        )


def _retriever_settings(recipe: Recipe) -> Settings:
    return {setting.name: getattr(recipe, setting.name) for setting in fields(SoftmaxRecipe)}
