"""Refit at several dates, and measure each fit on what came next."""

import json
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import CPU
from pyg_rec._wording import named
from pyg_rec.api.charts import backtest_figure
from pyg_rec.api.comparing import compare, make_entries
from pyg_rec.api.comparison import Comparison, records
from pyg_rec.api.cuts import Cut, Timeline
from pyg_rec.api.evaluator import list_options
from pyg_rec.data.graph import EDGE, graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.held_out import LeftOutWarning
from pyg_rec.evaluation.segments import ALL_USERS, NEW_USERS
from pyg_rec.recipes.base import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KNOWN_USERS = "known users"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """Printing it gives each cut's figures, and whether its winner's lead is more than chance.

    Attributes:
        comparisons: The :class:`Comparison` of each cut, by a name such as ``"2024-03-01"``.
    """

    comparisons: dict[str, Comparison]

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each cut, recipe and seed: its metrics, ``parameters`` and ``seconds``."""
        return self._stacked(lambda one: one.runs).reset_index("cut").reset_index(drop=True)

    @property
    def segments(self) -> pd.DataFrame:
        """Each cut's ``segments``, by cut, segment and recipe."""
        return self._stacked(lambda one: one.segments)

    def differences(self, baseline: str | None = None, **keywords: Any) -> pd.DataFrame:
        """Give the rows of each cut's :meth:`Comparison.differences`, with a column ``cut``."""
        rows = self._stacked(lambda one: one.differences(baseline, **keywords))
        return rows.reset_index("cut").reset_index(drop=True)

    def to_json(self) -> str:
        """Return one object with each cut's rows as ``measured_on``, and the three frames."""
        periods = {cut: one.measured_on for cut, one in self.comparisons.items()}
        frames = {"runs": self.runs, "differences": self.differences()}
        frames["segments"] = self.segments.reset_index()
        return json.dumps({"measured_on": periods} | {k: records(v) for k, v in frames.items()})

    def plot(
        self, path: str | PathLike[str] | None = None, *, metric: str | None = None
    ) -> "Figure":
        """Draw each recipe's ``metric`` over the cuts, with a panel for each segment.

        The metric is NDCG by default. It needs the ``plot`` extra.
        """
        metric = metric or self._lead_metric
        check_choice("metric", metric, list(self.runs.columns[3:]))
        values = self._by_segment(metric)
        cuts, recipes = (values.index.unique(level) for level in range(2))
        panels = {name: values[name].unstack().loc[cuts, recipes] for name in values}
        figure = backtest_figure(
            panels, metric, "Refitted at each cut, and tested on what followed"
        )
        if path is not None:
            figure.savefig(Path(path).expanduser(), dpi=130)
        return figure

    @property
    def _lead_metric(self) -> str:
        return next(iter(self.comparisons.values()))._lead_metric

    def _stacked(self, part: Callable[[Comparison], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({cut: part(one) for cut, one in self.comparisons.items()}, names=["cut"])

    def _by_segment(self, metric: str) -> pd.DataFrame:
        """A row for each cut and recipe. The first column is the default figure."""
        known = self.runs.groupby(["cut", "recipe"], sort=False)[metric].mean()
        segments, columns = self.segments, {}
        if metric in segments:
            for name, values in segments[metric].groupby("segment", sort=False):
                columns[name] = values.droplevel("segment")
            # Where a cut has only new users, its default figure is theirs.
            users = segments.users.unstack("segment").reindex(known.index)
            known = known.where(users[ALL_USERS] > users[NEW_USERS])
        return pd.DataFrame({_KNOWN_USERS: known, **columns}, known.index).dropna(axis=1, how="all")

    def __repr__(self) -> str:
        table = self._by_segment(self._lead_metric).rename_axis([None, None])
        text = table.to_string(float_format="{:.4f}".format, na_rep="-")
        verdicts = [
            f"{cut}: {verdict}"
            for cut, one in self.comparisons.items()
            for verdict in one._verdicts()[:1]
        ]
        return "\n".join(
            [f"{self._lead_metric} after each cut", text, *[""][: len(verdicts)], *verdicts]
        )


def backtest(
    graph: HeteroData,
    recipes: Iterable[Any] | Mapping[str, Any],
    cuts: Cut | Iterable[Cut],
    *,
    horizon: str | timedelta | float | None = None,
    seeds: int | Iterable[int] = 1,
    min_interactions: int | None = None,
    repeats: bool | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Backtest:
    """Refit recipes at each of several dates, and measure them on the rows that came next.

    A fit sees no later row, and no user, item or kind of event that only later rows have.

    Args:
        graph: All interactions, with their times.
        recipes: Names, factories or a mapping, as for ``compare``.
        cuts: Dates such as ``"2024-03-01"``, in UTC unless they name a zone; or numbers in the
            unit of the graph's times. A row at the moment of a cut is after it.
        horizon: How long each test lasts, such as ``"7 days"``. By default it lasts until the next
            cut, and the last one until the end.
        seeds: How many, or which.
        min_interactions: Train on the k-core of each past.
        repeats: ``False`` merges each pair's rows after each cut. Read a table with weights with
            ``repeats=True`` and pass this, so that no later row adds to a weight.
        progress: Whether to report on standard error.
        **keywords: Those of ``compare``: ``k``, ``metrics``, ``device``, settings of the recipes,
            and options of ``recommend``.

    Returns:
        A :class:`Backtest`, to print or to plot.
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    if fixed := keywords.keys() & {"test", "val", "protocol"}:
        raise ValueError(f"backtest takes no {min(fixed)}: it ranks all items after each cut")
    if min_interactions is not None:
        check_count(named("min_interactions"), min_interactions)
    keywords = {"device": graph[EDGE].edge_index.device, **keywords, **list_options(keywords)}
    recipes = list(recipes) if isinstance(recipes, Iterator) else recipes
    settings = {key: v for key, v in keywords.items() if key not in ("k", "metrics", "device")}
    for label, entry in make_entries(recipes, settings, None, graph).items():
        if not isinstance(entry.source, Recipe) or entry.source.holds_model:
            raise ValueError(
                f"{label} cannot be made afresh for each cut; give backtest a recipe, such as a "
                "fitted model's .recipe, or a function that builds a Model from the graph"
            )
    timeline, comparisons = Timeline(graph_on(graph, CPU), cuts, horizon, repeats), {}
    for cut, period in timeline.periods.items():
        if progress:
            print(f"cut {cut}", file=sys.stderr)
        try:
            past, future = timeline.past(period[0], min_interactions), timeline.future(*period)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", LeftOutWarning)  # The segments have those pairs.
                one = compare(
                    past, recipes, test=future, seeds=seeds, progress=progress, **keywords
                )
        except ValueError as error:
            raise ValueError(f"at the cut {cut}, {error}") from error
        comparisons[cut] = replace(one, measured_on=timeline.describe(*period))
    return Backtest(comparisons)
