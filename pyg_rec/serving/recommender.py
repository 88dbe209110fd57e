"""What ``fit`` returns."""

from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.nn.model import Model
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import PADDING, Eligible, TopK
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.scoring.ranking import top_k

UnknownPolicy = Literal["popular", "skip", "error"]


class Recommender:
    """A fitted model that takes and gives the user's own ids. ``pyg_rec.fit`` makes one."""

    def __init__(
        self, fitted: Fitted, users: IdMap, items: IdMap, seen: SparseMatrix, graph: HeteroData
    ) -> None:
        # The whole state, and all that is saved. Everything else is derived on first use.
        self._fitted, self._users, self._items = fitted, users, items
        self._seen, self._graph = seen, graph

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

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        items: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        exclude_seen: bool = True,
        unknown: UnknownPolicy = "popular",
    ) -> pd.DataFrame:
        """Each user's best items, as the columns user, item, rank (from 1), score and fallback.

        Args:
            users: One id or many. By default, all.
            k: The most items for a user.
            items: Only these may be recommended.
            exclude: These may not be.
            exclude_seen: Nor may a user's own training items.
            unknown: What a user with no training interactions gets: ``"popular"`` items, marked
                as ``fallback``; no rows (``"skip"``); or an ``"error"``. Unknown ids in ``items``
                and ``exclude`` are counted in the frame's ``attrs["unknown_items"]``.
        """
        check_count("k", k)
        check_choice("unknown", unknown, ("popular", "skip", "error"))
        labels, indices = self._look_up_users(users)
        cold = (indices < 0) | ~self._has_history[indices]
        if unknown == "error" and cold.any():
            first = labels[cold.numpy()].tolist()[0]
            raise KeyError(f"the model has no interactions of the user {first!r}")
        allowed, unknown_items = self._allowed(items, exclude)

        eligible = Eligible(self._seen if exclude_seen else None, allowed)
        lists = top_k(self._fitted.scorer, indices[~cold], k, eligible)
        if cold.any():
            lists = self._with_fallback(lists, cold, allowed, shown=unknown == "popular")
        frame = self._frame(labels, lists, cold)
        frame.attrs["unknown_items"] = unknown_items
        return frame

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which ``pyg_rec.load`` opens with no training data."""
        from pyg_rec.serving.saving import save_recommender

        save_recommender(self, path)

    def export_embeddings(self, path: str | PathLike[str], **options: Any) -> None:
        """Write the embeddings and their ids as Parquet, for a vector database."""
        from pyg_rec.serving.export import export_embeddings

        export_embeddings(self, path, **options)

    @cached_property
    def _has_history(self) -> Tensor:
        return self._seen.row_lengths() > 0

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity(self._seen)

    def _look_up_users(self, users: Any) -> tuple[pd.Index, Tensor]:
        """The ids to print, which are the model's own where it knows all, and their indices."""
        if users is None:
            return self.user_ids, torch.arange(len(self._users))
        asked = as_ids(users)
        indices = self._users.indices(asked)
        if (indices >= 0).all():
            return self.user_ids.take(indices.numpy()), indices
        return asked if self.user_ids.dtype == np.int64 else asked.astype("str"), indices

    def _allowed(
        self, items: Iterable[Any] | None, exclude: Iterable[Any] | None
    ) -> tuple[Tensor | None, int]:
        if items is None and exclude is None:
            return None, 0
        allowed, unknown = torch.full((len(self._items),), items is None), 0
        for ids, verdict in ((items, True), (exclude, False)):
            if ids is not None:
                indices = self._items.indices(ids)
                allowed[indices[indices >= 0]] = verdict
                unknown += int((indices < 0).sum())
        return allowed, unknown

    def _with_fallback(
        self, lists: TopK, cold: Tensor, allowed: Tensor | None, shown: bool
    ) -> TopK:
        k = lists.items.size(1)
        anyone = torch.zeros(1, dtype=torch.int64)
        popular = top_k(self._popularity, anyone, k, Eligible(allowed=allowed))
        scores = popular.scores.to(lists.scores.dtype).repeat(len(cold), 1)
        items = (popular.items if shown else torch.full((1, k), PADDING)).repeat(len(cold), 1)
        scores[~cold], items[~cold] = lists
        return TopK(scores, items)

    def _frame(self, users: pd.Index, lists: TopK, fallback: Tensor) -> pd.DataFrame:
        rows, ranks = np.nonzero(lists.items.numpy() != PADDING)
        columns = {
            "user": users.take(rows),
            "item": self.item_ids.take(lists.items.numpy()[rows, ranks]),
            "rank": ranks + 1,
            "score": lists.scores.numpy()[rows, ranks],
            "fallback": fallback.numpy()[rows],
        }
        return pd.DataFrame(columns, copy=False)

    def __repr__(self) -> str:
        return (
            f"Recommender({self.recipe.name!r}, users={len(self._users)}, items={len(self._items)})"
        )
