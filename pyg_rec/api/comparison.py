"""What ``compare`` returns."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec.api.charts import comparison_figure
from pyg_rec.api.paper_tables import Cell, PaperTable
from pyg_rec.evaluation.intervals import LEVEL, Difference, paired_difference
from pyg_rec.evaluation.metrics import BUILT_IN
from pyg_rec.evaluation.protocols import Measurements, in_words
from pyg_rec.evaluation.segments import segment_table
from pyg_rec.storage.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COSTS = ("parameters", "seconds")
_DIFFERENCES = ("recipe", "baseline", "metric", *Difference._fields, "significant", "verdict")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Hold the results of ``compare``.

    Print it to see each entry's mean metrics, its NDCG by segment, and whether the best entry's
    lead is statistically significant. In every frame, ``recipe`` is the entry's label.

    Attributes:
        runs: A frame with a row for each ``recipe`` and ``seed``. It has the metrics, the number of
            ``parameters``, and the ``seconds`` that the fit took.
        history: The training histories of all runs in one frame, with ``recipe`` and ``seed``
            columns.
        protocol: What each held-out item was ranked against, as in :class:`Metrics`. If entries
            had different rules, it names the rules of each.
        measured_on: A description of the test set.
        per_user: A frame with a row for each ``recipe``, ``seed`` and ``user``, with that user's
            metrics.
        segments: The ``segments`` frame of :class:`Metrics`, indexed by segment and recipe, and
            averaged over the seeds.

    Example:
        >>> import pyg_rec
        >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
        >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
        >>> result.table["ndcg@20", "mean"].idxmax()
        'itemknn'
        >>> result.measured_on
        "a random 20% of each user's interactions"
    """

    runs: pd.DataFrame
    history: pd.DataFrame
    protocol: str
    measured_on: str
    per_user: pd.DataFrame
    segments: pd.DataFrame
    # Each user's metrics, averaged over seeds: by segment (None for overall), and then by recipe.
    _user_means: dict[str | None, dict[str, pd.DataFrame]]
    # Each seed's metrics, averaged over users, with the same keys.
    _seed_means: dict[str | None, dict[str, pd.DataFrame]]
    _seeds_choose_test: bool  # Whether a seed also decides the split or the sampled negatives.
    _lower_is_better: Collection[str]

    @property
    def table(self) -> pd.DataFrame:
        """A frame with a row for each recipe, and each metric's ``mean`` and ``std`` over seeds."""
        return self.runs.drop(columns="seed").groupby("recipe", sort=False).agg(["mean", "std"])

    def differences(
        self,
        baseline: str | None = None,
        *,
        metrics: str | Sequence[str] | None = None,
        segment: str | None = None,
    ) -> pd.DataFrame:
        """Compute the differences between entries, with 95% confidence intervals paired by user.

        Each user's values are first averaged over the seeds. An interval shows how the difference
        would vary with another sample of users and, if several seeds were run, with other seeds.

        Args:
            baseline: The label to compare every other entry with. By default, all pairs are
                compared.
            metrics: A metric or a list of metrics. The default is all that have a value for each
                user.
            segment: The name of a segment, such as ``"new users"``, to compare on. The default is
                the users that the metrics in ``runs`` are averaged over. Segments have only the
                built-in accuracy metrics.

        Returns:
            A frame with a row for each ``recipe``, ``baseline`` and ``metric``. ``difference`` is
            the recipe's mean minus the baseline's, ``low`` and ``high`` are the ends of its
            interval, and ``users`` is the number of users. ``significant`` is true if the interval
            excludes 0, and ``verdict`` states the result in a sentence.

        Example:
            >>> import pyg_rec
            >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
            >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
            >>> rows = result.differences("popularity", metrics="ndcg@20")
            >>> rows[["recipe", "baseline", "significant"]].values.tolist()
            [['itemknn', 'popularity', True]]
        """
        if segment is not None:
            check_choice("segment", segment, [name for name in self._user_means if name])
        means = self._user_means[segment]
        pairs = list(combinations(means, 2))
        if baseline is not None:
            if baseline not in means:
                check_choice("baseline", baseline, [str(label) for label in means])
            pairs = [(baseline, label) for label in means if label != baseline]
        known, rows = list(next(iter(means.values()))), []
        for metric in checked_metrics(metrics, list(self._paired_metrics)) or known:
            if metric not in known:
                raise ValueError(
                    f"{metric} is not measured by segment, since segments have only the metrics "
                    f"{', '.join(known)}; leave out segment, or group per_user yourself"
                )
            for base, label in pairs:
                found = self._difference(label, base, metric, segment)
                verdict = found.sentence(label, base, metric, metric not in self._lower_is_better)
                rows.append((label, base, metric, *found, found.significant, verdict))
        return pd.DataFrame(rows, columns=_DIFFERENCES)

    def to_json(self) -> str:
        """Serialise the results as JSON.

        Returns:
            The text of one object with the keys ``protocol``, ``measured_on``, ``table``, ``runs``,
            ``history``, ``differences`` and ``segments``. ``table`` is an object by recipe, and the
            other frames are lists of rows. Missing values are left out.

        Example:
            >>> import json, pyg_rec
            >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
            >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
            >>> [run["recipe"] for run in json.loads(result.to_json())["runs"]]
            ['popularity', 'itemknn']
        """
        table = {
            recipe: {name: _present(row[name]) for name in row.index.unique(0)}
            for recipe, row in self.table.iterrows()
        }
        frames = {"runs": self.runs, "history": self.history, "differences": self.differences()}
        frames["segments"] = self.segments.reset_index()
        where = {"protocol": self.protocol, "measured_on": self.measured_on}
        rows = {name: records(frame) for name, frame in frames.items()}
        return json.dumps({**where, "table": table, **rows})

    def to_markdown(
        self, path: str | PathLike[str] | None = None, *, metrics: str | Sequence[str] | None = None
    ) -> str:
        """Format the results as a Markdown table for a paper or a report.

        The best mean of each accuracy metric is bold. A dagger marks the means that are not
        significantly different from the best.

        Args:
            path: A file to write the table to, if any.
            metrics: The metric, or the list of metrics, to show as columns. The default is the
                metrics that printing the comparison shows.

        Returns:
            The table, followed by a caption that names the protocol and the test set.

        Example:
            >>> import pyg_rec
            >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
            >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
            >>> result.to_markdown(metrics=["recall@20", "ndcg@20"]).splitlines()[0]
            '| model | recall@20 | ndcg@20 |'
        """
        return _written(self._paper_table(metrics).markdown(), path)

    def to_latex(
        self, path: str | PathLike[str] | None = None, *, metrics: str | Sequence[str] | None = None
    ) -> str:
        """Format the results as a LaTeX table, with the same marks as :meth:`to_markdown`.

        Args:
            path: A file to write the table to, if any.
            metrics: The metric, or the list of metrics, to show as columns. The default is the
                metrics that printing the comparison shows.

        Returns:
            A ``table`` environment with a caption. It needs the LaTeX package ``booktabs``.

        Example:
            >>> import pyg_rec
            >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
            >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
            >>> latex = result.to_latex("results.tex", metrics="ndcg@20")
            >>> "Model & ndcg@20" in latex
            True
        """
        return _written(self._paper_table(metrics).latex(), path)

    def plot(
        self, path: str | PathLike[str] | None = None, *, metrics: str | Sequence[str] | None = None
    ) -> "Figure":
        """Plot the test metrics as bars, and the learning curves of any recipes that have epochs.

        It needs the ``plot`` extra, which installs Matplotlib.

        Args:
            path: A file to save the chart to, if any. Its extension selects the format.
            metrics: The metrics to draw bars for. The default is recall and NDCG, or the hit ratio
                and NDCG for the sampled protocol.

        Returns:
            The Matplotlib figure.

        Example:
            >>> import pyg_rec
            >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
            >>> result = pyg_rec.compare(data, ["popularity", "itemknn"], seeds=1, progress=False)
            >>> [axes.get_xlabel() for axes in result.plot().axes]
            ['test recall@20', 'test ndcg@20']
        """
        metrics = checked_metrics(metrics, list(self.runs.columns[2:])) or self._headline()[:2]
        figure = comparison_figure(self.runs, self.history, metrics, self._caption())
        if path is not None:
            figure.savefig(Path(path).expanduser(), dpi=130)
        return figure

    @property
    def _lead_metric(self) -> str:
        return next(name for name in self.runs if name.startswith("ndcg@"))

    @property
    def _paired_metrics(self) -> pd.Index:
        return next(iter(self._user_means[None].values())).columns

    def _difference(
        self, label: str, baseline: str, metric: str, segment: str | None = None
    ) -> Difference:
        means, by_seed = self._user_means[segment], self._seed_means[segment]
        own, other = (by_seed[name][metric].to_numpy() for name in (label, baseline))
        # A harder split lowers both models' metrics, and only their difference matters.
        seeds = [own - other] if self._seeds_choose_test else [own, other]
        return paired_difference((means[label][metric] - means[baseline][metric]).to_numpy(), seeds)

    def _verdicts(self) -> list[str]:
        """Return a sentence on the best entry against each other entry, the runner-up first."""
        metric = self._lead_metric
        best, *others = self.table[metric, "mean"].sort_values(ascending=False, kind="stable").index
        return [self._difference(best, one, metric).sentence(best, one, metric) for one in others]

    def _paper_table(self, metrics: str | Sequence[str] | None) -> PaperTable:
        table, paired = self.table, self._paired_metrics
        names = (
            checked_metrics(metrics, [name for name in self.runs if "@" in name])
            or self._headline()
        )
        columns = {}
        for name in names:
            means, cells = table[name, "mean"], []
            is_ranked = name in paired and len(means) > 1  # More coverage is not simply better.
            scores = -means if name in self._lower_is_better else means
            for label, (mean, std) in table[name].iterrows():
                is_best = is_ranked and scores[label] == scores.max()
                is_close = is_ranked and scores[label] < scores.max()
                is_close = (
                    is_close and not self._difference(label, scores.idxmax(), name).significant
                )
                cells.append(Cell(mean, std, bool(is_best), bool(is_close)))
            columns[name] = cells
        caption, users = self._caption(), self.per_user.user.nunique()
        covers = "users and seeds" if self.runs.seed.nunique() > 1 else "users"
        note = (
            f"{caption[:1].upper()}{caption[1:]}; {users:,} users. The best is bold. A dagger "
            "marks a result that is not significantly different from the best "
            f"({LEVEL:.0%} confidence interval over {covers}, paired by user)."
        )
        return PaperTable(list(table.index), columns, note)

    def _headline(self) -> list[str]:
        full = self.runs.columns.str.startswith("coverage@").any()
        names = ("recall@", "ndcg@", "coverage@") if full else ("hit_ratio@", "ndcg@")
        own = [name for name in self.runs if "@" in name and name.partition("@")[0] not in BUILT_IN]
        return [column for column in self.runs if column.startswith(names)] + own

    def _caption(self) -> str:
        seeds = self.runs.seed.nunique()
        shown = f"mean ± standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
        return f"{in_words(self.protocol)} on {self.measured_on}; {shown}"

    def __repr__(self) -> str:
        table = self.table
        shown = {
            name: [
                f"{mean:.4f}" + ("" if pd.isna(std) else f" ± {std:.4f}")
                for mean, std in table[name].values
            ]
            for name in self._headline()
        }
        for name, form in zip(_COSTS, ("{:,.0f}", "{:.1f}"), strict=True):
            shown[name] = ["-" if pd.isna(v) else form.format(v) for v in table[name, "mean"]]
        parts = [f"{pd.DataFrame(shown, table.index.rename(None)).to_string()}\n{self._caption()}"]
        if len(self.segments):
            parts.append(by_segment(self.segments, self._lead_metric))
        return "\n\n".join(filter(None, [*parts, "\n".join(self._verdicts())]))


class Recorder:
    """Collects the runs of a comparison, and builds the ``Comparison`` from them."""

    def __init__(self) -> None:
        self._runs: list[dict[str, Any]] = []
        self._histories: list[pd.DataFrame] = []
        self._per_user: list[pd.DataFrame] = []
        self._segments: list[pd.DataFrame] = []
        # Each user's sums over the seeds, and how many values those hold.
        self._sums: dict[str | None, dict[str, tuple[pd.DataFrame, pd.DataFrame]]] = {}
        self._seed_means: dict[str | None, dict[str, list[pd.Series]]] = {}
        self._protocols: dict[str, str] = {}

    def add(
        self,
        label: str,
        seed: int,
        measured: Measurements,
        ids: pd.Index,
        cost: Mapping[str, float],
        history: pd.DataFrame | None,
    ) -> None:
        run, self._protocols[label] = {"recipe": label, "seed": seed}, measured.protocol
        self._runs.append(run | measured.means() | dict.fromkeys(_COSTS, math.nan) | dict(cost))
        self._histories.append((pd.DataFrame() if history is None else history).assign(**run))
        values = {name: column.numpy() for name, column in measured.per_user.items()}
        self._per_user.append(pd.DataFrame({**run, "user": ids, **values}))
        self._segments.append(segment_table(measured.segments).assign(recipe=label))
        self._add_users(None, label, {"user": measured.users, **measured.per_user})
        for segment, rows in measured.segments.items():
            self._add_users(segment, label, rows)

    def comparison(
        self, measured_on: str, seeds_choose_test: bool, lower_is_better: Collection[str]
    ) -> Comparison:
        history, per_user = (
            pd.concat(frames, ignore_index=True) for frames in (self._histories, self._per_user)
        )
        segments = pd.concat(self._segments).groupby(["segment", "recipe"], sort=False).mean()
        segments = segments.loc[segments.index.unique("segment")]
        means = {
            segment: {label: sums / counts for label, (sums, counts) in by_label.items()}
            for segment, by_label in self._sums.items()
        }
        by_seed = {
            segment: {label: pd.DataFrame(rows) for label, rows in by_label.items()}
            for segment, by_label in self._seed_means.items()
        }
        public = (
            pd.DataFrame(self._runs),
            history,
            self._protocol(),
            measured_on,
            per_user,
            segments,
        )
        return Comparison(*public, means, by_seed, seeds_choose_test, lower_is_better)

    def _protocol(self) -> str:
        """Return the protocol of most entries, followed by those of the others."""
        usual = Counter(self._protocols.values()).most_common(1)[0][0]
        others = [f"for {label}, {own}" for label, own in self._protocols.items() if own != usual]
        return f"{usual} ({'; '.join(others)})" if others else usual

    def _add_users(self, segment: str | None, label: str, rows: Mapping[str, Tensor]) -> None:
        metrics = {name: column.numpy() for name, column in rows.items() if "@" in name}
        sums = pd.DataFrame(metrics, rows["user"].numpy())
        self._seed_means.setdefault(segment, {}).setdefault(label, []).append(sums.mean())
        counts, by_label = sums.notna().astype("float32"), self._sums.setdefault(segment, {})
        if label in by_label:
            earlier_sums, earlier_counts = by_label[label]
            sums, counts = (
                sums.add(earlier_sums, fill_value=0),
                counts.add(earlier_counts, fill_value=0),
            )
        by_label[label] = sums, counts


def by_segment(segments: pd.DataFrame, metric: str) -> str:
    """Return one metric as text, with a row for each recipe and a column for each segment."""
    present = segments[segments.users > 0]
    columns = {
        name: [f"{rows.users.iloc[0]:,.0f}", *map("{:.4f}".format, rows[metric])]
        for name, rows in present.groupby("segment", sort=False)
    }
    labels = ["(users)", *present.index.unique("recipe")]
    return f"{metric} by segment\n{pd.DataFrame(columns, labels).to_string()}"


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [_present(row) for row in frame.to_dict("records")]


def checked_metrics(metrics: str | Sequence[str] | None, known: list[str]) -> list[str]:
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    for name in names:
        check_choice("metric", name, known)
    return names


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        with atomic_write(path) as draft:
            draft.write_text(text, "utf-8")
    return text


def _present(row: Any) -> dict[str, Any]:
    """Drop the missing values, since JSON has no NaN."""
    return {name: value for name, value in row.items() if not pd.isna(value)}
