"""What ``Recommender.then`` returns."""

from dataclasses import replace
from os import PathLike
from typing import Any, NoReturn

from torch_geometric.data import HeteroData

from pyg_rec._checks import check_count
from pyg_rec._devices import DeviceName
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.serving.engine import Engine, TwoStageEngine
from pyg_rec.serving.lazy import derived
from pyg_rec.serving.recommender import Recommender


class Paired(Recommender):
    """Two fitted models. Its recipe, module, history and seen items are the ranker's."""

    def __init__(self, retriever: Recommender, ranker: Recommender, candidates: int) -> None:
        check_count("candidates", candidates)
        _check_ranker(retriever, ranker)
        self._stages, self._candidates = (retriever, ranker), candidates
        scorer = TwoStageScorer(retriever._fitted.scorer, ranker._fitted.scorer, candidates)
        fitted = replace(ranker._fitted, scorer=scorer)
        super().__init__(fitted, ranker._users, ranker._items, ranker._seen, ranker._graph)

    @property
    def num_parameters(self) -> int:
        return sum(stage.num_parameters for stage in self._stages)

    def update(
        self,
        new_rows: HeteroData,
        *,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Recommender:
        retriever, ranker = (
            stage.update(
                new_rows,
                epochs=epochs if isinstance(stage.recipe, GradientRecipe) else None,
                seed=seed,
                progress=progress,
            )
            for stage in self._stages
        )
        return retriever.then(ranker, self._candidates)

    def to(self, device: DeviceName) -> Recommender:
        return self._stages[0].to(device).then(self._stages[1].to(device), self._candidates)

    def save(self, path: str | PathLike[str]) -> NoReturn:
        raise ValueError("a file holds one model; save each stage, and pair them after loading")

    def export_embeddings(self, path: str | PathLike[str], **options: Any) -> NoReturn:
        raise ValueError("each stage has its own embeddings; export the retriever's")

    @derived
    def _engine(self) -> Engine:
        stages = self._stages[0]._engine, self._stages[1]._engine
        return TwoStageEngine(self._fitted, self._seen, self._graph, stages)

    def __repr__(self) -> str:
        return f"{self._stages[0]!r}.then({self._stages[1]!r}, candidates={self._candidates})"


def _check_ranker(retriever: Recommender, ranker: Recommender) -> None:
    if not isinstance(ranker, Recommender):
        raise TypeError(f"ranker must be what fit returned, got {type(ranker).__name__}")
    if isinstance(ranker, Paired):
        raise ValueError("ranker has two stages itself; chain them as first.then(a).then(b)")
    for kind, own, other in (
        ("users", retriever._users, ranker._users),
        ("items", retriever._items, ranker._items),
    ):
        if own != other:
            raise ValueError(
                f"the ranker's {len(other)} {kind} are not the retriever's {len(own)}, in the same "
                "order; fit both to the same graph, or to splits of it"
            )
