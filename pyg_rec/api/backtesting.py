"""``backtest``: refit at several dates, and test each fit on the interactions that followed."""

import json
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_count
from pyg_rec._devices import CPU, DeviceName
from pyg_rec._wording import named
from pyg_rec.api.charts import backtest_figure
from pyg_rec.api.comparing import compare, make_entries
from pyg_rec.api.comparison import Comparison, checked_metrics, records
from pyg_rec.api.evaluator import list_options
from pyg_rec.api.timeline import Cut, Timeline
from pyg_rec.data.graph import EDGE, graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec
from pyg_rec.evaluation.held_out import LeftOutWarning
from pyg_rec.evaluation.segments import ALL_USERS, NEW_USERS
from pyg_rec.recipes.base import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KNOWN_USERS = "known users"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """Hold the results of ``backtest``.

    Print it to see each recipe's NDCG by cut and by segment, and whether the best recipe's lead at
    each cut is statistically significant.

    Attributes:
        comparisons: A dict from each cut's name, such as ``"2024-03-01"``, to its
            :class:`Comparison`.

    Example:
        >>> import pandas as pd, pyg_rec
        >>> log = pd.DataFrame({
        ...     "user": ["ann", "bob", "bob", "cy", "ann", "cy"],
        ...     "item": ["tea", "tea", "jam", "tea", "jam", "jam"],
        ...     "day": ["2024-01-05"] * 4 + ["2024-02-05", "2024-03-05"],
        ... })
        >>> data = pyg_rec.read_interactions(log, time="day", verbose=False)
        >>> result = pyg_rec.backtest(data, ["popularity"], "2024-02-01", progress=False)
        >>> result.comparisons["2024-02-01"].measured_on
        'the rows from 2024-02-01'
    """

    comparisons: dict[str, Comparison]

    @property
    def runs(self) -> pd.DataFrame:
        """The ``runs`` of every cut's :class:`Comparison` in one frame, with a ``cut`` column."""
        return self._stacked(lambda one: one.runs).reset_index("cut").reset_index(drop=True)

    @property
    def segments(self) -> pd.DataFrame:
        """The ``segments`` of every cut in one frame, indexed by cut, segment and recipe."""
        return self._stacked(lambda one: one.segments)

    def differences(
        self,
        baseline: str | None = None,
        *,
        metrics: str | Sequence[str] | None = None,
        segment: str | None = None,
    ) -> pd.DataFrame:
        """Compute the differences between recipes at each cut, with 95% confidence intervals.

        Args:
            baseline: The label to compare every other recipe with. By default, all pairs are
                compared.
            metrics: A metric or a list of metrics. The default is all that have a value for each
                user.
            segment: The name of a segment, such as ``"new users"``, to compare on. The default is
                the users that the metrics in ``runs`` are averaged over.

        Returns:
            The frames of :meth:`Comparison.differences` for all cuts, with a ``cut`` column.

        Example:
            >>> import pandas as pd, pyg_rec
            >>> log = pd.DataFrame({
            ...     "user": ["ann", "bob", "bob", "cy", "ann", "cy"],
            ...     "item": ["tea", "tea", "jam", "tea", "jam", "jam"],
            ...     "day": ["2024-01-05"] * 4 + ["2024-02-05", "2024-03-05"],
            ... })
            >>> data = pyg_rec.read_interactions(log, time="day", verbose=False)
            >>> recipes = {"popularity": {}, "ease": {"l2": 1.0}}
            >>> result = pyg_rec.backtest(data, recipes, "2024-02-01", progress=False)
            >>> rows = result.differences("popularity", metrics="recall@20")
            >>> rows[["cut", "recipe", "difference", "significant"]].values.tolist()
            [['2024-02-01', 'ease', 0.0, False]]
        """
        rows = self._stacked(
            lambda one: one.differences(baseline, metrics=metrics, segment=segment)
        )
        return rows.reset_index("cut").reset_index(drop=True)

    def to_json(self) -> str:
        """Serialise the results as JSON.

        Returns:
            The text of one object. ``measured_on`` describes the test period of each cut, and
            ``runs``, ``differences`` and ``segments`` are lists of rows.

        Example:
            >>> import json, pandas as pd, pyg_rec
            >>> log = pd.DataFrame({
            ...     "user": ["ann", "bob", "bob", "cy", "ann", "cy"],
            ...     "item": ["tea", "tea", "jam", "tea", "jam", "jam"],
            ...     "day": ["2024-01-05"] * 4 + ["2024-02-05", "2024-03-05"],
            ... })
            >>> data = pyg_rec.read_interactions(log, time="day", verbose=False)
            >>> result = pyg_rec.backtest(data, ["popularity"], "2024-02-01", progress=False)
            >>> json.loads(result.to_json())["measured_on"]
            {'2024-02-01': 'the rows from 2024-02-01'}
        """
        periods = {cut: one.measured_on for cut, one in self.comparisons.items()}
        frames = {"runs": self.runs, "differences": self.differences()}
        frames["segments"] = self.segments.reset_index()
        return json.dumps({"measured_on": periods} | {k: records(v) for k, v in frames.items()})

    def plot(
        self, path: str | PathLike[str] | None = None, *, metrics: str | Sequence[str] | None = None
    ) -> "Figure":
        """Plot metrics over the cuts, with a line for each recipe and a panel for each segment.

        It needs the ``plot`` extra, which installs Matplotlib.

        Args:
            path: A file to save the chart to, if any. Its extension selects the format.
            metrics: The metric, or the list of metrics, to plot. The default is NDCG.

        Returns:
            The Matplotlib figure.

        Example:
            >>> import pandas as pd, pyg_rec
            >>> log = pd.DataFrame({
            ...     "user": ["ann", "bob", "bob", "cy", "ann", "cy"],
            ...     "item": ["tea", "tea", "jam", "tea", "jam", "jam"],
            ...     "day": ["2024-01-05"] * 4 + ["2024-02-05", "2024-03-05"],
            ... })
            >>> data = pyg_rec.read_interactions(log, time="day", verbose=False)
            >>> result = pyg_rec.backtest(data, ["popularity"], "2024-02-01", progress=False)
            >>> [axes.get_title() for axes in result.plot(metrics="recall@20").axes[:2]]
            ['known users', 'all users']
        """
        panels = {}
        for metric in checked_metrics(metrics, list(self.runs.columns[3:])) or [self._lead_metric]:
            values = self._by_segment(metric)
            cuts, recipes = (values.index.unique(level) for level in range(2))
            panels[metric] = {name: values[name].unstack().loc[cuts, recipes] for name in values}
        figure = backtest_figure(panels, "Refitted at each cut, and tested on what followed")
        if path is not None:
            figure.savefig(Path(path).expanduser(), dpi=130)
        return figure

    @property
    def _lead_metric(self) -> str:
        return next(iter(self.comparisons.values()))._lead_metric

    def _stacked(self, part: Callable[[Comparison], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({cut: part(one) for cut, one in self.comparisons.items()}, names=["cut"])

    def _by_segment(self, metric: str) -> pd.DataFrame:
        """Return a row for each cut and recipe, and a column for known users and each segment."""
        known = self.runs.groupby(["cut", "recipe"], sort=False)[metric].mean()
        segments, columns = self.segments, {}
        if metric in segments:
            for name, values in segments[metric].groupby("segment", sort=False):
                columns[name] = values.droplevel("segment")
            # If a cut has only new users, its overall metric is not about known users.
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
    k: int | Iterable[int] | None = None,
    metrics: MetricSpec | Iterable[MetricSpec] | None = None,
    device: DeviceName | None = None,
    progress: bool = True,
    **settings: Any,
) -> Backtest:
    """Refit recipes at several dates, and test each fit on the interactions that followed.

    Each date is called a cut. A fit sees no interaction from its cut onwards, and no user, item or
    event type that first appears then, except those in a table of features.

    Args:
        graph: All interactions, with their times.
        recipes: A list of recipe names or factories, or a dict by label, as for ``compare``. Fitted
            models, ``Model`` instances and tables of recommendations are refused, since they cannot
            be refitted from scratch.
        cuts: One or more dates such as ``"2024-03-01"``, which are in UTC unless they name a time
            zone; or numbers in the unit of the graph's times. An interaction at exactly the time of
            a cut belongs to its test period.
        horizon: The length of each test period, such as ``"7 days"``, or a number if the cuts are
            numbers. By default a period lasts until the next cut, and the last one until the data
            ends.
        seeds: The number of seeds, or a list of seeds.
        min_interactions: At each cut, train only on the users and items that have at least this
            many earlier interactions (the k-core). Pass it here and not to ``read_interactions``,
            where later interactions would count too.
        repeats: ``False`` merges the repeated interactions of each user and item after the data is
            cut. To backtest with weights, read the table with ``repeats=True`` and pass ``False``
            here, so that no later interaction adds to a training weight. By default, the graph is
            used as it was read.
        k: The length of the lists, or several lengths. The default is 20.
        metrics: Additional metrics to report, as for ``evaluate``.
        device: Where to train and rank, as for ``fit``.
        progress: Whether to show progress on standard error.
        **settings: Recipe settings and arguments of :meth:`Recommender.recommend`, as for
            ``compare``.

    Returns:
        A :class:`Backtest`, which you can print or plot.

    Example:
        >>> import pandas as pd, pyg_rec
        >>> log = pd.DataFrame({
        ...     "user": ["ann", "bob", "bob", "cy", "ann", "cy"],
        ...     "item": ["tea", "tea", "jam", "tea", "jam", "jam"],
        ...     "day": ["2024-01-05"] * 4 + ["2024-02-05", "2024-03-05"],
        ... })
        >>> data = pyg_rec.read_interactions(log, time="day", verbose=False)
        >>> cuts = ["2024-02-01", "2024-03-01"]
        >>> result = pyg_rec.backtest(data, ["popularity"], cuts, k=1, progress=False)
        >>> result.runs[["cut", "recall@1"]].values.tolist()
        [['2024-02-01', 1.0], ['2024-03-01', 1.0]]
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    if fixed := settings.keys() & {"test", "val", "protocol"}:
        raise ValueError(
            f"backtest takes no {min(fixed)} argument, since it makes its own split at each cut "
            "and ranks all items; leave it out, or use compare"
        )
    if min_interactions is not None:
        check_count(named("min_interactions"), min_interactions)
    settings |= list_options(settings)
    recipes = list(recipes) if isinstance(recipes, Iterator) else recipes
    seeds = list(seeds) if isinstance(seeds, Iterator) else seeds
    metrics = list(metrics) if isinstance(metrics, Iterator) else metrics
    k = list(k) if isinstance(k, Iterator) else k
    device = graph[EDGE].edge_index.device if device is None else device
    keywords: dict[str, Any] = {"k": k, "metrics": metrics, "device": device, **settings}
    for label, entry in make_entries(recipes, settings, None, graph).items():
        if not isinstance(entry.source, Recipe) or entry.source.holds_model:
            raise ValueError(
                f"{label} cannot be refitted from scratch at each cut; pass a recipe's name, a "
                "fitted model's .recipe, or a function that builds a Model from the graph"
            )
    if "dropped_rare" in getattr(graph, "read_report", {}):
        warnings.warn(
            "min_interactions was applied when the table was read, so interactions after a cut "
            "affected which users and items are trained on; read the table without "
            "min_interactions, and pass it to backtest instead",
            stacklevel=2,
        )
    timeline, comparisons = Timeline(graph_on(graph, CPU), cuts, horizon, repeats), {}
    for cut, period in timeline.periods.items():
        if progress:
            print(f"cut {cut}", file=sys.stderr)
        try:
            past, future = timeline.past(period[0], min_interactions), timeline.future(*period)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", LeftOutWarning)  # The segments count them.
                one = compare(
                    past, recipes, test=future, seeds=seeds, progress=progress, **keywords
                )
        except ValueError as error:
            raise ValueError(f"at the cut {cut}, {error}") from error
        comparisons[cut] = replace(one, measured_on=timeline.describe(*period))
    return Backtest(comparisons)
