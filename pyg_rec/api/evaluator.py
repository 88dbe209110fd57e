"""Measures models, scorers and tables of recommendations on one test set, in the same way."""

import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._devices import CPU
from pyg_rec._wording import named, worded
from pyg_rec.api.list_table import ListTable
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.graph import EDGE, ITEM, USER, Task, has_labels, with_edge_index
from pyg_rec.data.ids import TEXT, IdMap, as_ids, extend_ids
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import CustomMetric
from pyg_rec.evaluation.held_out import (
    HeldOut,
    LeftOutWarning,
    match,
    only_in_log,
    report,
    warn_of_leak,
)
from pyg_rec.evaluation.protocols import (
    FULL_RANKING,
    ListMaker,
    Measurements,
    lists_of,
    measure_lists,
    sampled_ranking,
    user_blocks,
)
from pyg_rec.evaluation.segments import ALL_USERS, Segments
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.modes import full_precision
from pyg_rec.ops.topk import PADDING
from pyg_rec.recipes.base import Fitted
from pyg_rec.recipes.baselines import PopularityRecipe
from pyg_rec.scoring.fallback import Fallback
from pyg_rec.scoring.scorer import Scorer, device_of, scorer_on_or_warn
from pyg_rec.serving import Recommender
from pyg_rec.serving.per_user import is_per_user, user_items
from pyg_rec.serving.requests import Options, saved_names

# The keywords of `recommend` that change a list.
LIST_OPTIONS = tuple(
    name
    for name, parameter in inspect.signature(Recommender.recommend).parameters.items()
    if parameter.kind == parameter.KEYWORD_ONLY and name != "columns"
)
# Indices that are mistaken for integer ids match by chance: a tenth, for a tenth of the items.
_FEW_ALLOWED = 0.2


@dataclass(frozen=True)
class Past:
    """The users, items and interactions that were known before the test set.

    ``log`` is the training graph if repeats are predicted, since its rows' times then matter.
    """

    users: IdMap
    items: IdMap
    seen: SparseMatrix
    task: Task
    log: HeteroData | None = None

    @classmethod
    def of_graph(cls, graph: HeteroData) -> Self:
        users, items, task = IdMap.of(graph, USER), IdMap.of(graph, ITEM), Task.of(graph)
        return cls(users, items, seen_matrix(graph), task, graph if task.repeats else None)

    @classmethod
    def of_model(cls, model: Recommender) -> Self:
        task = model._state.task
        log = model._graph if task.repeats else None
        return cls(model._users, model._items, model._seen, task, log)

    @classmethod
    def unknown(cls, test: HeteroData) -> Self:
        """Return a past with no pairs, in which none of the users of ``test`` counts as new."""
        users, items = IdMap.of(test, USER), IdMap.of(test, ITEM)
        nothing = pair_matrix(torch.zeros(2, 0, dtype=torch.int64), (len(users), len(items)))
        everyone = torch.ones(len(users), dtype=torch.bool)
        return cls(users, items, nothing, replace(Task.of(test), repeats=False, active=everyone))

    @property
    def active(self) -> Tensor:
        return self.seen.row_lengths() > 0 if self.task.active is None else self.task.active

    def extended(self, graph: HeteroData) -> Self:
        """Return a copy with the new users and items of ``graph`` appended to its own."""
        users = extend_ids(self.users, IdMap.of(graph, USER).ids)
        items = extend_ids(self.items, IdMap.of(graph, ITEM).ids)
        added, csr = len(users) - len(self.users), self.seen.csr
        pointers = F.pad(csr.pointers, (0, added), value=self.seen.num_entries)
        seen = SparseMatrix(csr._replace(pointers=pointers), (len(users), len(items)))
        task = replace(self.task, active=F.pad(self.active, (0, added)))
        return type(self)(users, items, seen, task, self.log)

    def match(self, test: HeteroData, val: HeteroData | None, *, bare: bool = False) -> HeldOut:
        earlier = None
        if val is not None and val is not test:
            earlier = match(val, self.users, self.items, self.seen, "val", task=self.task).truth
        trained = None if bare else self.seen
        return match(test, self.users, self.items, trained, "test", earlier, self.task, self.log)

    def is_training_data_of(self, model: Recommender) -> bool:
        same_ids = self.users == model._users and self.items == model._items
        same_pairs = self.seen is model._seen or self.seen.has_entries_of(model._seen)
        return same_ids and same_pairs and self.task.repeats == model._state.task.repeats


class Evaluator:
    """Computes the main metrics on the users and items of ``past``, and the segments on all.

    The constructor raises any error or warning about ``test``, so those come before any fit.

    Args:
        val: Validation pairs, which are excluded from the rankings as seen pairs are.
        bare: Whether a scorer is measured without a ``Recommender``. Such a scorer ranks for every
            user, and has no fallback to popular items.
    """

    def __init__(
        self,
        test: HeteroData,
        past: Past,
        ks: Sequence[int],
        *,
        val: HeteroData | None = None,
        protocol: str = "full",
        custom: Sequence[CustomMetric] = (),
        bare: bool = False,
    ) -> None:
        test = with_edge_index(test)
        check_graph(test, "test")
        self._ks, self._protocol, self._custom, self._past = ks, protocol, custom, past
        # `_whole` and `_everything` also have the users and items that only the test has.
        self.held_out = self._everything = past.match(test, val, bare=bare)
        self._whole, self._users, self._test = past, past.users, test
        self._warned: set[str] = set()
        if protocol == "full" and self.held_out.dropped["unknown"]:
            self._whole = whole = past.extended(test)
            admits_all = replace(whole.task, active=torch.ones_like(whole.active))
            self._everything = replace(whole, task=admits_all).match(test, val)
        self._has_only_new_users = self._can_measure_only_new_users()
        if not self._has_only_new_users:
            report(self.held_out, "test")
            return
        new = self._everything.of_users((~self._whole.active).nonzero()[:, 0])
        others = self._everything.truth.num_entries - new.truth.num_entries
        self.held_out = replace(new, dropped=new.dropped | {"unknown": others})
        self._users = self._whole.users
        warnings.warn(
            "test has nothing to measure for users with training interactions, so the figures are "
            f"those of its {len(new.users):,} new users. If you did not expect that, check that "
            f"the ids match: a test user is {_example(self.ids_of(new.users))}, and a training "
            f"user is {_example(past.users.ids[past.active.numpy()])}",
            LeftOutWarning,
            stacklevel=3,
        )

    def ids_of(self, users: Tensor) -> pd.Index:
        return self._users.ids.take(users.numpy()).rename("user")

    def of_scorer(
        self,
        scorer: Scorer,
        seed: int,
        num_negatives: int | None = None,
        device: torch.device | None = None,
        model: Recommender | None = None,
    ) -> Measurements:
        """Measure a scorer over the training indices. ``model`` makes the lists of new users."""
        held_out = self.held_out
        if scorer.size != held_out.truth.shape:
            raise ValueError(
                f"the model scores {scorer.size} users and items, but test has "
                f"{held_out.truth.shape}; build the model for the graph that test was split from"
            )
        if model is not None:
            held_out = replace(held_out, fallback=Fallback(model._seen, model._collaborative))
        if device is not None:
            scorer = scorer_on_or_warn(scorer, device)
        with full_precision():
            if self._protocol == "sampled":
                ks, custom = self._ks, self._custom
                return sampled_ranking(scorer, held_out, ks, num_negatives, seed, custom)
            own = lists_of(scorer, held_out)
            others = own if model is None else self._served_lists(model, {})
            return self._measure(own, others, device_of(scorer))

    def of_model(
        self,
        model: Recommender,
        options: Mapping[str, Any],
        seed: int,
        num_negatives: int | None = None,
        device: torch.device | None = None,
        label: str = "the model",
    ) -> Measurements:
        """Measure what ``model.recommend(users, k, **options)`` gives."""
        self.check_options(options)
        is_same = self._past.is_training_data_of(model)
        if not is_same or _num_rows(self._past.log) != _num_rows(Past.of_model(model).log):
            self._check_for_leak(model, label)
        if not is_same:
            self._require_full(f"{label} was not fitted to this training graph")
        elif not (options or self._has_only_new_users):  # The same lists, without mapping ids.
            return self.of_scorer(model._scorer, seed, num_negatives, device, model)
        lists = self._served_lists(model if device is None else model.to(device), options)
        return replace(self._measure(lists, lists), protocol=self._protocol_with(options))

    def of_table(self, table: ListTable, label: str = "the table") -> Measurements:
        """Measure lists as they are. A user who has none scores 0."""
        self._require_full(f"{label} holds only the top items of each user")
        whole, lengths = self._whole, np.diff(table.pointers)
        owners, items = whole.users.indices(table.users), whole.items.indices(table.items)
        rows = torch.full((len(whole.users),), -1)
        rows[owners[owners >= 0]] = (owners >= 0).nonzero()[:, 0]
        self._warn_of_gaps(table, rows, items, label)
        # An item that only the table has still takes up a rank, and is never a hit.
        entries = items.where(items >= 0, len(whole.items))[torch.from_numpy(table.entries)]
        starts, counts = torch.from_numpy(table.pointers), torch.from_numpy(np.append(lengths, 0))

        def lists(users: Tensor, depth: int) -> Tensor:
            places = torch.arange(min(depth, max(len(whole.items), int(lengths.max()))))
            is_listed = places < counts[rows[users], None]
            found = entries[(starts[rows[users], None] + places).where(is_listed, 0)]
            return found.where(is_listed, PADDING)

        return self._measure(lists, lists)

    def check_options(self, options: Mapping[str, Any], train: HeteroData | None = None) -> None:
        """Raise any error that ``recommend`` would, before a model is fitted to ``train``."""
        if options:
            self._require_full(
                worded(next(iter(options)), "a list option") + " applies to a ranking of all items"
            )
        if options and train is not None:
            stand_in = popularity_of(train, self._past.seen)
            stand_in.recommend(self.ids_of(self.held_out.users[:1]), 1, **options)
        if (only := options.get("items")) is not None and not is_per_user(only):
            self._warn_if_few_allowed(as_ids(only))

    def _protocol_with(self, options: Mapping[str, Any]) -> str:
        """Describe a full ranking by the keywords of ``recommend`` that restrict or change it."""
        only, ranking = options.get("items"), FULL_RANKING
        if is_per_user(only):
            ranking = "ranking among each user's allowed items"
        elif only is not None:
            allowed = self._past.items.indices(only).unique()
            ranking = f"ranking among {int((allowed >= 0).sum()):,} allowed items"
        hides_seen = Options(1, exclude_seen=options.get("exclude_seen", "auto")).hides_seen
        is_usual = hides_seen(self._past.task) != self._past.task.repeats
        rules = {
            "some items blocked": options.get("exclude") is not None,
            f"seen items {'excluded' if self._past.task.repeats else 'allowed'}": not is_usual,
            f"capped by {' and '.join(options.get('max_per') or ())}": options.get("max_per"),
            f"diversity {options.get('diversity')}": options.get("diversity"),
            "no fallback": options.get("unknown") == "skip",
            "approximate search": options.get("index", "exact") != "exact",
            "with recent histories": options.get("history") is not None,
        }
        used = ", ".join(rule for rule, applies in rules.items() if applies)
        return f"{ranking} ({used})" if used else ranking

    def _warn_if_few_allowed(self, allowed: pd.Index) -> None:
        items = self.held_out.truth.indices()[1].long()
        count = int(torch.isin(items, self._whole.items.indices(allowed)).sum())
        message = (
            f"the {len(allowed):,} allowed items cover only {count:,} of the {len(items):,} "
            "held-out pairs, and the other pairs count as misses. If you did not expect that, "
            "check that the list holds item ids, and not the graph's indices"
        )
        if count < _FEW_ALLOWED * len(items) and message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=4)

    def _measure(
        self, lists: ListMaker, of_others: ListMaker, device: torch.device = CPU
    ) -> Measurements:
        """``of_others`` makes the lists of the users who count only in the segments."""
        whole, (num_users, num_items) = self._whole, self._everything.truth.shape
        segments = Segments(self._everything.truth, whole.seen, whole.active, self._ks)

        def recorded(users: Tensor, depth: int) -> Tensor:
            segments.add(users, found := lists(users, depth))
            return found.masked_fill(found >= self.held_out.truth.shape[1], PADDING)

        measured = measure_lists(recorded, self.held_out, self._ks, self._custom, device)
        is_measured = torch.zeros(num_users, dtype=torch.bool).index_fill_(0, measured.users, True)
        others, depth = self._everything.users, max(self._ks)
        for block in user_blocks(others[~is_measured[others]], depth, num_items):
            segments.add(block, of_others(block, depth))
        rows = segments.rows()
        if whole.seen.num_entries:
            return replace(measured, segments=rows)
        # Without training interactions, it is unknown who is new and what is popular.
        own = {name: value for name, value in measured.overall.items() if name in self._custom}
        return replace(measured, segments={ALL_USERS: rows[ALL_USERS]}, overall=own)

    def _served_lists(self, model: Recommender, options: Mapping[str, Any]) -> ListMaker:
        whole = self._whole

        def lists(users: Tensor, depth: int) -> Tensor:
            ids = whole.users.ids.take(users.numpy())
            depth = min(depth, max(len(whole.items), len(model.item_ids)))
            rules = _also_excluding(self._later_pairs(model, users), model, options)
            frame = model.recommend(ids, depth, **rules)
            rows, items = IdMap(ids).indices(frame["user"]), whole.items.indices(frame["item"])
            found = torch.full((len(users), depth), PADDING)
            places = torch.tensor(frame["rank"].to_numpy()) - 1
            return found.index_put_((rows, places), items.where(items >= 0, len(whole.items)))

        return lists

    def _later_pairs(self, model: Recommender, users: Tensor) -> pd.DataFrame:
        """Return the seen pairs that ``model`` was not fitted to, such as validation pairs."""
        seen = self._everything.had or self._everything.excluded
        rows, items = seen.take_rows(users).indices()
        user_ids, item_ids = self._whole.users.ids.take(users.numpy()), self._whole.items.ids
        own_users, own_items = (
            model._users.indices(user_ids)[rows],
            model._items.indices(item_ids)[items],
        )
        is_known = (own_users >= 0) & model._seen.contains(own_users.clamp(min=0), own_items)
        later = (own_items >= 0) & ~is_known
        return _pair_frame(user_ids.take(rows[later].numpy()), item_ids.take(items[later].numpy()))

    def _can_measure_only_new_users(self) -> bool:
        """A test that shares neither users nor items with the past is a mistake."""
        if self.held_out.truth.num_entries:
            return False
        users, items = self._everything.truth.indices()
        return bool((~self._whole.active[users] & (items < len(self._past.items))).any())

    def _require_full(self, reason: str) -> None:
        if self._protocol != "full":
            raise ValueError(
                f"{reason}, so it cannot be measured on sampled items; leave out "
                f"{named('protocol')} to rank all items"
            )

    def _check_for_leak(self, model: Recommender, label: str) -> None:
        users, items = self.held_out.truth.indices()
        had, test, log = self.held_out.had, self._test, Past.of_model(model).log
        is_new = torch.ones_like(users, dtype=torch.bool)
        if had is not None:
            is_new = ~had.contains(users, items)
        users = model._users.indices(self._whole.users.ids)[users]
        items = model._items.indices(self._whole.items.ids)[items]
        known = (users >= 0) & (items >= 0)
        pairs = torch.stack([users[known], items[known]])
        is_leaked = model._seen.contains(*pairs) & is_new[known]
        if log is not None and "time" in log[EDGE] and "time" in test[EDGE]:
            own_users = model._users.indices(IdMap.of(test, USER).ids)
            own_items = model._items.indices(IdMap.of(test, ITEM).ids)
            is_leaked |= only_in_log(pairs, test, own_users, own_items, log) & (
                not has_labels(test)
            )
        if 2 * (leaked := int(is_leaked.sum())) > len(is_leaked):
            refit = worded("its recipe, such as model.recipe", "its recipe with --recipes")
            raise ValueError(
                f"{label} was trained on {leaked:,} of the {len(is_leaked):,} test pairs, so a "
                "test on them would mean nothing. Use a model that was fitted only to the earlier "
                f"rows, or name {refit}, which is then fitted to them"
            )
        warn_of_leak(is_leaked, self.held_out, "test", label)

    def _warn_of_gaps(self, table: ListTable, rows: Tensor, items: Tensor, label: str) -> None:
        """Warn of anything that would make the table's system look worse than it is."""
        users, longest = self.held_out.users, int(np.diff(table.pointers).max())
        lacking, messages = users[rows[users] < 0], []
        if len(lacking):
            messages.append(
                f"{label} has no list for {len(lacking):,} of the {len(users):,} users, such as "
                f"{_example(self.ids_of(lacking))}, and they score 0"
                + f"; check the ids, since its own users look like {_example(table.users)}"
                * (len(lacking) == len(users))
            )
        if (items < 0).all():
            messages.append(
                f"none of the items in {label} is in the training or test data; check the ids, "
                f"since its items look like {_example(table.items)} and the data's look like "
                f"{_example(self._whole.items.ids)}"
            )
        if longest < min(max(self._ks), len(table.items)):
            messages.append(
                f"{label} has at most {longest} items for a user, and the top {max(self._ks)} are "
                f"measured; for a fair comparison, pass {worded('k=', '-k ')}{longest}"
            )
        for message in messages:
            warnings.warn(message, stacklevel=4)


def list_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that belong to ``recommend``, with iterators turned into lists."""
    return {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in keywords.items()
        if name in LIST_OPTIONS
    }


def popularity_of(graph: HeteroData, seen: SparseMatrix) -> Recommender:
    """Return the ``popularity`` model without a fit. It shares ``graph``, which must not change."""
    return Recommender._of(Fitted(Popularity(seen), PopularityRecipe()), graph, seen)


def _also_excluding(
    pairs: pd.DataFrame, model: Recommender, options: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return ``options`` with these seen pairs blocked too, unless seen items may be listed."""
    asked = Options(1, exclude_seen=options.get("exclude_seen", "auto"))
    if pairs.empty or not asked.hides_seen(model._state.task):
        return options

    def as_frame(name: str) -> pd.DataFrame:
        given = user_items(options[name], name, saved_names(model._state))
        return _pair_frame(given.users.take(given.user_codes), given.items.take(given.item_codes))

    only, never = options.get("items"), options.get("exclude")
    if is_per_user(never):
        pairs = pd.concat([pairs, as_frame("exclude")], ignore_index=True)
    elif never is not None:  # `exclude` cannot also hold a list for everyone, so `items` takes it.
        blocked = model._items.indices(never).numpy()
        only = (
            as_frame("items")
            if is_per_user(only)
            else model.item_ids
            if only is None
            else as_ids(only)
        )
        indices = model._items.indices(only["item"] if is_per_user(only) else only).numpy()
        only = only[~np.isin(indices, blocked)]
    return {**options, "items": only, "exclude": pairs}


def _num_rows(log: HeteroData | None) -> int:
    return 0 if log is None else log.num_edges


def _pair_frame(users: pd.Index, items: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({"user": users.astype(TEXT), "item": items.astype(TEXT)})


def _example(ids: pd.Index) -> str:
    return repr(ids[:1].tolist()[0])
