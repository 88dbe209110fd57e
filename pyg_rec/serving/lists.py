"""From ids and options to a frame of lists, with the policy for whatever is unknown."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec.data.ids import IdMap
from pyg_rec.ops.topk import PADDING, Eligible
from pyg_rec.scoring.fallback import Served
from pyg_rec.serving.engine import Engine
from pyg_rec.serving.frames import RECOMMENDATIONS, SIMILAR_ITEMS, id_array, list_frame
from pyg_rec.serving.requests import NewPeople, Options, first, history_rows, look_up


class Lists:
    def __init__(self, engine: Engine, users: IdMap, items: IdMap) -> None:
        self._engine, self._users, self._items = engine, users, items
        self._item_ids = id_array(items.ids)

    def for_users(self, users: Any, options: Options) -> pd.DataFrame:
        engine, (labels, indices) = self._engine, look_up(self._users, users)
        cold = (indices < 0) | ~engine.has_items.numpy()[indices]
        _refuse(options, labels, cold, "the model has no interactions of the user")
        allowed, unknown = options.allowed(self._items)
        request = options.request(Eligible(engine.seen if options.exclude_seen else None, allowed))
        lists = engine.lists(engine.scorer, torch.from_numpy(indices[~cold]), request)
        return self._frame(RECOMMENDATIONS, labels, lists, cold, options, allowed, unknown)

    def for_histories(self, histories: NewPeople, options: Options) -> pd.DataFrame:
        engine = self._engine
        labels, rows, order, ignored = history_rows(histories, self._items, engine.is_weighted)
        pointers, columns, _ = rows.csr.numpy()
        trained_so_far = np.append(0, engine.has_users.numpy()[columns].cumsum())
        cold = np.diff(trained_so_far[pointers]) == 0
        _refuse(
            options, labels, cold, "the model has no interactions of any item in the history of"
        )
        allowed, unknown = options.allowed(self._items)
        warm = rows
        if cold.any():
            is_warm = torch.from_numpy(~cold)
            warm, order = rows.take_rows(is_warm.nonzero()[:, 0]), order[:, is_warm[order[0]]]
            order[0] = is_warm.cumsum(0)[order[0]] - 1
        request = options.request(Eligible(warm if options.exclude_seen else None, allowed), warm)
        lists = engine.lists(
            engine.for_histories(warm, order), torch.arange(warm.shape[0]), request
        )
        return self._frame(
            RECOMMENDATIONS, labels, lists, cold, options, allowed, unknown + ignored
        )

    def for_items(self, items: Any, options: Options) -> pd.DataFrame:
        labels, indices = look_up(self._items, items)
        cold = (indices < 0) | ~self._engine.has_users.numpy()[indices]
        _refuse(options, labels, cold, "the model has no interactions of the item")
        allowed, unknown = options.allowed(self._items)
        # An item that nobody has was never placed among the others.
        has_users = self._engine.has_users
        allowed = has_users if allowed is None else allowed & has_users
        lists = self._engine.similar(torch.from_numpy(indices[~cold]), options.k, allowed)
        return self._frame(SIMILAR_ITEMS, labels, lists, cold, options, allowed, unknown)

    def _frame(
        self,
        names: pd.Index,
        labels: Any,
        lists: Served,
        cold: np.ndarray,
        options: Options,
        allowed: Tensor | None,
        unknown_items: int,
    ) -> pd.DataFrame:
        """``lists`` has a row for each of ``labels`` that is not ``cold``."""
        if cold.any():
            scores, items = self._engine.popular(options.k, allowed)
            scores, items = scores.to(lists.scores).repeat(len(cold), 1), items.repeat(len(cold), 1)
            fallback = torch.ones_like(items, dtype=torch.bool)
            scores[~cold], items[~cold], fallback[~cold] = lists
            lists = Served(scores, items, fallback)
        if options.unknown == "skip":
            lists.items.masked_fill_(lists.fallback.cumsum(1) > 0, PADDING)
        frame = list_frame(names, labels, self._item_ids, lists)
        frame.attrs["unknown_items"] = unknown_items
        return frame


def _refuse(options: Options, labels: Any, cold: np.ndarray, message: str) -> None:
    if options.unknown == "error" and cold.any():
        raise KeyError(f"{message} {first(labels, cold)!r}")
