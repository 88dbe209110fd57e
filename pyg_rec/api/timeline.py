"""Split a graph at points in time, so that no training graph holds a trace of later rows."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._wording import argument, named
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    REV_EDGE,
    USER,
    Task,
    all_rows,
    from_rows,
    has_labels,
    has_summed_weights,
    keep_edges,
    merge_repeats,
    set_edges,
    without_log,
)
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.data.kcore import kcore
from pyg_rec.data.time_units import time_unit

Cut = date | np.datetime64 | str | float


class Timeline:
    """A graph's rows, and the test period after each of ``cuts``. The constructor checks both.

    Attributes:
        graph: The whole graph, as it would have been read with ``repeats``.
        periods: The start and end of each test period, by the cut's name.
    """

    def __init__(
        self, graph: HeteroData, cuts: Cut | Iterable[Cut], horizon: Any, repeats: bool | None
    ) -> None:
        if "time" not in graph[EDGE]:
            raise ValueError(
                "backtest needs the time of each interaction; read the table with "
                f"{argument('time')} set to the name of its time column"
            )
        if has_labels(graph):
            raise ValueError(
                "graph is one part of a split; pass backtest the graph of all interactions"
            )
        self.graph = _with_repeats(graph, repeats)
        self._task, self._rows = Task.of(self.graph), _rows(graph)
        self._rows.read_options = getattr(self.graph, "read_options", None)
        is_one = isinstance(cuts, str) or not isinstance(cuts, Iterable)
        moments = [_moment(cut) for cut in ([cuts] if is_one else cuts)]  # type: ignore[union-attr]
        if not moments or len({type(moment) for moment in moments}) > 1:
            raise ValueError(
                f"{named('cuts')} must hold one or more dates, or one or more numbers, and not a "
                f"mix; got {cuts!r}"
            )
        self._are_dates = isinstance(moments[0], pd.Timestamp)
        self._unit = time_unit(graph[EDGE].time) if self._are_dates else None
        self._times = self._clock(self._rows[EDGE].time)
        starts = sorted({m.timestamp() if self._are_dates else m for m in moments})
        ends = [*starts[1:], math.inf]
        if horizon is not None:
            ends = [start + self._length(horizon) for start in starts]
        self.periods = {self._name(s): (s, end) for s, end in zip(starts, ends, strict=True)}
        times = self._times[self._task.is_target(self._rows[EDGE].kind)]
        for name, (start, end) in self.periods.items():
            has_past = (times < start).any()
            if not (has_past and ((times >= start) & (times < end)).any()):
                show = "{:.15g}".format if self._unit is None else self._name
                first, last = (show(float(bound)) for bound in times.aminmax())
                raise ValueError(
                    f"the cut {name} has nothing to {'test' if has_past else 'train'} on; the "
                    f"interactions run from {first} to {last}, so change {named('cuts')}"
                )

    def past(
        self, start: float, min_interactions: int | None, *, keep_nodes: bool = False
    ) -> HeteroData:
        """Return the graph that the rows before ``start`` would make if they were read alone.

        With ``keep_nodes``, it has the same rows, but all the nodes and event types of ``graph``.
        """
        rows = keep_edges(self._rows, self._times < start)
        for way, store in rows.edge_items():
            if way not in (EDGE, REV_EDGE) and "time" in store:
                rows = rows.edge_subgraph({way: self._clock(store.time) < start})
        if not keep_nodes:
            rows = _renumbered(rows)
        if min_interactions is not None:
            # The k-core only selects rows. Items in a table of features stay, as in the reader.
            core = kcore(self._graph_of(rows), min_interactions, min_interactions)
            has_user, has_item = (
                IdMap.of(core, side).indices(IdMap.of(rows, side).ids) >= 0 for side in (USER, ITEM)
            )
            users, items = rows[EDGE].edge_index
            rows = keep_edges(rows, has_user[users] & has_item[items])
            if not keep_nodes:
                rows = _renumbered(rows, np.unique)
        if keep_nodes and self._task.kinds:
            return from_rows(rows, self._task)
        return self._graph_of(rows)

    def future(self, start: float, end: float) -> HeteroData:
        """Return the pairs to predict, as a separate table would give them."""
        is_target = self._task.is_target(self._rows[EDGE].kind)
        in_period = (self._times >= start) & (self._times < end)
        future = _merged(_renumbered(keep_edges(self._rows, is_target & in_period)))
        future.read_options = None  # Its ids are those of the past, even if they number baskets.
        return future

    def describe(self, start: float, end: float) -> str:
        return f"the rows from {self._name(start)}" + f" until {self._name(end)}" * (end < math.inf)

    def _graph_of(self, rows: HeteroData) -> HeteroData:
        if not self._task.kinds:
            return _merged(rows)
        rows = copy.copy(rows)  # Drop the event types that appear only after the cut.
        used, rows[EDGE].kind = rows[EDGE].kind.unique(return_inverse=True)
        kinds = tuple(self._task.kinds[at] for at in used.tolist())
        targets = tuple(kind for kind in self._task.targets if kind in kinds)
        return from_rows(rows, replace(self._task, kinds=kinds, targets=targets))

    def _clock(self, time: Tensor) -> Tensor:
        return time.double() if self._unit is None else self._unit.seconds(time)

    def _length(self, horizon: Any) -> float:
        length = math.nan
        if not self._are_dates:
            length = pd.to_numeric(horizon, errors="coerce")
        elif math.isnan(pd.to_numeric(str(horizon), errors="coerce")):  # 7 would be nanoseconds.
            length = pd.to_timedelta(horizon, errors="coerce").total_seconds()
        if not length > 0:
            example = "a length of time such as '7 days'" if self._are_dates else "a number above 0"
            raise ValueError(f"{named('horizon')} must be {example}, got {horizon!r}")
        return float(length)

    def _name(self, moment: float) -> str:
        if not (self._are_dates and abs(moment) < 9e9):  # The range of pandas' nanoseconds.
            return f"{moment:.15g}"
        return str(pd.Timestamp(round(moment * 1e6), unit="us")).removesuffix(" 00:00:00")


def _moment(cut: Any) -> Any:
    if isinstance(cut, Real) and math.isfinite(cut):
        return float(cut)
    # Require ISO dates: pandas would read 01/02/2024 as January, even if the table is day-first.
    is_date = isinstance(cut, date | np.datetime64 | str)
    moment = pd.to_datetime(cut, utc=True, errors="coerce", format="ISO8601") if is_date else None
    if pd.isna(moment):
        raise ValueError(f"{named('cuts')} must be dates such as '2024-03-01', got {cut!r}")
    return moment


def _with_repeats(graph: HeteroData, repeats: bool | None) -> HeteroData:
    task = Task.of(graph)
    if repeats is None or repeats == task.repeats:
        return graph
    if repeats is not False:
        raise ValueError(f"repeats={repeats!r} needs a graph that was read with repeats=True")
    if task.has_named_kinds:
        graph = copy.copy(graph)
        graph.repeats = False
    else:
        graph = without_log(graph)
    if hasattr(graph, "read_options"):
        graph.read_options = copy.deepcopy(graph.read_options)
        graph.read_options["arguments"].pop("repeats", None)
    return graph


def _rows(graph: HeteroData) -> HeteroData:
    """Return all rows, without anything that the reader computed from both sides of a cut."""
    rows = all_rows(graph)
    rows.read_report = rows.split_at_random = None  # None removes them.
    if has_summed_weights(graph):
        warnings.warn(
            "the weights are left out, since the weights of repeated interactions were summed and "
            "may include interactions after a cut; to keep them, read the table with repeats=True "
            "and pass repeats=False to backtest",
            stacklevel=4,
        )
        set_edges(rows, {key: value for key, value in rows[EDGE].items() if key != "edge_weight"})
    return rows


def _merged(rows: HeteroData) -> HeteroData:
    plain = copy.copy(rows)
    set_edges(plain, {key: value for key, value in rows[EDGE].items() if key != "kind"})
    return merge_repeats(plain)


def _renumbered(
    rows: HeteroData, distinct: Callable[[np.ndarray], np.ndarray] = pd.unique
) -> HeteroData:
    """Keep the nodes that have a row, in order of appearance, and then those with features.

    The number and order of nodes decide a model's initial weights, its negatives and its ties.
    """
    kept, ids = {}, {}
    for side, nodes in zip((USER, ITEM), rows[EDGE].edge_index.numpy(), strict=True):
        own, order = IdMap.of(rows, side).ids, distinct(nodes)
        if (table := Attributes.of(rows, side)) is not None:
            described = np.setdiff1d(np.flatnonzero(table.has_features()), order)
            order = np.concatenate([order, described[own[described].argsort()]])
        kept[side], ids[side] = torch.from_numpy(order), IdMap(own[order])
    rows = rows.subgraph(kept)
    for side, own_ids in ids.items():
        set_ids(rows, side, own_ids)
    return rows
