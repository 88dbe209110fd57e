"""What ``fit`` returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import DeviceName, checked_device, module_device
from pyg_rec._wording import argument
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.data.ids import IdMap
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.modes import full_precision, training_mode
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.custom import is_factory
from pyg_rec.sampling.base import Sampler
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.pair import PairScorer
from pyg_rec.scoring.ranking import pair_scores
from pyg_rec.scoring.scorer import scorer_on, scorer_on_or_warn
from pyg_rec.serving.export import export_embeddings
from pyg_rec.serving.frames import describe_rows, explanation_frame
from pyg_rec.serving.lists import Lists
from pyg_rec.serving.merging import merged_graph, with_tables
from pyg_rec.serving.requests import (
    ColumnNames,
    ExcludeSeen,
    IndexKind,
    ItemFilter,
    Options,
    UnknownPolicy,
    indices_of,
    one_index,
)
from pyg_rec.serving.sessions import NewRows
from pyg_rec.serving.state import ModelState, read_model
from pyg_rec.storage.atomic import StrPath
from pyg_rec.training.loop import Run
from pyg_rec.training.optimizers import OptimizerChoice
from pyg_rec.training.settings import BatchLoss, Loss

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class Recommender:
    """A fitted model that takes and gives the user's own ids. ``fit`` and ``load`` return one.

    It has its own copy of the training graph. No method changes it, and several threads may ask it
    for results at once.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Recommender comes from pyg_rec.fit(graph) or pyg_rec.load(path)")

    @staticmethod
    def _of(fitted: Fitted, graph: HeteroData, seen: SparseMatrix | None = None) -> Recommender:
        """Nobody may write to ``graph`` afterwards. ``seen`` is its matrix, if that is built."""
        return object.__new__(Recommender)._holding(fitted.scorer, ModelState(fitted, graph, seen))

    def _holding(self, scorer: BaseScorer, state: ModelState) -> Recommender:
        scorer.attach(state)
        self._scorer, self._state = scorer, state
        self._users, self._items, self._seen = state.users, state.items, state.seen
        return self

    @property
    def user_ids(self) -> pd.Index:
        """The users' ids, by node index."""
        return self._users.ids

    @property
    def item_ids(self) -> pd.Index:
        """The items' ids, by node index."""
        return self._items.ids

    @property
    def recipe(self) -> Recipe:
        """Its ``name`` and settings, those chosen on validation included. ``fit`` takes it."""
        return self._state.recipe

    @property
    def module(self) -> Model | None:
        """The trained ``Model``, if the recipe has one."""
        return self._state.module

    @property
    def num_parameters(self) -> int:
        """How many numbers were learned or solved for."""
        return self._fitted.num_parameters

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch or setting tried. After a refit, those of the run that chose."""
        return pd.DataFrame(self._state.history)

    @property
    def device(self) -> torch.device:
        """Where it scores and ranks."""
        return self._scorer.device

    def to(self, device: DeviceName) -> Recommender:
        """The same model on ``"cpu"``, ``"cuda"``, or one GPU such as ``"cuda:1"``."""
        device, fitted = checked_device(device), self._fitted
        if fitted.model is not None and module_device(fitted.model, device) != device:
            model = copy.deepcopy(fitted.model).to(device)
            fitted = replace(fitted, model=model, recipe=fitted.recipe.with_model(model))
        fitted = replace(fitted, scorer=scorer_on_or_warn(fitted.scorer, device))
        return self._of(fitted, self._graph, self._seen)

    @full_precision()
    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        items: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        exclude_seen: ExcludeSeen = "auto",
        unknown: UnknownPolicy = "popular",
        diversity: float = 0.0,
        index: IndexKind = "exact",
        max_per: Mapping[str, int] | None = None,
        columns: ColumnNames | None = None,
        history: NewRows | None = None,
    ) -> pd.DataFrame:
        """List each user's best items, as the columns user, item, rank (from 1), score, fallback.

        Where the model has no evidence, the list has the most popular eligible items, marked as
        ``fallback``.

        Args:
            users: One id or many. By default, all of the model's, and any others in ``history``.
            k: The most items for a user.
            items: The ids of the only items that may be recommended, such as those in stock. A
                frame with the columns user and item, or a dict, gives each user their own
                candidates, and a user who has none gets no rows.
            exclude: The ids of items that may not be recommended; or each user's own, likewise.
            exclude_seen: Leave out the items that the user has interacted with. By default they are
                left out unless the data was read with ``repeats=True``.
            unknown: What a user with no training interactions gets: ``"popular"`` items, marked
                as ``fallback``; no rows (``"skip"``); or an ``"error"``. ``"skip"`` also ends a
                known user's list before its first fallback. Unknown ids in ``items`` and
                ``exclude`` are counted in the frame's ``attrs["unknown_items"]``.
            diversity: From 0 to 1, how much maximal marginal relevance prefers items that are
                unlike those above them in the list. Scores stay the model's own.
            index: ``"faiss"`` searches an approximate index, which the first such call builds.
            max_per: The most items in a list that may share a value or a tag in each of these
                columns of the catalogue, as in ``{"brand": 2}``. The next best take their places.
            columns: Columns of the catalogue to add to the frame, such as ``["title"]``.
            history: What users did since the fit, from old to new: a dict such as
                ``{"c17": ["sku4"]}``, a frame or a graph. It is added to a known user's past.

        Example:
            >>> model.recommend(["c17"], 5, exclude={"c17": ["sku9"]}, max_per={"brand": 2})
        """
        options = Options(
            k, items, exclude, exclude_seen, unknown, diversity, index, max_per, columns
        )
        return self._lists.for_users(users, options, history)

    @full_precision()
    def recommend_from_history(
        self,
        histories: NewRows,
        k: int = 10,
        *,
        items: ItemFilter | None = None,
        exclude: ItemFilter | None = None,
        exclude_seen: ExcludeSeen = "auto",
        unknown: UnknownPolicy = "popular",
        diversity: float = 0.0,
        index: IndexKind = "exact",
        max_per: Mapping[str, int] | None = None,
        columns: ColumnNames | None = None,
    ) -> pd.DataFrame:
        """As :meth:`recommend`, for users who are known only by their items. Nothing is trained.

        ``histories`` maps any name for each user to their item ids, or is a frame or a graph of
        their interactions. Unknown items are ignored and counted. ``unknown`` applies to a user who
        is left with none. A model that reads order takes each history as running from old to new.
        """
        options = Options(
            k, items, exclude, exclude_seen, unknown, diversity, index, max_per, columns
        )
        return self._lists.for_histories(histories, options)

    @full_precision()
    def similar_items(
        self,
        items: Any = None,
        k: int = 10,
        *,
        among: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        unknown: UnknownPolicy = "popular",
        columns: ColumnNames | None = None,
    ) -> pd.DataFrame:
        """Each item's nearest others, as the columns item, similar, rank, score and fallback.

        ``among`` is the allow-list, and ``columns`` describe the similar item. The other arguments
        are as for :meth:`recommend`, but no filter is per user.
        """
        options = Options(k, among, exclude, unknown=unknown, columns=columns)
        return self._lists.for_items(items, options)

    @full_precision()
    def audience(
        self,
        items: Any,
        k: int = 100,
        *,
        among: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        exclude_seen: ExcludeSeen = "auto",
        unknown: Literal["error", "skip"] = "error",
        columns: ColumnNames | None = None,
    ) -> pd.DataFrame:
        """List the users most likely to take each item, as the columns item, user, rank and score.

        Most models' own scores only order one user's items. The score here is then how many
        standard deviations the item lies above the user's mean, plus the logarithm of the user's
        number of items. A model that sums evidence, such as EASE, keeps its own score.

        Args:
            items: One id or many. A new item will do, if the model knows it by its features.
            k: The most users for an item.
            among: The ids of the only users who may be listed, such as those who agreed to mail.
            exclude: The ids of users who may not be.
            exclude_seen: Leave out the users who have had the item. By default they are left out
                unless the data was read with ``repeats=True``.
            unknown: An item that the model knows nothing of is an ``"error"``, or gets no rows.
            columns: Columns of the table of users to add to the frame.

        Example:
            >>> model.audience(["sku4"], k=100)
        """
        check_choice("unknown", unknown, ("error", "skip"))
        options = Options(k, among, exclude, exclude_seen, unknown, columns=columns)
        return self._lists.audiences(items, options)

    @full_precision()
    def score(
        self,
        users: Any,
        items: Any,
        *,
        probability: bool = False,
        unknown: Literal["nan", "error"] = "nan",
    ) -> np.ndarray:
        """The score of each (user, item) pair. Either side may be a single id.

        Args:
            users: One id or many.
            items: One id, or as many as ``users``.
            probability: Return the sigmoid, for a model that was trained with a binary loss.
            unknown: A pair with an id that the model does not know is ``"nan"`` or an ``"error"``.
        """
        check_choice("unknown", unknown, ("nan", "error"))
        if probability and not self.recipe.gives_logits:
            raise ValueError(
                f"probability=True needs a model trained with the loss 'binary' or 'ncf'; the "
                f"scores of this {self.recipe.name} model only order a user's items"
            )
        pairs = [
            indices_of(known, ids, side, required=unknown == "error")
            for known, ids, side in ((self._users, users, USER), (self._items, items, ITEM))
        ]
        if len(pairs[0]) != len(pairs[1]) and 1 not in map(len, pairs):
            raise ValueError(
                f"users and items must pair up, but there are {len(pairs[0])} users and "
                f"{len(pairs[1])} items; give as many of each, or a single id on one side"
            )
        scores = pair_scores(self._scorer, *torch.broadcast_tensors(*pairs)).numpy()
        return expit(scores) if probability else scores

    @full_precision()
    def explain(self, user: Any, item: Any, *, columns: ColumnNames | None = None) -> pd.DataFrame:
        """Which of a user's own items led to ``item``: the columns source, item and contribution.

        Rows whose source is ``"history"`` come first, largest first. The others name a remainder,
        and all sum to ``attrs["score"]``. ``attrs["exact"]`` says whether the contributions are
        terms of the model's own formula, or a regression's estimate. ``attrs["fallback"]`` is true
        if the model has no evidence for the pair, so that a list has it only for its popularity.
        A model of a log adds the column detail, such as "buy: 6 times, last 2 baskets ago".
        ``columns`` adds those of the catalogue, for each row's item.
        """
        catalogue = self._lists.columns[ITEM]
        shown = catalogue.chosen(columns)
        pair = one_index(self._users, user, USER), one_index(self._items, item, ITEM)
        explanation, details = self._scorer.explain(*pair), None
        if self._state.task.kinds:
            details = describe_rows(self._state.log.take(torch.tensor(pair[:1])), self._state.task)
        frame = explanation_frame(explanation, self._items.ids, details)
        if shown:
            indices = self._items.indices(frame["item"].dropna()).numpy()
            gaps = 0, len(frame) - len(indices)  # The remainders come last.
            catalogue.add_to(frame, shown, np.pad(indices, gaps, constant_values=-1))
        frame.attrs["fallback"] = self._lists.lacks_evidence(*pair, frame.attrs["score"])
        return frame

    @training_mode()
    def update(
        self,
        new_rows: HeteroData | None = None,
        *,
        items: Any = None,
        users: Any = None,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Recommender:
        """Return a new model, on the same device, that also knows these rows.

        Old ids keep their indices. With only tables, nothing is trained.

        Args:
            new_rows: A graph of the new interactions only. It may have new users and items.
            items: New or changed rows of the catalogue, as a frame or the path of a file.
            users: Likewise for the table of users.
            epochs: How long a model that is trained by gradient goes on, over old and new rows
                together. By default, about a seventh of its recipe's ``epochs``.
            seed: Fixes the batches and dropout.
            progress: Whether to show a progress bar on standard error.
        """
        check_count("seed", seed, minimum=0)
        if epochs is not None:
            check_count("epochs", epochs)
        if new_rows is None and items is None and users is None:
            raise ValueError("there is nothing to add; give new_rows, items or users")
        if new_rows is None and epochs is not None:
            raise ValueError(
                f"{argument('epochs', epochs)} does not apply: with no new interactions, nothing "
                "is trained"
            )
        graph = with_tables(self._graph, items, users)  # First, so that its ids count as known.
        if new_rows is not None:
            graph = merged_graph(graph, IdMap.of(graph, USER), IdMap.of(graph, ITEM), new_rows)
        run = Run(seed=seed, device=self.device, progress=progress)
        fitted = self.recipe.update(self._fitted, self._graph, graph, run, epochs)
        fitted = replace(fitted, scorer=scorer_on(fitted.scorer, self.device))
        return self._of(fitted, graph)

    def then(self, ranker: Recommender, *, num_candidates: int = 100) -> Recommender:
        """Two stages: this model retrieves ``num_candidates`` items, and ``ranker`` orders them.

        Both must have been fitted to the same ids. The scores are the ranker's.
        """
        return _Pair(self, ranker, num_candidates)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which ``pyg_rec.load`` opens with no training data."""
        self._state.save(self._scorer, path)

    def export_embeddings(
        self, path: str | PathLike[str], *, of: Literal["items", "users"] = "items"
    ) -> None:
        """Write the embeddings and their ids as Parquet, for a vector database.

        It warns if their dot product is not this model's score, as after ``two-stage``.
        """
        check_choice("of", of, ("items", "users"))
        side, ids = (USER, self.user_ids) if of == "users" else (ITEM, self.item_ids)
        export_embeddings(self._scorer.embeddings(), self.recipe.name, side, ids, path)

    @property
    def _has_epochs(self) -> bool:
        return hasattr(self.recipe, "epochs")

    @property
    def _fitted(self) -> Fitted:
        return Fitted(self._scorer, self.recipe, self._state.history, self.module)

    @property
    def _graph(self) -> HeteroData:
        return self._state.graph

    @property
    def _collaborative(self) -> bool:
        return self._state.collaborative

    @derived
    def _lists(self) -> Lists:
        return Lists(self._scorer, self._state, self._collaborative)

    def __repr__(self) -> str:
        return (
            f"Recommender({self.recipe.name!r}, users={len(self._users)}, items={len(self._items)})"
        )


class _Pair(Recommender):
    """What ``then`` returns. Its recipe, module, history and seen items are the ranker's."""

    def __init__(self, retriever: Recommender, ranker: Recommender, num_candidates: int) -> None:
        check_count("num_candidates", num_candidates)
        _check_ranker(retriever, ranker)
        self._stages, self._num_candidates = (retriever, ranker), num_candidates
        first = retriever._scorer, retriever._lists.fallback
        self._holding(PairScorer(*first, ranker._scorer, num_candidates), ranker._state)

    @property
    def num_parameters(self) -> int:
        return sum(stage.num_parameters for stage in self._stages)

    def update(
        self,
        new_rows: HeteroData | None = None,
        *,
        items: Any = None,
        users: Any = None,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Recommender:
        # If neither stage is trained, both get the epochs, and refuse them.
        trained = [stage for stage in self._stages if stage._has_epochs] or self._stages
        shared = {"items": items, "users": users, "seed": seed, "progress": progress}
        retriever, ranker = (
            stage.update(new_rows, epochs=epochs if stage in trained else None, **shared)
            for stage in self._stages
        )
        return _Pair(retriever, ranker, self._num_candidates)

    def to(self, device: DeviceName) -> Recommender:
        retriever, ranker = self._stages
        return _Pair(retriever.to(device), ranker.to(device), self._num_candidates)

    def save(self, path: str | PathLike[str]) -> NoReturn:
        raise ValueError("a file holds one model; save each stage, and pair them after loading")

    def export_embeddings(self, path: str | PathLike[str], **options: Any) -> NoReturn:
        raise ValueError("each stage has its own embeddings; export the retriever's")

    @property
    def _has_epochs(self) -> bool:
        return any(stage._has_epochs for stage in self._stages)

    @property
    def _collaborative(self) -> bool:
        # A retriever that reads features has chosen well for a user whom the ranker cannot place.
        return all(stage._collaborative for stage in self._stages)

    def __repr__(self) -> str:
        retriever, ranker = self._stages
        return f"{retriever!r}.then({ranker!r}, num_candidates={self._num_candidates})"


def _check_ranker(retriever: Recommender, ranker: Recommender) -> None:
    if not isinstance(ranker, Recommender):
        raise TypeError(f"ranker must be what fit returned, got {type(ranker).__name__}")
    if hasattr(ranker, "_stages"):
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


def load(
    path: StrPath,
    *,
    device: DeviceName = "cpu",
    module: Model | Callable[..., Model] | None = None,
    loss: str | Loss | None = None,
    sampler: Sampler | None = None,
    extra_loss: BatchLoss | None = None,
    objective: BatchLoss | None = None,
    optimizer: OptimizerChoice | None = None,
) -> Recommender:
    """Open a model that ``save`` wrote. It needs no training data, and runs no code from the file.

    Args:
        path: The file. The model does not need it afterwards.
        device: Where it is to run, wherever it was trained.
        module: For a model with an encoder or a decoder of your own, the factory that it was fitted
            with, or a ``Model`` that is built as the saved one was. That is given the file's
            weights, and moved to ``device``.
        loss: Your own loss, if the model was trained with one. Only further training needs it.
        sampler: Your own sampler, likewise.
        extra_loss: Your own extra term, likewise.
        objective: Your own objective, likewise.
        optimizer: The class or function that made your optimizer, likewise.
    """
    module = unwrap_compiled(module)
    if not (module is None or isinstance(module, Model) or is_factory(module)):
        raise TypeError(
            "module must be a pyg_rec.nn.Model(encoder, decoder), or a function that builds one; "
            f"got {type(module).__name__}"
        )
    functions: dict[str, Any] = {"loss": loss, "sampler": sampler, "extra_loss": extra_loss}
    functions |= {"objective": objective, "optimizer": optimizer}
    supplied = {name: function for name, function in functions.items() if function is not None}
    device = checked_device(device)
    scorer, state = read_model(path, device, module, supplied)
    with torch.inference_mode(False):
        return object.__new__(Recommender)._holding(scorer_on(scorer, device), state)
