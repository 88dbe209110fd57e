"""Model selection: ``auto``'s candidates, tried in turn on the same validation users."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

from torch import Tensor
from tqdm import tqdm

from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import USER
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.recipes.base import Cost, Fitted, Recipe, Statistics
from pyg_rec.recipes.search import Settings, climb, on_few_users, per_user, standard_error
from pyg_rec.training.loop import Run
from pyg_rec.training.stopping import BestSoFar

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

RANKER_USERS = 16_000  # More would cost time and memory, and train so small a ranker no better.
_VALIDATION_USERS = 6_000
_SEARCH_SHARE = 0.1  # Of the budget, for the settings of one candidate.
_ERRORS_FOR_FEATURES = 2.0  # How far a model that reads tables may trail, and still be chosen.
_MOST_GIVEN_UP = 0.25  # Of the metric, for the sake of users who have only attributes.
_FAR_AHEAD = 4 / 3
_SHOWN_SECONDS = 10.0  # Shorter work gets no progress bar.
_PRIOR_SECONDS = 3.0  # So that one slow start, such as a kernel's compilation, sets no pace.


class NotTried(Exception):
    """Why a candidate is left out."""


@dataclass(frozen=True)
class Entry:
    """A candidate's fit, each validation user's metric, and an estimate of its refit's seconds."""

    fitted: Fitted
    per_user: Tensor
    refit: float
    settings: Settings

    @property
    def mean(self) -> float:
        return float(self.per_user.mean())


class Budget:
    """With no ``seconds`` it counts the estimates and never reads a clock, so a run repeats."""

    def __init__(self, seconds: float | None, data: Statistics) -> None:
        self.is_timed, self.usual = seconds is not None, 45 + 6e-4 * data.edges
        self.total = self.usual if seconds is None else seconds
        self.reserved = 0.0  # An estimate, for the refit.
        self._start, self._estimated, self._measured = perf_counter(), 0.0, 0.0

    @property
    def spent(self) -> float:
        return perf_counter() - self._start if self.is_timed else self._estimated

    def seconds(self, estimate: float) -> float:
        """An estimate, at this machine's pace so far."""
        if not self.is_timed:
            return estimate
        return estimate * (self._measured + _PRIOR_SECONDS) / (self._estimated + _PRIOR_SECONDS)

    @property
    def left(self) -> float:
        if not self.is_timed:  # Nobody is waiting, so one candidate need not crowd out the next.
            return self.total
        return self.total - self.spent - self.seconds(self.reserved)

    def allows(self, estimate: float) -> bool:
        return self.seconds(estimate) <= self.left

    @contextmanager
    def spending(self, estimate: float) -> Iterator[None]:
        start = perf_counter()
        yield
        self._estimated += estimate
        self._measured += perf_counter() - start


class Selection:
    """``refits`` says that the validation pairs are training data, and that a refit follows.

    A candidate with a method ``search_within(selection) -> Entry`` makes its own trials. For any
    other, this climbs its ``grid``, if it has one.
    """

    def __init__(
        self, graph: HeteroData, run: Run, seconds: float | None, *, refits: bool, ordered: bool
    ) -> None:
        assert run.validation is not None
        self.graph, self.run, self.refits = graph, run, refits
        self.data = Statistics.of(graph)._replace(ordered=ordered)
        self.budget = Budget(seconds, self.data)
        self.ranker_validation = on_few_users(run.validation, RANKER_USERS, run.seed)
        self.validation = on_few_users(self.ranker_validation, _VALIDATION_USERS, run.seed)
        self.num_users = len(self.validation.held_out.users)
        # Only these models are kept: the best, the best that reads tables, and each signal's best.
        self._best: Entry | None = None
        self._best_with_features: Entry | None = None
        self.signals: dict[str, Entry] = {}
        self._rows: list[dict[str, Any]] = []
        self._per_user: dict[str, Tensor] = {}
        self._say(f"judging by {self.validation.metric} on {self.num_users:,} users")

    @property
    def pairs_are_outclassed(self) -> bool:
        """Whether a model of the log or of order is far ahead of the linear models of pairs.

        Those then matter only as signals of the ranker, which gains little by their search.
        """
        linear, best = self.signals.get("linear"), self._best
        if linear is None or best is None:
            return False
        if best.fitted.scorer.reads_log:
            return best.mean > _FAR_AHEAD * linear.mean
        return self.sequence_leads()

    def sequence_leads(self, *others: Entry) -> bool:
        """Whether a sequence model is far ahead of the models of pairs, and of these."""
        rivals = [self.signals.get("linear"), self.signals.get("embeddings"), *others]
        best = max((rival.mean for rival in rivals if rival is not None), default=0.0)
        return "sequence" in self.signals and self.signals["sequence"].mean > _FAR_AHEAD * best

    def consider(self, recipe: Recipe) -> None:
        name, start = recipe.name, perf_counter()
        try:
            own_search = getattr(recipe, "search_within", None)
            entry = own_search(self) if own_search else self._search_grid(recipe)
        except (NotTried, MemoryError) as reason:
            self._rows.append({"candidate": name, "note": f"not tried: {reason}"})
            self._say(f"{name:<16} not tried: {reason}")
            return
        shown = ", ".join(
            f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry.settings.items()
        )
        row = {"candidate": name, "settings": shown, self.validation.metric: entry.mean}
        self._rows.append(row | {"seconds": (seconds := perf_counter() - start)})
        self._say(f"{name:<16} {entry.mean:.4f} in {seconds:.1f} s  {shown}")
        self._per_user[name] = entry.per_user
        if self._best is None or entry.mean > self._best.mean:
            self._best, self.budget.reserved = entry, entry.refit * self.refits
        rival = self._best_with_features
        if entry.fitted.recipe.reads_tables and (rival is None or entry.mean > rival.mean):
            self._best_with_features = entry
        if recipe.signal and entry.mean > self.signals.setdefault(recipe.signal, entry).mean:
            self.signals[recipe.signal] = entry

    def result(self) -> Fitted:
        assert self._best is not None
        best, reason, rival = self._best, "the best on validation", self._best_with_features
        if rival is not None and rival is not best:
            gaps = best.per_user - rival.per_user
            margin = _ERRORS_FOR_FEATURES * standard_error(gaps)
            if gaps.mean() <= max(margin, _share_of_newcomers(self.graph) * best.mean):
                best, reason = rival, "near the best, and it serves new items and users"
            else:
                warnings.warn(
                    f"auto chose {best.fitted.recipe.name}, which does not read the tables, since "
                    f"it is well ahead of {rival.fitted.recipe.name} on validation; to serve new "
                    "items and users by their features, name that recipe",
                    stacklevel=1,
                )
        winner = best.fitted.recipe.name
        for row in self._rows:
            row["chosen"] = row["candidate"] == winner
            if row["chosen"]:
                row["note"] = reason
            elif row["candidate"] in self._per_user:
                gaps = best.per_user - self._per_user[row["candidate"]]
                row["note"] = f"behind by {gaps.mean():.4f} ± {standard_error(gaps):.4f}"
        self._say(f"chose {winner}" + ", and is refitting it on all the data" * self.refits)
        return replace(best.fitted, history=self._rows)

    def search(
        self,
        recipe: Recipe,
        grid: Mapping[str, Sequence[Any]],
        trial: float,
        refit: float,
        seconds: float,
    ) -> Entry:
        """Climb the grid until that gains no more, or has taken these ``seconds``."""
        budget, best = self.budget, None
        needed = self.with_refit(trial, refit)
        self.require_time(needed)
        deadline = budget.spent + seconds

        def judge(settings: Settings) -> Tensor:
            nonlocal best
            best, values = self.trial(recipe, settings, trial, refit, best)
            return values

        def should_stop() -> bool:
            return budget.spent + budget.seconds(trial) > deadline or not budget.allows(needed)

        try:
            climb(grid, judge, should_stop)
        except MemoryError:
            if best is None:  # Else a larger setting did not fit, and the trials before it stand.
                raise
        assert best is not None
        return best

    def trial(
        self,
        recipe: Recipe,
        settings: Settings,
        cost: float,
        refit: float,
        best: Entry | None,
        errors: float = 0.0,
    ) -> tuple[Entry, Tensor]:
        """This trial, unless ``best`` leads it by so many paired ``errors``; and its metrics."""
        run = self.run_for(cost)
        with self.budget.spending(cost):
            # Ctrl-C keeps the first trial as far as it got, and a later one only if it won.
            own = run if best is None else replace(run, best=BestSoFar())
            fitted = replace(recipe, **settings).fit(self.graph, own)
            entry = Entry(fitted, per_user(self.validation, fitted.scorer), refit, settings)
        if best is not None:
            margin = errors and errors * standard_error(best.per_user - entry.per_user)
            if best.mean >= entry.mean + margin:
                return best, entry.per_user
        if fitted.model is not None:
            trained: Any = fitted.recipe
            run.best.adopt(fitted.model, trained, fitted.history)
        return entry, entry.per_user

    def cost_of(self, recipe: Recipe) -> Cost:
        cost = recipe.cost(self.data)
        assert cost is not None
        return Cost(*cost)

    def with_refit(self, trial: float, refit: float) -> float:
        """What a trial asks of the budget, were it to win."""
        return trial + max(refit - self.budget.reserved, 0) * self.refits

    def run_for(self, cost: float) -> Run:
        shown = self.run.progress and cost > _SHOWN_SECONDS
        return replace(self.run, validation=self.validation, progress=shown)

    def require_time(self, estimate: float) -> None:
        if self._best is not None and not self.budget.allows(estimate):  # One model must be had.
            seconds = self.budget.seconds(estimate)
            raise NotTried(f"it would take about {seconds:,.0f} s, and time is short")

    def require_quick_lists(self, cost: Cost) -> None:
        seconds = cost.per_user * self.data.users
        if seconds > max(self.budget.usual / 3, 300):
            raise NotTried(f"lists for all users would take about {seconds / 60:,.0f} minutes")

    def _search_grid(self, recipe: Recipe) -> Entry:
        cost = self.cost_of(recipe)
        recipe.check_memory(self.graph, self.run)
        self.require_quick_lists(cost)
        open_grid = getattr(recipe, "open_grid", None)
        grid = open_grid(seen_matrix(self.graph)) if open_grid else {}
        trial = cost.fit + cost.per_user * self.num_users
        seconds = _SEARCH_SHARE * self.budget.total
        if recipe.signal == "linear" and self.pairs_are_outclassed:
            if cost.fit > seconds / 2:
                raise NotTried("it is slow, and a model of order or of the log is far ahead")
            seconds = 0.0
        return self.search(recipe, grid, trial, cost.fit, seconds)

    def _say(self, line: str) -> None:
        if self.run.progress:
            tqdm.write(f"auto: {line}".rstrip(), file=sys.stderr)


def _share_of_newcomers(graph: HeteroData) -> float:
    """The share of the users who have attributes and no rows, whom validation cannot judge."""
    if (table := Attributes.of(graph, USER)) is None:
        return 0.0
    is_new = table.has_features() & ~Log.of(graph).users_with_rows().numpy()
    return min(float(is_new.mean()), _MOST_GIVEN_UP)
