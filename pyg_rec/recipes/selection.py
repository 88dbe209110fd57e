"""Model selection: fit each of ``auto``'s candidates, and compare them on the same users."""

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
# Only a model that reads features can serve cold-start users and items. So it wins if it trails by
# no more than this many standard errors, or by the share of cold-start users, up to this cap.
_ERRORS_FOR_FEATURES, _MAX_COLD_START_SHARE = 2.0, 0.25
_FAR_AHEAD = 4 / 3  # A ratio of two candidates' metrics.
_SHOWN_SECONDS = 10.0  # Shorter work gets no progress bar.
_PRIOR_SECONDS = 3.0  # Keeps one slow start, such as compiling a kernel, from skewing estimates.


class NotTried(Exception):
    """Skip a candidate. The message is the reason, and goes into the history's ``note``."""


@dataclass(frozen=True)
class Entry:
    """Hold a candidate's fit, each validation user's metric, and its refit's estimated seconds."""

    fitted: Fitted
    per_user: Tensor
    refit: float
    settings: Settings

    @property
    def mean(self) -> float:
        return float(self.per_user.mean())


class Budget:
    """Track the time that the search may still use.

    Without ``seconds``, it adds up the candidates' estimates and never reads a clock, so that the
    search is reproducible.
    """

    def __init__(self, seconds: float | None, data: Statistics) -> None:
        self.is_timed, self.default_total = seconds is not None, 45 + 6e-4 * data.edges
        self.total = self.default_total if seconds is None else seconds
        self.reserved = 0.0  # The estimated seconds of the current winner's refit.
        self._start, self._estimated, self._measured = perf_counter(), 0.0, 0.0

    @property
    def spent(self) -> float:
        return perf_counter() - self._start if self.is_timed else self._estimated

    def seconds(self, estimate: float) -> float:
        """Scale an estimate by how fast this machine has been so far."""
        if not self.is_timed:
            return estimate
        return estimate * (self._measured + _PRIOR_SECONDS) / (self._estimated + _PRIOR_SECONDS)

    @property
    def left(self) -> float:
        if not self.is_timed:  # With no deadline, each candidate may use the whole budget.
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
    """Try candidates one by one, and keep the best.

    A candidate that has a method ``search_within(selection) -> Entry`` runs its own trials. For any
    other, this class searches the candidate's ``grid``, if it has one, by hill climbing.

    Args:
        seconds: The time budget, or ``None`` for the default one.
        refits: Whether the validation pairs were split from the training data, so that the winner
            will be refitted on all of it.
        ordered: Whether candidates may read the order of the interactions.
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
        self._report(
            f"comparing by {self.validation.metric} on {self.num_users:,} validation users"
        )

    @property
    def linear_models_are_far_behind(self) -> bool:
        """Whether a model of the event log or of the order is far ahead of the linear models.

        The models that read only (user, item) pairs then matter only as inputs of two-stage's
        ranker, which gains little from a search of their settings.
        """
        linear, best = self.signals.get("linear"), self._best
        if linear is None or best is None:
            return False
        if best.fitted.scorer.reads_log:
            return best.mean > _FAR_AHEAD * linear.mean
        return self.sequence_leads()

    def sequence_leads(self, *others: Entry) -> bool:
        """Return whether ``sequence`` is far ahead of the unordered models, and of ``others``."""
        entries = [self.signals.get("linear"), self.signals.get("embeddings"), *others]
        best = max((entry.mean for entry in entries if entry is not None), default=0.0)
        return "sequence" in self.signals and self.signals["sequence"].mean > _FAR_AHEAD * best

    def consider(self, recipe: Recipe) -> None:
        """Search a candidate's settings and record its result, or the reason for skipping it."""
        name, start = recipe.name, perf_counter()
        try:
            own_search = getattr(recipe, "search_within", None)
            entry = own_search(self) if own_search else self._search_grid(recipe)
        except (NotTried, MemoryError) as reason:
            self._rows.append({"candidate": name, "note": f"not tried: {reason}"})
            self._report(f"{name:<16} not tried: {reason}")
            return
        shown = ", ".join(
            f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry.settings.items()
        )
        row = {"candidate": name, "settings": shown, self.validation.metric: entry.mean}
        self._rows.append(row | {"seconds": (seconds := perf_counter() - start)})
        self._report(f"{name:<16} {entry.mean:.4f} in {seconds:.1f} s  {shown}")
        self._per_user[name] = entry.per_user
        if self._best is None or entry.mean > self._best.mean:
            self._best, self.budget.reserved = entry, entry.refit * self.refits
        earlier = self._best_with_features
        if entry.fitted.recipe.reads_tables and (earlier is None or entry.mean > earlier.mean):
            self._best_with_features = entry
        if recipe.signal and entry.mean > self.signals.setdefault(recipe.signal, entry).mean:
            self.signals[recipe.signal] = entry

    def result(self) -> Fitted:
        """Return the winner's fit, with a row of history for each candidate."""
        assert self._best is not None
        best, reason, cold_start = self._best, "the best on validation", self._best_with_features
        if cold_start is not None and cold_start is not best:
            gaps = best.per_user - cold_start.per_user
            margin = _ERRORS_FOR_FEATURES * standard_error(gaps)
            if gaps.mean() <= max(margin, _share_of_cold_start_users(self.graph) * best.mean):
                best = cold_start
                reason = "close to the best, and its features also serve new items and users"
            else:
                other = cold_start.fitted.recipe.name
                warnings.warn(
                    f"auto chose {best.fitted.recipe.name}, which ignores the item and user "
                    f"features, since it is well ahead of {other} on validation data; to serve new "
                    f"items and users by their features, fit the recipe {other!r} instead",
                    stacklevel=1,
                )
        winner = best.fitted.recipe.name
        for row in self._rows:
            row["chosen"] = row["candidate"] == winner
            if row["chosen"]:
                row["note"] = reason
            elif row["candidate"] in self._per_user:
                gaps = best.per_user - self._per_user[row["candidate"]]
                gap = f"{gaps.mean():.4f} ± {standard_error(gaps):.4f}"
                row["note"] = f"behind by {gap} (standard error)"
        self._report(f"chose {winner}" + ", and is refitting it on all the data" * self.refits)
        return replace(best.fitted, history=self._rows)

    def search(
        self,
        recipe: Recipe,
        grid: Mapping[str, Sequence[Any]],
        trial: float,
        refit: float,
        seconds: float,
    ) -> Entry:
        """Hill-climb the grid until the metric stops improving, or ``seconds`` have been spent.

        ``trial`` and ``refit`` are the estimated seconds of one trial and of the refit.
        """
        budget, best = self.budget, None
        needed = self.with_refit(trial, refit)
        self.require_time(needed)
        deadline = budget.spent + seconds

        def evaluate(settings: Settings) -> Tensor:
            nonlocal best
            best, values = self.trial(recipe, settings, trial, refit, best)
            return values

        def should_stop() -> bool:
            return budget.spent + budget.seconds(trial) > deadline or not budget.allows(needed)

        try:
            climb(grid, evaluate, should_stop)
        except MemoryError:
            if best is None:  # Otherwise, keep the best of the trials that did fit in memory.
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
        """Fit one choice of settings. Return the better entry, and this trial's per-user metrics.

        ``best`` is kept only if it leads by at least ``errors`` paired standard errors.
        """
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
        """Return the seconds that a trial needs, with the extra time for its refit if it wins."""
        return trial + max(refit - self.budget.reserved, 0) * self.refits

    def run_for(self, cost: float) -> Run:
        shown = self.run.progress and cost > _SHOWN_SECONDS
        return replace(self.run, validation=self.validation, progress=shown)

    def require_time(self, estimate: float) -> None:
        # The first candidate always runs, so that there is a model to return.
        if self._best is not None and not self.budget.allows(estimate):
            seconds = self.budget.seconds(estimate)
            raise NotTried(f"it needs about {seconds:,.0f} s, more than the time budget has left")

    def require_fast_serving(self, cost: Cost) -> None:
        seconds = cost.per_user * self.data.users
        if seconds > max(self.budget.default_total / 3, 300):
            raise NotTried(
                f"recommending for all users would take about {seconds / 60:,.0f} minutes"
            )

    def _search_grid(self, recipe: Recipe) -> Entry:
        cost = self.cost_of(recipe)
        recipe.check_memory(self.graph, self.run)
        self.require_fast_serving(cost)
        open_grid = getattr(recipe, "open_grid", None)
        grid = open_grid(seen_matrix(self.graph)) if open_grid else {}
        trial = cost.fit + cost.per_user * self.num_users
        seconds = _SEARCH_SHARE * self.budget.total
        if recipe.signal == "linear" and self.linear_models_are_far_behind:
            if cost.fit > seconds / 2:
                raise NotTried(
                    "it is slow, and a model of repeats, event types or order is already far ahead "
                    "of the linear models"
                )
            seconds = 0.0
        return self.search(recipe, grid, trial, cost.fit, seconds)

    def _report(self, line: str) -> None:
        if self.run.progress:
            tqdm.write(f"auto: {line}".rstrip(), file=sys.stderr)


def _share_of_cold_start_users(graph: HeteroData) -> float:
    """Return the share of cold-start users: they have features, but nothing to validate on."""
    if (table := Attributes.of(graph, USER)) is None:
        return 0.0
    is_new = table.has_features() & ~Log.of(graph).users_with_rows().numpy()
    return min(float(is_new.mean()), _MAX_COLD_START_SHARE)
