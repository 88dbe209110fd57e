"""Search a grid of settings with few fits, and tell a real gain from chance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyg_rec.evaluation.validation import Validation
from pyg_rec.scoring.scorer import Scorer

Settings = dict[str, Any]
Trial = tuple[Settings, Tensor]  # With each validation user's metric.

_MAX_SWEEPS = 2


def per_user(validation: Validation, scorer: Scorer) -> Tensor:
    return validation.per_user(scorer)


def on_few_users(validation: Validation, count: int, seed: int) -> Validation:
    return replace(validation, held_out=validation.held_out.of_few_users(count, seed))


def standard_error(differences: Tensor) -> float:
    return float(differences.std() / len(differences) ** 0.5) if len(differences) > 1 else torch.inf


def climb(
    grid: Mapping[str, Sequence[Any]],
    evaluate: Callable[[Settings], Tensor],
    should_stop: Callable[[], bool] = lambda: False,
) -> list[Trial]:
    """Hill-climb a grid: from each setting's first value, step on while the metric improves.

    ``evaluate`` gives each validation user's metric. The trials are returned in the order in which
    they ran.
    """
    trials: dict[tuple[Any, ...], Trial] = {}

    def value_of(settings: Settings) -> float:
        key = tuple(settings.values())
        if key not in trials:
            if trials and should_stop():
                return -torch.inf
            trials[key] = settings, evaluate(settings)
        return float(trials[key][1].mean())

    best = {name: values[0] for name, values in grid.items()}
    value_of(best)
    for name in list(grid) * _MAX_SWEEPS:
        line = sorted(set(grid[name]))
        at = line.index(best[name])
        for onward in (line[at + 1 :], line[:at][::-1]):
            for value in onward:
                if value_of(best | {name: value}) <= value_of(best):
                    break
                best = best | {name: value}
            if best[name] != line[at]:
                break
    return list(trials.values())


def best_of(trials: Sequence[Trial], evidence: float = 0.0) -> Trial:
    """Return the best trial, or the first if it is within ``evidence`` paired standard errors."""
    best = max(trials, key=lambda trial: float(trial[1].mean()))
    gains = best[1] - trials[0][1]
    return trials[0] if evidence and gains.mean() <= evidence * standard_error(gains) else best
