"""``auto``'s candidates, tried one after another on the same validation users."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from tqdm import tqdm

from pyg_rec.baselines.ease import ease_bytes
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.ops.memory import GIB, in_gib
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.baselines import PopularityRecipe
from pyg_rec.recipes.budget import Budget, Costs
from pyg_rec.recipes.carve import carve_validation
from pyg_rec.recipes.search import Settings, climb, on_few_users, per_user, standard_error
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.recipes.two_stage import LINEAR, TEACHING_USERS, Stages, TwoStageRecipe
from pyg_rec.training.loop import Run
from pyg_rec.training.stopping import BestSoFar

_JUDGING_USERS = 6_000
_LINEAR_SHARE, _EMBEDDING_SHARE = 0.1, 0.35  # Of the budget, for searching one's settings.
_MIN_EPOCHS = 5
_USERS_FOR_ONE_STEP = 2_000  # Fewer cannot tell two neighbouring temperatures apart.
_SHOWN_SECONDS = 10.0  # Shorter work gets no progress bar.
_TEMPERATURES = (0.06, 0.08, 0.14, 0.19, 0.26, 0.36)
_NARROWER = (64, 32, 16)


class _PassedOver(Exception):
    """Why a candidate is not tried."""


@dataclass(frozen=True)
class _Entry:
    fitted: Fitted
    figures: Tensor
    refit: float  # An estimate.
    settings: Settings

    @property
    def figure(self) -> float:
        return float(self.figures.mean())


class Contest:
    """``carved`` says that the validation pairs are training data, and that a refit follows."""

    def __init__(self, graph: HeteroData, run: Run, seconds: float | None, *, carved: bool) -> None:
        assert run.validation is not None
        self._graph, self._run, self._carved = graph, run, carved
        self._costs = Costs(seen_matrix(graph))
        self._budget = Budget(seconds, self._costs)
        self._teaching = on_few_users(run.validation, TEACHING_USERS, run.seed)
        self._judging = on_few_users(self._teaching, _JUDGING_USERS, run.seed)
        self._num_judging = len(self._judging.held_out.users)
        # Only these models are kept: the best, the best linear one, and the embeddings.
        self._best: _Entry | None = None
        self._linear: _Entry | None = None
        self._embeddings: _Entry | None = None
        self._rows: list[dict[str, Any]] = []
        self._figures: dict[str, Tensor] = {}
        self._say(f"judging by {self._judging.metric} on {self._num_judging:,} users")

    def try_popularity(self) -> None:
        with self._candidate(PopularityRecipe.name):
            fitted = PopularityRecipe().fit(self._graph, self._run)
            self._enter(_Entry(fitted, per_user(self._judging, fitted.scorer), 0.0, {}))

    def try_linear(self, name: str, **settings: Any) -> None:
        with self._candidate(name):
            recipe, seen = LINEAR[name](**settings), seen_matrix(self._graph)
            if (cap := settings.get("max_memory")) and ease_bytes(seen.shape) > cap * GIB:
                needed = in_gib(ease_bytes(seen.shape))
                raise _PassedOver(f"it needs {needed}, and max_memory is {cap:g} GiB")
            self._require_quick_lists(name)
            solving = self._costs.solving(name)
            trial = solving + self._costs.ranking(name, self._num_judging)
            seconds = _LINEAR_SHARE * self._budget.total
            entry = self._search(recipe, recipe.grid(seen), trial, solving, seconds)
            self._enter(entry)
            if self._linear is None or entry.figure > self._linear.figure:
                self._linear = entry

    def try_embeddings(self, epochs: int | None) -> None:
        with self._candidate(SoftmaxRecipe.name):
            recipe = SoftmaxRecipe()
            # It trains twice, and leaves a third of the time for the blend.
            allowance = self._budget.left / self._budget.seconds(3.0)
            for width in (recipe.embedding_dim, *_NARROWER):
                epoch = self._costs.epoch(width)
                overhead = 8 * epoch + 5 * self._costs.ranking(recipe.name, self._num_judging)
                if (affordable := int((allowance - overhead) / epoch)) >= _MIN_EPOCHS:
                    break
            count = epochs or max(min(recipe.max_epochs, affordable), _MIN_EPOCHS)
            grid = {
                "temperature": (recipe.temperature, *_TEMPERATURES),
                "embedding_dim": (width, *(less for less in _NARROWER if less < width)),
            }
            cost = overhead + count * epoch
            if epochs and not self._budget.is_timed:  # They were asked for.
                self._budget.total = max(self._budget.total, 3 * cost)
            # Short trials order the settings much as long ones do, and only the best goes on.
            short = overhead + count // 4 * epoch
            share = _EMBEDDING_SHARE * self._budget.total
            spare = share - self._budget.seconds(cost)
            if epochs or count < 4 * _MIN_EPOCHS or spare < self._budget.seconds(2 * short):
                best = self._search(recipe, grid | {"epochs": (count,)}, cost, cost, share)
            else:
                best = self._search(recipe, grid | {"epochs": (count // 4,)}, short, short, spare)
                best = self._lengthen(best, count, lambda length: overhead + length * epoch)
            self._embeddings = best
            self._enter(best)

    def try_blend(self, recency: bool) -> None:
        with self._candidate(TwoStageRecipe.name):
            embeddings, linear = self._embeddings, self._linear
            if embeddings is None or linear is None:
                raise _PassedOver("it needs the embeddings and a linear model")
            name, refit = linear.fitted.recipe.name, embeddings.refit + linear.refit
            self._require_quick_lists(TwoStageRecipe.name)
            users = len(self._teaching.held_out.users)
            cost = sum(self._costs.ranking(part, users) for part in (name, TwoStageRecipe.name))
            cost += self._costs.ranker_training(users)
            self._require_time(cost + refit - self._budget.reserved)
            stages = Stages(embeddings.fitted, linear.fitted)
            recipe = TwoStageRecipe.over(stages, recency=recency)
            with self._budget.spending(cost):
                fitted, figures = self._blend(recipe, stages, cost)
            self._enter(_Entry(fitted, figures, refit, {"linear": name, "recency": recency}))

    def result(self) -> Fitted:
        assert self._best is not None
        winner = self._best.fitted.recipe.name
        for row in self._rows:
            row["chosen"] = row["candidate"] == winner
            if row["chosen"]:
                row["note"] = "the best on validation"
            elif row["candidate"] in self._figures:
                gaps = self._best.figures - self._figures[row["candidate"]]
                row["note"] = f"behind by {gaps.mean():.4f} ± {standard_error(gaps):.4f}"
        self._say(f"chose {winner}" + ", and is refitting it on all the data" * self._carved)
        return replace(self._best.fitted, history=self._rows)

    def _blend(self, recipe: TwoStageRecipe, stages: Stages, cost: float) -> tuple[Fitted, Tensor]:
        seed = self._run.seed
        if self._carved:
            fitted, figures = recipe.teach(self._graph, stages, self._teaching, seed)
            users = self._teaching.held_out.users
            return fitted, figures[torch.searchsorted(users, self._judging.held_out.users)]
        # The user's validation pairs may be judged on, but not learned from.
        inner = carve_validation(self._graph, seed)
        if inner is None:
            raise _PassedOver("there are too few interactions to teach its ranker")
        validation = replace(self._judging, held_out=inner[1])
        run = replace(self._quiet(cost), validation=validation, best=BestSoFar())
        taught = recipe.taught_by(recipe.choose(inner[0], run).scorer)
        fitted = taught.assemble(self._graph, stages)
        return fitted, per_user(self._judging, fitted.scorer)

    def _search(
        self,
        recipe: Recipe,
        grid: Mapping[str, Sequence[Any]],
        trial: float,
        refit: float,
        seconds: float,
    ) -> _Entry:
        """Climb the grid until that gains no more, or has taken these ``seconds``."""
        budget, best = self._budget, None
        needed = self._with_refit(trial, refit)
        self._require_time(needed)
        recipe.check_memory(self._graph, self._run)
        deadline = budget.spent + seconds

        def judge(settings: Settings) -> Tensor:
            nonlocal best
            best, figures = self._trial(recipe, settings, trial, refit, best)
            return figures

        def should_stop() -> bool:
            return budget.spent + budget.seconds(trial) > deadline or not budget.allows(needed)

        try:
            climb(grid, judge, should_stop)
        except MemoryError:
            if best is None:  # Else a larger setting did not fit, and the trials before it stand.
                raise
        assert best is not None
        return best

    def _lengthen(self, best: _Entry, count: int, cost_of: Callable[[int], float]) -> _Entry:
        """The best short trial of the embeddings for ``count`` epochs, unless those do harm."""

        def retried(epochs: int, errors: float, **changes: float) -> _Entry:
            cost, settings = cost_of(epochs), best.settings | changes | {"epochs": epochs}
            if self._budget.allows(self._with_refit(cost, cost)):
                with suppress(MemoryError):  # The trials before it stand.
                    return self._trial(SoftmaxRecipe(), settings, cost, cost, best, errors)[0]
            return best

        best = retried(count, errors=1.0)
        if best.settings["epochs"] < count:
            return retried(count // 2, errors=1.0)
        # A low temperature is slow to settle, so short trials tend to choose one step too high.
        line = SoftmaxRecipe.temperature, *_TEMPERATURES
        lower = [value for value in line if line[0] <= value < best.settings["temperature"]]
        if lower and self._num_judging >= _USERS_FOR_ONE_STEP:
            return retried(count, errors=0.0, temperature=max(lower))
        return best

    def _trial(
        self,
        recipe: Recipe,
        settings: Settings,
        cost: float,
        refit: float,
        best: _Entry | None,
        errors: float = 0.0,
    ) -> tuple[_Entry, Tensor]:
        """This trial, unless ``best`` leads it by so many paired ``errors``; and its figures."""
        run = self._quiet(cost)
        with self._budget.spending(cost):
            # Ctrl-C keeps the first trial as far as it got, and a later one only if it won.
            own = run if best is None else replace(run, best=BestSoFar())
            fitted = replace(recipe, **settings).fit(self._graph, own)
            entry = _Entry(fitted, per_user(self._judging, fitted.scorer), refit, settings)
        if best is not None:
            margin = errors and errors * standard_error(best.figures - entry.figures)
            if best.figure >= entry.figure + margin:
                return best, entry.figures
        if fitted.model is not None and isinstance(fitted.recipe, SoftmaxRecipe):
            run.best.adopt(fitted.model, fitted.recipe, fitted.history)
        return entry, entry.figures

    def _with_refit(self, trial: float, refit: float) -> float:
        """What a trial asks of the budget, were it to win."""
        return trial + max(refit - self._budget.reserved, 0) * self._carved

    def _quiet(self, cost: float) -> Run:
        shown = self._run.progress and cost > _SHOWN_SECONDS
        return replace(self._run, validation=self._judging, progress=shown)

    def _require_time(self, estimate: float) -> None:
        if not self._budget.allows(estimate):
            seconds = self._budget.seconds(estimate)
            raise _PassedOver(f"it would take about {seconds:,.0f} s, and time is short")

    def _require_quick_lists(self, name: str) -> None:
        seconds = self._costs.ranking(name, self._costs.users)
        if seconds > max(self._costs.usual_budget / 3, 300):
            raise _PassedOver(f"lists for all users would take about {seconds / 60:,.0f} minutes")

    def _enter(self, entry: _Entry) -> None:
        shown = (
            f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in entry.settings.items()
        )
        self._rows[-1] |= {"settings": ", ".join(shown), self._judging.metric: entry.figure}
        self._figures[entry.fitted.recipe.name] = entry.figures
        if self._best is None or entry.figure > self._best.figure:
            self._best, self._budget.reserved = entry, entry.refit * self._carved

    @contextmanager
    def _candidate(self, name: str) -> Iterator[None]:
        row: dict[str, Any] = {"candidate": name}
        start = time.perf_counter()
        self._rows.append(row)
        try:
            yield
        except (_PassedOver, MemoryError) as reason:
            row["note"] = f"not tried: {reason}"
            self._say(f"{name:<16} {row['note']}")
        else:
            row["seconds"] = time.perf_counter() - start
            figure = row[self._judging.metric]
            self._say(f"{name:<16} {figure:.4f} in {row['seconds']:.1f} s  {row['settings']}")

    def _say(self, line: str) -> None:
        if self._run.progress:
            tqdm.write(f"auto: {line}".rstrip(), file=sys.stderr)
