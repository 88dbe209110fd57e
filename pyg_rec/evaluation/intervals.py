"""Confidence intervals for the difference between two models, paired by user."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95


class Difference(NamedTuple):
    """The mean of some users' differences, and its confidence interval."""

    difference: float
    low: float
    high: float
    users: int

    @property
    def significant(self) -> bool:
        return self.low > 0 or self.high < 0

    def sentence(self, first: str, second: str, metric: str, higher_is_better: bool = True) -> str:
        """State the result in words. The difference is that of ``first`` minus ``second``."""
        if self.users < 2:
            return f"Too few users have a value of {metric} to compare {first} with {second}."
        if self.low == self.high == 0:
            return f"{first} and {second} have the same {metric} for all {self.users:,} users."
        gain, low, high = self[:3]
        if gain < 0:
            first, second, gain, low, high = second, first, -gain, -high, -low
        if not higher_is_better:
            first, second, metric = second, first, f"{metric}, where lower is better"
        # A bound that was rounded to 0 would seem to contradict the words.
        digits = min(max(4, -math.floor(math.log10(abs(low) or 1))), 8)
        size = (
            f"{gain:.{digits}f} in {metric} ({LEVEL:.0%} interval {low:.{digits}f} to "
            f"{high:.{digits}f}, over {self.users:,} users)"
        )
        if self.significant:
            return f"{first} beats {second} by {size}, which is statistically significant."
        return f"{first} leads {second} by {size}, which is not statistically significant."


def paired_difference(differences: np.ndarray, by_seed: Iterable[np.ndarray] = ()) -> Difference:
    """Return Student's interval for the mean of each user's difference. NaN marks no value.

    Often two models differ for only a few users, and then four wins and no loss would pass for
    proof. So the variance counts one more win and one more loss, of the usual size.

    Each array of ``by_seed`` has a mean over the users for each seed, and is independent of the
    other arrays. The variance of its mean is added, with Satterthwaite's degrees of freedom.
    """
    values = differences[~np.isnan(differences)]
    count = len(values)
    if count < 2:
        return Difference(float(values[0]) if count else math.nan, math.nan, math.nan, count)
    mean, usual_square = float(values.mean()), values @ values / max(np.count_nonzero(values), 1)
    variance = (np.square(values - mean).sum() + 2 * usual_square) / (count - 1)
    parts = [(variance / count, count - 1)]  # Variances of the mean, and their degrees of freedom.
    for means in (one[~np.isnan(one)] for one in by_seed):
        if len(means) > 1 and np.ptp(means) > 0:
            parts.append((means.var(ddof=1) / len(means), len(means) - 1))
    if not variance:  # The two models agree for every user.
        return Difference(mean, mean, mean, count)
    total = sum(part for part, _ in parts)
    freedom = 1 / sum((part / total) ** 2 / own for part, own in parts)
    margin = float(stdtrit(freedom, (1 + LEVEL) / 2) * math.sqrt(total))
    return Difference(mean, mean - margin, mean + margin, count)
