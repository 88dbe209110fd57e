"""What ``fit`` returns."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import DeviceName, checked_device, module_device
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.nn.model import Model
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.modes import full_precision, training_mode
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.gradient import Custom
from pyg_rec.scoring.scorer import device_of, scorer_on, scorer_on_or_warn
from pyg_rec.serving.engine import Engine
from pyg_rec.serving.frames import explanation_frame
from pyg_rec.serving.lazy import derived
from pyg_rec.serving.lists import Lists
from pyg_rec.serving.merging import merged_graph
from pyg_rec.serving.pair_scores import pair_scores
from pyg_rec.serving.requests import (
    IndexKind,
    NewPeople,
    Options,
    UnknownPolicy,
    indices_of,
    one_index,
)
from pyg_rec.serving.two_stage import engine_for
from pyg_rec.training.loop import Run


class Recommender:
    """A fitted model that takes and gives the user's own ids. ``fit`` and ``load`` return one.

    It has its own copy of the training graph. No method changes it, and several threads may ask it
    for results at once.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Recommender comes from pyg_rec.fit(graph) or pyg_rec.load(path)")

    @staticmethod
    def _of(fitted: Fitted, graph: HeteroData, seen: SparseMatrix | None = None) -> "Recommender":
        """Nobody may write to ``graph`` afterwards. ``seen`` is its matrix, if that is built."""
        model = object.__new__(Recommender)
        model._hold(fitted, graph, seen_matrix(graph) if seen is None else seen)
        return model

    def _hold(self, fitted: Fitted, graph: HeteroData, seen: SparseMatrix) -> None:
        # These two are all that is saved. Everything else is derived from them.
        self._fitted, self._graph = fitted, copy.copy(graph)
        self._users, self._items = IdMap.of(graph, USER), IdMap.of(graph, ITEM)
        self._seen = seen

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
        return self._fitted.recipe

    @property
    def module(self) -> Model | None:
        """The trained ``Model``, if the recipe has one."""
        return self._fitted.model

    @property
    def num_parameters(self) -> int:
        """How many numbers were learned or solved for."""
        return self._fitted.num_parameters

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch or setting tried. After a refit, those of the run that chose."""
        return pd.DataFrame(self._fitted.history)

    @property
    def device(self) -> torch.device:
        """Where it scores and ranks."""
        return device_of(self._fitted.scorer)

    def to(self, device: DeviceName) -> "Recommender":
        """The same model on ``"cpu"``, ``"cuda"``, or one GPU such as ``"cuda:1"``."""
        device, fitted = checked_device(device), self._fitted
        if fitted.model is not None and module_device(fitted.model, device) != device:
            model, recipe = copy.deepcopy(fitted.model).to(device), fitted.recipe
            if isinstance(recipe, Custom):
                recipe = replace(recipe, model=model)
            fitted = replace(fitted, model=model, recipe=recipe)
        fitted = replace(fitted, scorer=scorer_on_or_warn(fitted.scorer, device))
        return self._of(fitted, self._graph, self._seen)

    @full_precision()
    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        items: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        exclude_seen: bool = True,
        unknown: UnknownPolicy = "popular",
        diversity: float = 0.0,
        index: IndexKind = "exact",
    ) -> pd.DataFrame:
        """Each user's best items, as the columns user, item, rank (from 1), score and fallback.

        Where the model has no evidence, the list has the most popular eligible items, marked as
        ``fallback``.

        Args:
            users: One id or many. By default, all.
            k: The most items for a user.
            items: The ids of the only items that may be recommended, such as those in stock.
            exclude: The ids of items that may not be, to anyone.
            exclude_seen: Leave out the items that the user has interacted with.
            unknown: What a user with no training interactions gets: ``"popular"`` items, marked
                as ``fallback``; no rows (``"skip"``); or an ``"error"``. ``"skip"`` also ends a
                known user's list before its first fallback. Unknown ids in ``items`` and
                ``exclude`` are counted in the frame's ``attrs["unknown_items"]``.
            diversity: From 0 to 1, how much maximal marginal relevance prefers items that are
                unlike those above them in the list. Scores stay the model's own.
            index: ``"faiss"`` searches an approximate index, which the first such call builds.
        """
        options = Options(k, items, exclude, exclude_seen, unknown, diversity, index)
        return self._lists.for_users(users, options)

    @full_precision()
    def recommend_from_history(
        self,
        histories: NewPeople,
        k: int = 10,
        *,
        items: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        exclude_seen: bool = True,
        unknown: UnknownPolicy = "popular",
        diversity: float = 0.0,
        index: IndexKind = "exact",
    ) -> pd.DataFrame:
        """As :meth:`recommend`, for people who are known only by their items. Nothing is trained.

        ``histories`` maps any name for each person to their item ids, or is a graph of their
        interactions. Unknown items are ignored and counted. ``unknown`` applies to a person who is
        left with none. A model that reads order takes each history as running from old to new.
        """
        options = Options(k, items, exclude, exclude_seen, unknown, diversity, index)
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
    ) -> pd.DataFrame:
        """Each item's nearest others, as the columns item, similar, rank, score and fallback.

        ``among`` is the allow-list. The other arguments are as for :meth:`recommend`.
        """
        return self._lists.for_items(items, Options(k, among, exclude, unknown=unknown))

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
        scores = pair_scores(
            self._fitted.scorer,
            indices_of(self._users, users, USER, required=unknown == "error"),
            indices_of(self._items, items, ITEM, required=unknown == "error"),
        )
        return expit(scores) if probability else scores

    @full_precision()
    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Which of a user's own items led to ``item``: the columns source, item and contribution.

        Rows whose source is ``"history"`` come first, largest first. The others name a remainder,
        and all sum to ``attrs["score"]``. ``attrs["exact"]`` says whether the contributions are
        terms of the model's own formula, or a regression's estimate. ``attrs["fallback"]`` is true
        if the model has no evidence for the pair, so that a list has it only for its popularity.
        """
        pair = one_index(self._users, user, USER), one_index(self._items, item, ITEM)
        frame = explanation_frame(self._engine.explain(*pair), self._items.ids)
        frame.attrs["fallback"] = self._engine.lacks_evidence(*pair, frame.attrs["score"])
        return frame

    @training_mode()
    def update(
        self,
        new_rows: HeteroData,
        *,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> "Recommender":
        """A new model, on the same device, that also knows ``new_rows``. Old ids keep their rows.

        Args:
            new_rows: A graph of the new interactions only. It may have new users and items.
            epochs: How long a model that is trained by gradient goes on, over old and new rows
                together. By default, about a seventh of its recipe's ``epochs``.
            seed: Fixes the batches and dropout.
            progress: Whether to show a progress bar on standard error.
        """
        check_count("seed", seed, minimum=0)
        if epochs is not None:
            check_count("epochs", epochs)
        graph = merged_graph(self._graph, self._users, self._items, new_rows)
        run = Run(seed=seed, device=self.device, progress=progress)
        fitted = self.recipe.update(self._fitted, self._graph, graph, run, epochs)
        fitted = replace(fitted, scorer=scorer_on(fitted.scorer, self.device))
        return self._of(fitted, graph)

    def then(self, ranker: "Recommender", *, num_candidates: int = 100) -> "Recommender":
        """Two stages: this model retrieves ``num_candidates`` items, and ``ranker`` orders them.

        Both must have been fitted to the same ids. The scores are the ranker's.
        """
        from pyg_rec.serving.pairing import Paired

        return Paired(self, ranker, num_candidates)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which ``pyg_rec.load`` opens with no training data."""
        from pyg_rec.serving.saving import save_recommender

        save_recommender(self, path)

    def export_embeddings(
        self, path: str | PathLike[str], *, of: Literal["items", "users"] = "items"
    ) -> None:
        """Write the embeddings and their ids as Parquet, for a vector database.

        It warns if their dot product is not this model's score, as after ``two-stage``.
        """
        from pyg_rec.serving.export import export_embeddings

        export_embeddings(self, path, of=of)

    @property
    def _has_epochs(self) -> bool:
        return hasattr(self.recipe, "epochs")

    @derived
    def _engine(self) -> Engine:
        return engine_for(self._fitted, self._seen, self._graph)

    @derived
    def _lists(self) -> Lists:
        return Lists(self._engine, self._users, self._items)

    def __repr__(self) -> str:
        return (
            f"Recommender({self.recipe.name!r}, users={len(self._users)}, items={len(self._items)})"
        )
