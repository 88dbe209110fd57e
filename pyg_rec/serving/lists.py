"""Turn ids and options into frames of lists, and apply the policy for unknown ids."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec._wording import argument
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.data.ids import IdMap, as_ids, extend_ids
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import PADDING, Eligible
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.fallback import Fallback, Served
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.rules import Part, Rules, gathered
from pyg_rec.serving.columns import Columns
from pyg_rec.serving.frames import (
    AUDIENCES,
    RECOMMENDATIONS,
    SIMILAR_ITEMS,
    describe_rows,
    explanation_frame,
    id_array,
    list_frame,
)
from pyg_rec.serving.requests import ColumnNames, Options, filters_of, first, look_up, one_index
from pyg_rec.serving.sessions import HistoryRows, NewRows, history_rows, with_past
from pyg_rec.serving.state import ModelState


class Lists:
    def __init__(self, scorer: BaseScorer, state: ModelState, collaborative: bool) -> None:
        self._scorer, self._state = scorer, state
        self._item_ids = id_array(state.items.ids)
        self._has_items = scorer.known_users().numpy()
        self.fallback = Fallback(state.seen, collaborative)
        self.columns = {side: Columns(state.attributes.get(side), side) for side in (USER, ITEM)}

    def for_users(self, users: Any, options: Options, history: "NewRows | None") -> pd.DataFrame:
        state, shown = self._state, self.columns[ITEM].chosen(options.columns)
        sessions = None if history is None else history_rows(history, state, "history")
        if users is None and sessions is not None:
            users = extend_ids(state.users, sessions.ids[self._has_evidence(sessions)]).ids
        labels, indices = look_up(state.users, users)
        is_known = (indices >= 0) & self._has_items[indices]
        as_fitted, cold = is_known, ~is_known
        if sessions is not None:
            positions = _positions(labels, sessions)
            slots = self._usable(positions, is_known, sessions)
            as_fitted, cold = as_fitted & (slots < 0), cold & (slots < 0)
        _refuse(options, labels, cold, "the model has no interactions of the user")
        rules, unknown = self._rules(options, labels)
        hides_seen, rows = options.hides_seen(state.task), _where(as_fitted)
        known, seen = torch.from_numpy(indices[as_fitted]), state.seen if hides_seen else None
        parts = [(rows, rules.take(rows).lists(self._scorer, self.fallback, known, seen))]
        cold_seen = None
        if sessions is not None:
            parts += self._after_sessions(sessions, slots, indices, is_known, rules, hides_seen)
            unknown += sessions.num_unknown
            cold_seen = _rows_at(sessions.rows, positions[cold]) if hides_seen else None
        lists = self._with_popular(parts, cold, rules, cold_seen)
        return self._frame(RECOMMENDATIONS, labels, lists, options, shown, unknown)

    def for_histories(self, histories: NewRows, options: Options) -> pd.DataFrame:
        state, shown = self._state, self.columns[ITEM].chosen(options.columns)
        new = history_rows(histories, state, "histories")
        cold = ~self._has_evidence(new)
        _refuse(
            options, new.ids, cold, "the model has no interactions of any item in the history of"
        )
        (rules, unknown), rows = self._rules(options, new.ids), _where(~cold)
        warm = new.take(rows) if cold.any() else Histories(new.rows, new.log)
        scorer, hides_seen = self._scorer.for_histories(warm), options.hides_seen(state.task)
        parts = [(rows, self._of_histories(scorer, warm, rules.take(rows), hides_seen))]
        cold_seen = _rows_at(new.rows, cold.nonzero()[0]) if hides_seen else None
        lists = self._with_popular(parts, cold, rules, cold_seen)
        unknown += new.num_unknown
        return self._frame(RECOMMENDATIONS, new.ids, lists, options, shown, unknown)

    def for_items(self, items: Any, options: Options) -> pd.DataFrame:
        shown = self.columns[ITEM].chosen(options.columns)
        labels, indices = look_up(self._state.items, items)
        cold = (indices < 0) | ~self._known_items.numpy()[indices]
        _refuse(options, labels, cold, "the model has no interactions of the item")
        allowed, _, _, unknown = filters_of(options, self._state)
        allowed = self._known_items if allowed is None else allowed & self._known_items
        lists = self._scorer.similar_items(torch.from_numpy(indices[~cold]), options.k, allowed)
        lists = self._with_popular([(_where(~cold), lists)], cold, Rules(options.k, allowed))
        return self._frame(SIMILAR_ITEMS, labels, lists, options, shown, unknown)

    def audiences(self, items: Any, options: Options) -> pd.DataFrame:
        """List users for each item. Here the filters of ``options`` hold user ids."""
        state, shown = self._state, self.columns[USER].chosen(options.columns)
        labels, indices = look_up(state.items, items)
        cold = (indices < 0) | ~self._known_items.numpy()[indices]
        _refuse(options, labels, cold, "the model has no interactions or features of the item")
        allowed, _, _, unknown = filters_of(options, state, side=USER)
        users = _where(self._has_items if allowed is None else self._has_items & allowed.numpy())
        had = Eligible(state.seen.t() if options.hides_seen(state.task) else None)
        best = self._scorer.audience(torch.from_numpy(indices[~cold]), users, int(options.k), had)
        frame = list_frame(AUDIENCES, labels[~cold], id_array(state.users.ids), best)
        self.columns[USER].add_to(frame, shown, best.items[best.items != PADDING].numpy())
        frame.attrs["unknown_users"] = unknown
        return frame

    def explanation(self, user: Any, item: Any, columns: ColumnNames | None) -> pd.DataFrame:
        state, shown = self._state, self.columns[ITEM].chosen(columns)
        pair = one_index(state.users, user, USER), one_index(state.items, item, ITEM)
        explanation, details = self._scorer.explain(*pair), None
        if state.task.kinds:
            details = describe_rows(state.log.take(torch.tensor(pair[:1])), state.task)
        frame = explanation_frame(explanation, state.items.ids, details)
        if shown:
            indices = state.items.indices(frame["item"].dropna()).numpy()
            padding = 0, len(frame) - len(indices)  # The remainders come last, and have no item.
            self.columns[ITEM].add_to(frame, shown, np.pad(indices, padding, constant_values=-1))
        frame.attrs["fallback"] = self._lacks_evidence(*pair, frame.attrs["score"])
        return frame

    def _lacks_evidence(self, user: int, item: int, score: float) -> bool:
        """Whether the user's list could have this item only as a fallback."""
        if (score == 0 and self._scorer.zero_is_no_evidence) or not self._has_items[user]:
            return True
        users, seen = torch.tensor([user]), self._state.seen
        best = self.fallback.top_k(
            self._scorer, users, 1, Eligible(None if self._state.task.repeats else seen)
        )
        return bool(best.fallback.any() and not seen.contains(users, torch.tensor([item])))

    def _rules(self, options: Options, users: Any) -> tuple[Rules, int]:
        """Return the options by index, and the number of unknown items in the filters."""
        caps, diversity = self.columns[ITEM].caps(options.max_per), float(options.diversity)
        allowed, blocked, candidates, unknown = filters_of(options, self._state, users)
        cosines, k = self._scorer.cosines if diversity else None, int(options.k)
        search = options.index == "faiss"
        return Rules(k, allowed, blocked, candidates, caps, diversity, cosines, search), unknown

    def _readable(self, histories: HistoryRows) -> tuple[np.ndarray, np.ndarray]:
        """Return where each history starts, and the items of the rows that the model reads."""
        if self._scorer.reads_log:
            return histories.log.pointers.numpy(), histories.log.items.numpy()
        return histories.rows.csr.numpy()[:2]

    def _has_evidence(self, histories: HistoryRows) -> np.ndarray:
        """Whether each history has an item that the model knows."""
        pointers, items = self._readable(histories)
        known_so_far = np.append(0, self._known_items.numpy()[items].cumsum())
        return np.diff(known_so_far[pointers]) > 0

    def _usable(self, slots: np.ndarray, is_known: np.ndarray, sessions: HistoryRows) -> np.ndarray:
        """Return the positions ``slots`` of sessions, with -1 for those that cannot be scored."""
        # An item with no training data says nothing of taste, but a known user has now seen it.
        has_rows = np.append(np.diff(self._readable(sessions)[0]) > 0, False)
        has_evidence = np.append(self._has_evidence(sessions), False)
        return np.where(np.where(is_known, has_rows[slots], has_evidence[slots]), slots, -1)

    def _after_sessions(
        self,
        sessions: HistoryRows,
        slots: np.ndarray,
        indices: np.ndarray,
        is_known: np.ndarray,
        rules: Rules,
        hides_seen: bool,
    ) -> Iterator[Part]:
        for has_past in (True, False):
            if not len(rows := _where((slots >= 0) & (is_known == has_past))):
                continue
            whole = sessions.take(torch.from_numpy(slots)[rows])
            if has_past:
                users = torch.from_numpy(indices)[rows]
                before, whole = with_past(whole, users, self._state)
                scorer = self._scorer.for_sessions(users, before, whole)
            else:
                scorer = self._scorer.for_histories(whole)
            yield rows, self._of_histories(scorer, whole, rules.take(rows), hides_seen)

    def _of_histories(
        self, scorer: BaseScorer, histories: Histories, rules: Rules, hides_seen: bool
    ) -> Served:
        rows = histories.rows
        fallback, users = replace(self.fallback, histories=rows), torch.arange(rows.shape[0])
        return rules.lists(scorer, fallback, users, rows if hides_seen else None)

    def _with_popular(
        self, parts: list[Part], cold: np.ndarray, rules: Rules, seen: SparseMatrix | None = None
    ) -> Served:
        """Join the ``parts``, and add popular items for the ``cold`` rows, which no part has.

        ``seen`` has the items to leave out of each cold row.
        """
        if cold.any():
            rows = _where(cold)
            rules = replace(rules.take(rows), diversity=0.0, approximate=False)
            # Otherwise all cold users share one list.
            count = len(rows) if rules.is_per_user or seen is not None else 1
            scorer = self._popularity.with_users(torch.ones(count, 1))
            no_gaps = replace(self.fallback, collaborative=False)
            scores, items, _ = rules.lists(scorer, no_gaps, torch.arange(count), seen)
            scores, items = (part.expand(len(rows), -1).clone() for part in (scores, items))
            parts = [*parts, (rows, Served(scores, items, items != PADDING))]
        return gathered(parts, len(cold))

    def _frame(
        self,
        names: pd.Index,
        labels: Any,
        lists: Served,
        options: Options,
        shown: list[str],
        unknown_items: int,
    ) -> pd.DataFrame:
        if options.unknown == "skip":
            lists.items.masked_fill_(lists.fallback.cumsum(1) > 0, PADDING)
        frame = list_frame(names, labels, self._item_ids, lists)
        if shown:
            items = lists.items.numpy()
            self.columns[ITEM].add_to(frame, shown, items[items != PADDING])
        frame.attrs["unknown_items"] = unknown_items
        return frame

    @derived
    def _known_items(self) -> Tensor:
        return self._scorer.known_items()

    @derived
    def _popularity(self) -> Popularity:
        return Popularity(self._state.seen)


def _where(mask: np.ndarray) -> Tensor:
    return torch.from_numpy(mask.nonzero()[0])


def _positions(users: Any, sessions: HistoryRows) -> np.ndarray:
    """Return the position of each user's session, or -1 if they have none."""
    owners = as_ids(sessions.ids)
    if owners.has_duplicates:
        twice = first(owners, owners.duplicated())
        raise ValueError(
            f"history has the user {twice!r} twice; put all of their items under one key"
        )
    return IdMap(owners).indices(users).numpy()


def _rows_at(matrix: SparseMatrix, positions: np.ndarray) -> SparseMatrix | None:
    """Return these rows, with an empty one for -1, or ``None`` if they are all empty."""
    if not len(found := _where(positions >= 0)):
        return None
    rows, items = matrix.take_rows(torch.from_numpy(positions)[found]).indices()
    shape = len(positions), matrix.shape[1]
    return SparseMatrix.from_entries((found[rows], items), None, shape) if len(items) else None


def _refuse(options: Options, labels: Any, cold: np.ndarray, message: str) -> None:
    if options.unknown == "error" and cold.any():
        raise KeyError(
            f"{message} {first(labels, cold)!r}; check the id, or pass "
            f"{argument('unknown', 'skip')} to leave out such lists"
        )
