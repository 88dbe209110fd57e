"""Infer the unit of a graph's times from their size, since numbers are kept as they were read."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

_SAMPLE = 1000
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # By number of digits.
_PER_SECOND = {"nanoseconds": 10**9, "microseconds": 10**6, "milliseconds": 10**3, "seconds": 1}
_EARLIEST_UNIX = 10**8  # Seconds, in 1973. A thousand times that is the year 5138.
_SHEET_EPOCH = 25_569  # A spreadsheet's number for 1 January 1970.
_USUAL_DAYS = (32_874, 58_440)  # From 1990 to 2060.


class TimeUnit(NamedTuple):
    name: str
    per_second: float = 1
    epoch: int = 0
    digits: str | None = None  # A format, for dates that are written as one number.

    def seconds(self, time: Tensor) -> Tensor:
        """Unix seconds, as ``float64``."""
        if self.digits is None:
            # Rounded, or a midnight given in days could come out just before midnight.
            return ((time.double() - self.epoch) / self.per_second).round(decimals=5)
        values, codes = time.unique(return_inverse=True)
        seconds = _unpacked(values.cpu().numpy(), self.digits)
        if np.isnan(seconds).any():
            odd = values[np.isnan(seconds).argmax()].item()
            raise ValueError(
                f"the times are {self.name}, but {odd} is not a valid date; correct or remove its "
                "rows"
            )
        return torch.tensor(seconds, device=time.device)[codes]


SHEET_DAYS = TimeUnit("a spreadsheet's day numbers", 1 / 86_400, _SHEET_EPOCH)


def time_unit(time: Tensor) -> TimeUnit | None:
    """``None`` for numbers that are no kind of date, such as a counter."""
    sample = time[:: len(time) // _SAMPLE + 1].double().cpu().numpy()
    usual = float(np.median(sample))
    digits = _PACKED.get(len(f"{usual:.0f}"))
    if (
        digits
        and f"{usual:.0f}"[:2] in ("19", "20")
        and np.isfinite(_unpacked(sample, digits)).all()
    ):
        return TimeUnit(f"dates written as digits, like {sample[0]:.0f}", digits=digits)
    for name, per_second in _PER_SECOND.items():
        if usual > _EARLIEST_UNIX * per_second:
            return TimeUnit(f"{'dates or ' * (per_second == 1)}Unix times in {name}", per_second)
    if _USUAL_DAYS[0] <= sample.min() and sample.max() <= _USUAL_DAYS[1]:
        return SHEET_DAYS
    return None


def _unpacked(numbers: np.ndarray, digits: str) -> np.ndarray:
    text = pd.Series([f"{number:.0f}" for number in numbers.tolist()])
    dates = pd.to_datetime(text, format=digits, errors="coerce")
    return (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy()
