"""The fitted model that ``fit`` and ``load`` return."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import DeviceName, checked_device, module_device
from pyg_rec._hints import HeteroData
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
from pyg_rec.serving.lists import Lists
from pyg_rec.serving.merging import merged_graph, read_new_rows, with_tables
from pyg_rec.serving.requests import (
    ColumnNames,
    ExcludeSeen,
    IndexKind,
    ItemFilter,
    Options,
    UnknownPolicy,
    indices_of,
)
from pyg_rec.serving.sessions import NewRows
from pyg_rec.serving.state import ModelState, read_model
from pyg_rec.storage.atomic import StrPath
from pyg_rec.training.loop import Run
from pyg_rec.training.optimizers import OptimizerChoice
from pyg_rec.training.settings import BatchLoss, Loss


class Recommender:
    """Recommend items with a fitted model, using your own user and item ids.

    ``pyg_rec.fit`` and ``pyg_rec.load`` return a ``Recommender``; do not construct one. It holds
    its own copy of the training graph. No method changes the model, and several threads may call it
    at once.

    Example:
        >>> import pandas as pd
        >>> import pyg_rec
        >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
        >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
        >>> model
        Recommender('ease', users=3, items=3)
        >>> model.recommend(3, k=1)["item"].tolist()
        ['jam']
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            "a Recommender comes from pyg_rec.fit(graph) or pyg_rec.load(path), and cannot be "
            "constructed directly"
        )

    @staticmethod
    def _of(fitted: Fitted, graph: HeteroData, seen: SparseMatrix | None = None) -> Recommender:
        """Wrap a fit. The caller must not change ``graph`` later. ``seen`` is its matrix."""
        return object.__new__(Recommender)._holding(fitted.scorer, ModelState(fitted, graph, seen))

    def _holding(self, scorer: BaseScorer, state: ModelState) -> Recommender:
        scorer.attach(state)
        self._scorer, self._state = scorer, state
        self._users, self._items, self._seen = state.users, state.items, state.seen
        return self

    @property
    def user_ids(self) -> pd.Index:
        """The ids of the model's users, in the order of their node indices."""
        return self._users.ids

    @property
    def item_ids(self) -> pd.Index:
        """The ids of the model's items, in the order of their node indices."""
        return self._items.ids

    @property
    def recipe(self) -> Recipe:
        """The recipe's ``name`` and settings, including those that validation chose.

        Pass it to ``pyg_rec.fit`` to fit the same recipe to other data.
        """
        return self._state.recipe

    @property
    def module(self) -> Model | None:
        """The trained ``pyg_rec.nn.Model``, or ``None`` if the recipe trains no module."""
        return self._state.module

    @property
    def num_parameters(self) -> int:
        """The number of parameters that were learned or solved for."""
        return self._fitted.num_parameters

    @property
    def history(self) -> pd.DataFrame:
        """The training history, with a row for each epoch or setting that was tried.

        After a refit, it describes the run that chose the settings.
        """
        return pd.DataFrame(self._state.history)

    @property
    def device(self) -> torch.device:
        """The device on which the model scores and ranks."""
        return self._scorer.device

    def to(self, device: DeviceName) -> Recommender:
        """Copy the model to another device.

        A model that cannot score on that device warns, and stays on its current one.

        Args:
            device: ``"cpu"``, ``"cuda"``, or one GPU such as ``"cuda:1"``.

        Returns:
            A new ``Recommender``. The original stays where it is.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.to("cpu").device
            device(type='cpu')
        """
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
        """Recommend the top ``k`` items for each user.

        Where the model has no evidence for a recommendation, the list is filled with the most
        popular eligible items, and those rows have ``fallback=True``. Filters apply before ranking,
        so a list is shorter than ``k`` only if fewer items are eligible.

        Args:
            users: One user id or several. The default is all of the model's users, and any new
                users in ``history``.
            k: The maximum number of items for each user.
            items: An allow-list: the ids of the only items that may be recommended, such as those
                in stock. To give each user their own candidates, pass a dict of lists, or a frame
                with the columns ``user`` and ``item``. A user with no candidates gets no rows.
            exclude: A block-list: the ids of items that must not be recommended. A dict or a frame
                gives each user their own block-list.
            exclude_seen: Whether to leave out the items that the user has interacted with.
                ``"auto"`` leaves them out unless the data was read with ``repeats=True``.
            unknown: How to treat a user with no training interactions. ``"popular"`` lists popular
                items as a fallback, ``"skip"`` returns no rows, and ``"error"`` raises. ``"skip"``
                also ends a known user's list before its first fallback.
            diversity: How strongly to prefer items that differ from those higher in the list, from
                0 to 1. It re-ranks by maximal marginal relevance, and does not change the scores.
            index: ``"exact"`` considers every item. ``"faiss"`` searches an approximate index,
                which the first such call builds. It needs the ``faiss`` extra, and a model that
                scores by a dot product.
            max_per: A cap on the items in a list that share a value or a tag, by catalogue column,
                such as ``{"brand": 2}``. The next best items replace those over the cap.
            columns: Catalogue columns to add to the result, such as ``["title"]``.
            history: The interactions since the fit, from oldest to newest, as a dict such as
                ``{"c17": ["sku4"]}``, a frame or a graph. They are added to a known user's past
                interactions for this call only. A frame is read as the model's own table was, so
                its ``min_rating`` applies to a column of ratings.

        Returns:
            A frame with the columns ``user``, ``item``, ``rank`` (from 1), ``score`` and
            ``fallback``. Unknown items in a filter or a history are ignored, and counted in the
            frame's ``attrs["unknown_items"]``.

        Raises:
            KeyError: If ``unknown="error"`` and the model has no interactions for a user.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.recommend([1, 3], k=1).round({"score": 2})
               user item  rank  score  fallback
            0     1  rye     1   0.25     False
            1     3  jam     1   0.33     False
            >>> model.recommend(3, exclude=["jam"])["item"].tolist()
            ['rye']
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
        """Recommend items for new users, from their histories alone.

        Nothing is trained, and the model's own record of a user with the same id is not used. To
        add recent interactions to a known user's past, use ``recommend(history=...)``.

        Args:
            histories: A dict from a name for each user to their item ids, or a frame or a graph of
                their interactions. Give each history from oldest to newest, since some models use
                the order. Unknown items are ignored, and counted in ``attrs["unknown_items"]``.
            k: The maximum number of items for each user.
            items: An allow-list of item ids, shared or per user, as in ``recommend``.
            exclude: A block-list of item ids, shared or per user, as in ``recommend``.
            exclude_seen: Whether to leave out the items in the user's history. ``"auto"`` leaves
                them out unless the data was read with ``repeats=True``.
            unknown: How to treat a history with no known item: ``"popular"``, ``"skip"`` or
                ``"error"``, as in ``recommend``.
            diversity: How strongly to prefer a varied list, from 0 to 1.
            index: ``"exact"``, or ``"faiss"`` for an approximate search.
            max_per: A cap by catalogue column, such as ``{"brand": 2}``.
            columns: Catalogue columns to add to the result.

        Returns:
            A frame with the columns ``user``, ``item``, ``rank``, ``score`` and ``fallback``.

        Raises:
            KeyError: If ``unknown="error"`` and a history has no known item.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.recommend_from_history({"guest": ["rye"]}, k=1)["item"].tolist()
            ['jam']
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
        """Find the ``k`` most similar items for each item.

        Args:
            items: One item id or several. The default is all of the model's items.
            k: The maximum number of similar items for each item.
            among: An allow-list: the ids of the only items that may be listed.
            exclude: A block-list: the ids of items that must not be listed.
            unknown: How to treat an item that the model does not know. ``"popular"`` lists popular
                items as a fallback, ``"skip"`` returns no rows, and ``"error"`` raises. ``"skip"``
                also ends a known item's list before its first fallback.
            columns: Catalogue columns to add to the result. They describe the similar item.

        Returns:
            A frame with the columns ``item``, ``similar``, ``rank``, ``score`` and ``fallback``.

        Raises:
            KeyError: If ``unknown="error"`` and the model does not know an item.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.similar_items("jam", k=2)["similar"].tolist()
            ['tea', 'rye']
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
        """Find the ``k`` users who are most likely to interact with each item.

        Most models' scores only order one user's items, and cannot be compared between users. For
        those models, the score here is the number of standard deviations by which the item lies
        above the user's mean score, plus the logarithm of the user's number of items. A model that
        sums evidence over a history, such as EASE, keeps its own score.

        Args:
            items: One item id or several. A cold-start item works if the model uses its features.
            k: The maximum number of users for each item.
            among: The ids of the only users who may be listed, such as those who agreed to email.
            exclude: The ids of users who must not be listed.
            exclude_seen: Whether to leave out the users who have interacted with the item.
                ``"auto"`` leaves them out unless the data was read with ``repeats=True``.
            unknown: How to treat an item that the model does not know. ``"error"`` raises, and
                ``"skip"`` returns no rows for it.
            columns: Columns of the table of users to add to the result.

        Returns:
            A frame with the columns ``item``, ``user``, ``rank`` and ``score``. Unknown users in a
            filter are ignored, and counted in the frame's ``attrs["unknown_users"]``.

        Raises:
            KeyError: If ``unknown="error"`` and the model does not know an item.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.audience("rye", k=2)["user"].tolist()
            [1, 3]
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
        """Score (user, item) pairs.

        Args:
            users: One user id, which is paired with every item, or an id for each pair.
            items: One item id, which is paired with every user, or an id for each pair.
            probability: Whether to return the sigmoid of the score. The model must have been
                trained with the ``"binary"`` or ``"ncf"`` loss.
            unknown: How to treat a pair with an unknown id. ``"nan"`` scores it as NaN, and
                ``"error"`` raises.

        Returns:
            A float32 array with one score for each pair.

        Raises:
            KeyError: If ``unknown="error"`` and the model does not know an id.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> scores = model.score(3, ["jam", "rye", "caviar"])
            >>> [round(score, 3) for score in scores.tolist()]
            [0.333, -0.125, nan]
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
        """Explain a score by the contribution of each item in the user's history.

        Args:
            user: One user id.
            item: The id of the item whose score to explain.
            columns: Catalogue columns to add to the result. They describe each row's item.

        Returns:
            A frame with the columns ``source``, ``item`` and ``contribution``. Rows with the source
            ``"history"`` come first, from the largest contribution down. Any other rows name a
            remainder, such as ``"average user"``. If the data was read with ``event`` or
            ``repeats``, a ``detail`` column has text such as "buy: 6 times, last 2 events ago".

            The contributions sum to ``attrs["score"]``. ``attrs["exact"]`` is true if they are
            terms of the model's own formula, and false if they are estimates. ``attrs["fallback"]``
            is true if the model has no evidence for the pair, so that the item could be recommended
            only for its popularity.

        Raises:
            KeyError: If the model does not know the user or the item.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.explain(1, "rye").round(3)
                source item  contribution
            0  history  jam         0.375
            1  history  tea        -0.125
        """
        return self._lists.explanation(user, item, columns)

    @training_mode()
    def update(
        self,
        new_rows: Any = None,
        *,
        items: Any = None,
        users: Any = None,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Recommender:
        """Add new interactions, users or items, without fitting from scratch.

        A model that is trained by gradient descent keeps its weights, and trains further on the old
        and new interactions together. Other models are solved again with the same settings. If only
        ``items`` or ``users`` is given, nothing is trained.

        Args:
            new_rows: Only the new interactions, which may have new users and items. A frame or the
                path of a file is read with the options of the model's own table, and one with no
                rows only gives a warning. For other options, pass a graph from
                ``read_interactions``.
            items: New or changed rows of the catalogue, as a frame or the path of a file. No item
                is ever removed, so keep discontinued ones out with ``recommend(items=...)``.
            users: New or changed rows of the table of users, as a frame or the path of a file.
            epochs: The number of further epochs, for a model that is trained by gradient descent.
                The default is about a seventh of its recipe's ``epochs``.
            seed: The seed for the batches and dropout.
            progress: Whether to show a summary of the rows and a progress bar on standard error.

        Returns:
            A ``Recommender`` on the same device, in which existing ids keep their indices. The
            original model is unchanged.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> today = pd.DataFrame({"user": [4, 4], "item": ["tea", "egg"]})
            >>> model.update(today)
            Recommender('ease', users=4, items=4)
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
        if new_rows is not None and not hasattr(new_rows, "edge_stores"):
            new_rows = read_new_rows(self._graph, new_rows, progress)
            if new_rows is None and items is None and users is None:
                return self
            epochs = None if new_rows is None else epochs
        # The tables come first, so that their ids count as known.
        graph = with_tables(self._graph, items, users)
        if new_rows is not None:
            graph = merged_graph(graph, IdMap.of(graph, USER), IdMap.of(graph, ITEM), new_rows)
        run = Run(seed=seed, device=self.device, progress=progress)
        fitted = self.recipe.update(self._fitted, self._graph, graph, run, epochs)
        fitted = replace(fitted, scorer=scorer_on(fitted.scorer, self.device))
        return self._of(fitted, graph)

    def then(self, ranker: Recommender, *, num_candidates: int = 100) -> Recommender:
        """Chain two models: this one retrieves candidates, and ``ranker`` orders them.

        Args:
            ranker: A model that was fitted to the same users and items, in the same order.
            num_candidates: The number of items to retrieve for each user. A call with a larger
                ``k`` retrieves ``k`` items.

        Returns:
            A ``Recommender`` with the ranker's scores and explanations, and the retriever's similar
            items. It cannot be saved: save each stage, and chain them after loading.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> data = pyg_rec.read_interactions(pd.DataFrame(log))
            >>> retriever = pyg_rec.fit(data, "popularity")
            >>> chained = retriever.then(pyg_rec.fit(data, "ease", l2=1.0), num_candidates=2)
            >>> chained.recommend(3, k=1)["item"].tolist()
            ['jam']
        """
        return _Pair(self, ranker, num_candidates)

    def save(self, path: str | PathLike[str]) -> None:
        """Save the model as one file, which ``pyg_rec.load`` opens without the training data.

        Args:
            path: The file to write. An existing file is replaced in one step, or not at all.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
            >>> model.save("shop.rec")
            >>> pyg_rec.load("shop.rec")
            Recommender('ease', users=3, items=3)
        """
        self._state.save(self._scorer, path)

    def export_embeddings(
        self, path: str | PathLike[str], *, of: Literal["items", "users"] = "items"
    ) -> None:
        """Write the embeddings and their ids to a Parquet file, for a vector database.

        It warns if the model's score is not the dot product of these embeddings, as with
        ``two-stage`` or ``neumf``.

        Args:
            path: The file to write. It has the columns ``item`` (or ``user``) and ``embedding``.
            of: Which embeddings to write: ``"items"`` or ``"users"``.

        Raises:
            ValueError: If the model has no embeddings, as with ``ease`` or ``popularity``.

        Example:
            >>> import pandas as pd
            >>> import pyg_rec
            >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
            >>> data = pyg_rec.read_interactions(pd.DataFrame(log))
            >>> model = pyg_rec.fit(data, "mf", embedding_dim=4, epochs=1, progress=False)
            >>> model.export_embeddings("items.parquet")
            >>> table = pd.read_parquet("items.parquet")
            >>> table["item"].tolist(), len(table["embedding"][0])
            (['tea', 'jam', 'rye'], 4)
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
        name = self.recipe.display_name
        return f"Recommender({name!r}, users={len(self._users)}, items={len(self._items)})"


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
        new_rows: Any = None,
        *,
        items: Any = None,
        users: Any = None,
        epochs: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Recommender:
        # If neither stage has epochs, both are given the argument, so that they refuse it.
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
        raise ValueError(
            "a model that then() returned cannot be saved as one file; save each stage, and chain "
            "them again after loading"
        )

    def export_embeddings(self, path: str | PathLike[str], **options: Any) -> NoReturn:
        raise ValueError(
            "each stage has its own embeddings; call export_embeddings on the retriever"
        )

    @property
    def _has_epochs(self) -> bool:
        return any(stage._has_epochs for stage in self._stages)

    @property
    def _collaborative(self) -> bool:
        # A retriever that uses features has good candidates for a user whom the ranker lacks.
        return all(stage._collaborative for stage in self._stages)

    def __repr__(self) -> str:
        retriever, ranker = self._stages
        return f"{retriever!r}.then({ranker!r}, num_candidates={self._num_candidates})"


def _check_ranker(retriever: Recommender, ranker: Recommender) -> None:
    if not isinstance(ranker, Recommender):
        raise TypeError(f"ranker must be what fit returned, got {type(ranker).__name__}")
    if hasattr(ranker, "_stages"):
        raise ValueError(
            "ranker is itself a chain of two models; write first.then(a).then(b) instead"
        )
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
    """Load a model that ``Recommender.save`` or ``pyg-rec fit --out`` wrote.

    Loading needs no training data, and never runs code from the file. The file holds none of your
    own code either, so the arguments from ``module`` on supply it again.

    Args:
        path: The model file. The model does not read it again after loading.
        device: The device to run on, whichever device the model was trained on.
        module: For a model with your own encoder or decoder, the factory that it was fitted with,
            or a ``Model`` with the same architecture. The module receives the file's weights and is
            moved to ``device``. A custom decoder needs this to serve, and a custom encoder only to
            ``update``.
        loss: The custom loss that the model was trained with. Like the arguments below, it is
            needed only for further training.
        sampler: The custom sampler that the model was trained with.
        extra_loss: The custom extra loss term that the model was trained with.
        objective: The custom objective that the model was trained with.
        optimizer: The class or function that created the custom optimizer.

    Returns:
        A ``Recommender`` that gives the same results as the one that was saved.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, is not a model, or needs a newer release.

    Example:
        >>> import pandas as pd
        >>> import pyg_rec
        >>> log = {"user": [1, 1, 2, 2, 3], "item": ["tea", "jam", "jam", "rye", "tea"]}
        >>> model = pyg_rec.fit(pyg_rec.read_interactions(pd.DataFrame(log)), "ease", l2=1.0)
        >>> model.save("shop.rec")
        >>> pyg_rec.load("shop.rec").recommend(3, k=1)["item"].tolist()
        ['jam']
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
