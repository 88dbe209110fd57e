"""Hold out the latest interactions."""

import warnings
from datetime import date

import numpy as np
import pandas as pd
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from pyg_rec._random import generator_for
from pyg_rec._wording import argument, worded
from pyg_rec.data.graph import EDGE, chronology, has_summed_weights, is_ordered
from pyg_rec.data.time_units import time_unit
from pyg_rec.transforms.per_user import share_counts, tail_masks, user_degrees
from pyg_rec.transforms.split import Split, check_shares

Moment = date | np.datetime64 | str


class TimeSplit(Split):
    """Split by time: train on the past, validate on what came next, and test on the latest part.

    Calling it on a graph returns ``(train, val, test)``, as for :class:`RandomSplit`. The graph
    needs a ``time`` on its edges, or ``ordered=True``. Equal times are ordered by row.

    A cut is a share or a date. A date is a ``datetime``, a ``pandas.Timestamp`` or ISO text such as
    ``"2024-03-01"``, in UTC unless it names a zone. The graph's times must then be dates, Unix
    times in seconds or a smaller unit, digits such as ``20240131``, or a spreadsheet's day numbers.

    Args:
        val: The share of validation interactions, or the date at which they begin.
        test: The share of test interactions, or the date at which they begin.
        per_user: Whether the shares are taken from the end of each user's interactions. Every user
            then keeps a training edge.

    Example:
        >>> import pandas as pd
        >>> from pyg_rec.data import EDGE, read_interactions
        >>> from pyg_rec.transforms import TimeSplit
        >>> days = pd.date_range("2024-03-01", "2024-03-10")
        >>> log = pd.DataFrame({"user": "ann", "item": range(10), "date": days})
        >>> graph = read_interactions(log, time="date", verbose=False)
        >>> train, val, test = TimeSplit(val="2024-03-06", test="2024-03-09")(graph)
        >>> [part[EDGE].edge_label_index[1].tolist() for part in (train, val, test)]
        [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9]]
    """

    def __init__(
        self, *, val: float | Moment = 0.1, test: float | Moment = 0.1, per_user: bool = False
    ) -> None:
        check_shares(*(0.0 if isinstance(cut, Moment) else cut for cut in (val, test)))
        if per_user and (isinstance(val, Moment) or isinstance(test, Moment)):
            raise ValueError(
                f"per_user=True takes shares, got val={val!r} and test={test!r}; a date is "
                "the same for every user, so leave per_user out"
            )
        self.val = _timestamp("val", val) if isinstance(val, Moment) else float(val)
        self.test = _timestamp("test", test) if isinstance(test, Moment) else float(test)
        self.per_user = per_user

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        if not is_ordered(graph):
            raise ValueError(
                "TimeSplit needs to know the order of the interactions: read them with time=, or "
                "with ordered=True if the rows are chronological. Otherwise use RandomSplit"
            )
        order = chronology(graph)
        if self.per_user:
            counts = share_counts(user_degrees(graph), self.val, self.test, generator_for(0))
            return tail_masks(graph, order, *counts)

        test_start = _start("test", self.test, graph, end=len(order))
        val_start = _start("val", self.val, graph, end=test_start)
        if val_start < 1:
            raise ValueError(
                f"val={self.val} and test={self.test} leave nothing to train on; hold out less"
            )
        if "time" not in graph[EDGE] and val_start < len(order):
            _warn_if_grouped_by_user(graph[EDGE].edge_index[0, order])
        if has_summed_weights(graph) and val_start < len(order):
            warnings.warn(
                "the weights of repeated interactions were summed when the table was read, so the "
                "training weights may include interactions after the cut; read the past and the "
                "future as two tables, or read with repeats=True",
                stacklevel=4,
            )
        return (
            index_to_mask(order[val_start:test_start], len(order)),
            index_to_mask(order[test_start:], len(order)),
        )


def _timestamp(name: str, moment: Moment) -> pd.Timestamp:
    # Left to itself, pandas takes 01/02/2024 for January, whatever the table's dates meant.
    timestamp = pd.to_datetime(moment, utc=True, errors="coerce", format="ISO8601")
    if pd.isna(timestamp):
        raise ValueError(f"{name} must be a share or a date such as '2024-03-01', got {moment!r}")
    return timestamp


def _start(name: str, cut: float | pd.Timestamp, graph: HeteroData, end: int) -> int:
    """Where, in chronological order, the part begins that ends at position ``end``."""
    store = graph[EDGE]
    if isinstance(cut, float):
        return end - int(cut * store.num_edges)
    if "time" not in store:
        raise ValueError(
            f"{name}={cut} is a date, but the graph has no times; read it with time=, "
            "or give a share"
        )
    unit = time_unit(store.time)
    seconds = store.time.double() if unit is None else unit.seconds(store.time)
    start = int((seconds < cut.timestamp()).sum())
    if not 0 < start < store.num_edges:
        first, last = (_shown(float(bound)) for bound in seconds.aminmax())
        raise ValueError(
            f"{argument(name, cut)} leaves nothing on one side of the cut, as the graph's times "
            f"run from {first} to {last}; choose a date after the first and no later than the last"
            + worded(", or give a share", "")
        )
    if start >= end:
        raise ValueError(
            f"no interaction lies between {name}={cut} and the start of the test edges; "
            f"choose an earlier {name}, or {name}=0"
        )
    return start


def _shown(seconds: float) -> str:
    """As a date, unless it is too early or too late to be meant as one."""
    if 1e8 < seconds < 1e10:
        return f"{pd.Timestamp(int(seconds), unit='s')}"
    return f"{seconds:.15g}"


def _warn_if_grouped_by_user(users: Tensor) -> None:
    num_runs = len(users.unique_consecutive())
    if 1 < num_runs < len(users) and num_runs == len(users.unique()):
        warnings.warn(
            "the rows are grouped by user, so one cut through them holds out whole users; "
            "pass per_user=True to hold out each user's latest interactions",
            stacklevel=5,
        )
