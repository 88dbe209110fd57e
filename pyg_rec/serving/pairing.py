"""What ``Recommender.then`` returns."""

from dataclasses import replace
from os import PathLike
from typing import Any, NoReturn

from torch_geometric.data import HeteroData

from pyg_rec._checks import check_count
from pyg_rec._devices import DeviceName
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.serving.engine import Engine
from pyg_rec.serving.lazy import derived
from pyg_rec.serving.recommender import Recommender
from pyg_rec.serving.two_stage import PairedEngine


class Paired(Recommender):
    """Two fitted models. Its recipe, module, history and seen items are the ranker's."""

    def __init__(self, retriever: Recommender, ranker: Recommender, num_candidates: int) -> None:
        check_count("num_candidates", num_candidates)
        _check_ranker(retriever, ranker)
        self._stages, self._num_candidates = (retriever, ranker), num_candidates
        scorer = TwoStageScorer(retriever._fitted.scorer, ranker._fitted.scorer, num_candidates)
        self._hold(replace(ranker._fitted, scorer=scorer), ranker._graph, ranker._seen)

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
        # If neither stage is trained, both get the epochs, and refuse them.
        trained = [stage for stage in self._stages if stage._has_epochs] or self._stages
        retriever, ranker = (
            stage.update(
                new_rows, epochs=epochs if stage in trained else None, seed=seed, progress=progress
            )
            for stage in self._stages
        )
        return Paired(retriever, ranker, self._num_candidates)

    def to(self, device: DeviceName) -> Recommender:
        retriever, ranker = self._stages
        return Paired(retriever.to(device), ranker.to(device), self._num_candidates)

    def save(self, path: str | PathLike[str]) -> NoReturn:
        raise ValueError("a file holds one model; save each stage, and pair them after loading")

    def export_embeddings(self, path: str | PathLike[str], **options: Any) -> NoReturn:
        raise ValueError("each stage has its own embeddings; export the retriever's")

    @property
    def _has_epochs(self) -> bool:
        return any(stage._has_epochs for stage in self._stages)

    @derived
    def _engine(self) -> Engine:
        retriever, ranker = (stage._engine for stage in self._stages)
        return PairedEngine(self._fitted, self._seen, self._graph, retriever, ranker)

    def __repr__(self) -> str:
        retriever, ranker = self._stages
        return f"{retriever!r}.then({ranker!r}, num_candidates={self._num_candidates})"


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
