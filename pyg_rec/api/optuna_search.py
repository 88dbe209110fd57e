"""Chooses the hyperparameters of the next trial. This is the only module that uses Optuna."""

import logging
import math
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from pyg_rec._extras import missing_extra
from pyg_rec._random import derived_seed

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.samplers import BaseSampler

Point = dict[str, Any]  # A trial's settings for Optuna: a choice from a list is its position.

_RANDOM_TRIALS = 5  # Before TPE takes over. Optuna's 10 would be half of a usual search.
_REPEATS_WHEN_EXHAUSTED = 500


class OptunaSearch:
    """Iterates over points that were not tried yet, and ends when it finds no more."""

    def __init__(self, space: Mapping[str, Any], seed: int) -> None:
        samplers = _optuna().samplers
        self._lists = {name: values for name, values in space.items() if isinstance(values, list)}
        self._distributions = {name: _distribution(name, values) for name, values in space.items()}
        self._study = _quiet_study(
            samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=derived_seed(seed, 0))
        )
        self._fallback = _quiet_study(samplers.RandomSampler(seed=derived_seed(seed, 1)))
        self._tried: list[Point] = []

    def __iter__(self) -> Iterator[Point]:
        while True:
            # With few choices TPE repeats its best point, so fall back to random draws.
            studies = [self._study] + [self._fallback] * _REPEATS_WHEN_EXHAUSTED
            points = (self._draw(study) for study in studies)
            if (point := next((new for new in points if new not in self._tried), None)) is None:
                return
            yield point

    def settings_at(self, point: Point) -> dict[str, Any]:
        return {
            name: self._lists[name][value] if name in self._lists else value
            for name, value in point.items()
        }

    def point_of(self, settings: Mapping[str, Any]) -> Point | None:
        """Return the point for these settings, or ``None`` if they are outside the space."""
        try:
            point = {
                name: self._lists[name].index(value) if name in self._lists else value
                for name, value in settings.items()
            }
            _optuna().create_trial(params=point, distributions=self._distributions, value=0.0)
        except ValueError:
            return None
        return point

    def report(self, point: Point, metric: float) -> None:
        """A failed trial's metric is NaN. It counts as 0, so that the search moves away from it."""
        self._tried.append(point)
        value = 0.0 if math.isnan(metric) else metric
        self._study.add_trial(
            _optuna().create_trial(params=point, distributions=self._distributions, value=value)
        )

    def _draw(self, study: "Study") -> Point:
        trial = study.ask(self._distributions)
        # Samplers ignore a failed trial. Those that are run come back through `report`.
        study.tell(trial, state=_optuna().trial.TrialState.FAIL)
        return trial.params


def _distribution(name: str, values: Any) -> "BaseDistribution":
    kinds = _optuna().distributions
    if isinstance(values, kinds.BaseDistribution):
        return values
    if isinstance(values, list) and values:
        # By position, since Optuna's choices cannot be samplers, functions or tuples.
        return kinds.CategoricalDistribution(range(len(values)))
    if not _is_range(values):
        raise ValueError(
            f"space[{name!r}] must be a list of choices, a tuple (low, high) of numbers with low "
            f"below high, or an Optuna distribution; got {values!r}"
        )
    low, high = values
    log = 0 < 10 * low <= high
    if isinstance(low, Integral) and isinstance(high, Integral):
        return kinds.IntDistribution(int(low), int(high), log=log)
    return kinds.FloatDistribution(low, high, log=log)


def _is_range(values: Any) -> bool:
    return (
        isinstance(values, tuple)
        and len(values) == 2
        and all(isinstance(end, Real) and not isinstance(end, bool) for end in values)
        and -math.inf < values[0] < values[1] < math.inf
    )


def _quiet_study(sampler: "BaseSampler") -> "Study":
    """Create a study without Optuna's log message, and leave its shared logger unchanged."""
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        return _optuna().create_study(direction="maximize", sampler=sampler)
    finally:
        logger.setLevel(level)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise missing_extra("tune", "tune") from error
    return optuna
