"""Confidence intervals for the difference between two models, paired by user."""

import math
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

    def sentence(self, first: str, second: str, metric: str) -> str:
        """State the result in words. The difference is that of ``first`` minus ``second``."""
        if self.users < 2:
            return f"Too few users have a value of {metric} to compare {first} with {second}."
        if self.low == self.high == 0:
            return f"{first} and {second} have the same {metric} for all {self.users:,} users."
        gain, low, high = self[:3]
        if gain < 0:
            first, second, gain, low, high = second, first, -gain, -high, -low
        # A bound that was rounded to 0 would seem to contradict the words.
        digits = min(max(4, -math.floor(math.log10(abs(low) or 1))), 8)
        size = (
            f"{gain:.{digits}f} in {metric} ({LEVEL:.0%} interval {low:.{digits}f} to "
            f"{high:.{digits}f}, over {self.users:,} users)"
        )
        if self.significant:
            return f"{first} beats {second} by {size}, which is statistically significant."
        return f"{first} leads {second} by {size}, which is not statistically significant."


def paired_difference(differences: np.ndarray) -> Difference:
    """Return Student's interval for the mean of each user's difference. NaN marks no value.

    Often two models differ for only a few users, and then four wins and no loss would pass for
    proof. So the variance counts one more win and one more loss, of the usual size.
    """
    values = differences[~np.isnan(differences)]
    count = len(values)
    if count < 2:
        return Difference(float(values[0]) if count else math.nan, math.nan, math.nan, count)
    mean, usual_square = float(values.mean()), values @ values / max(np.count_nonzero(values), 1)
    variance = (np.square(values - mean).sum() + 2 * usual_square) / (count - 1)
    margin = float(stdtrit(count - 1, (1 + LEVEL) / 2) * math.sqrt(variance / count))
    return Difference(mean, mean - margin, mean + margin, count)
