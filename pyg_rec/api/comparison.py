"""What ``compare`` returns."""

import json
import math
from collections.abc import Mapping, Sequence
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
from pyg_rec.evaluation.protocols import Measurements
from pyg_rec.evaluation.segments import segment_table
from pyg_rec.storage.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COSTS = ("parameters", "seconds")
_DIFFERENCES = ("recipe", "baseline", "metric", *Difference._fields, "significant", "verdict")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Printing it gives a table of means, the segments, and which differences are more than chance.

    Attributes:
        runs: A row for each recipe and seed: its metrics, ``parameters`` and ``seconds`` to fit.
        history: Each run's ``history``, with ``recipe`` and ``seed`` columns.
        protocol: What each held-out item was ranked against.
        measured_on: Where those items came from.
        per_user: A row for each recipe, seed and user, with that user's metrics.
        segments: The ``segments`` of ``evaluate`` by segment and recipe, as means over the seeds.
    """

    runs: pd.DataFrame
    history: pd.DataFrame
    protocol: str
    measured_on: str
    per_user: pd.DataFrame
    segments: pd.DataFrame
    # By segment, or None, and then by recipe: each user's metrics as means over the seeds.
    _user_means: dict[str | None, dict[str, pd.DataFrame]]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each recipe, with the ``mean`` and ``std`` over seeds under each column."""
        return self.runs.drop(columns="seed").groupby("recipe", sort=False).agg(["mean", "std"])

    def differences(
        self,
        baseline: str | None = None,
        *,
        metrics: str | Sequence[str] | None = None,
        segment: str | None = None,
    ) -> pd.DataFrame:
        """Give each difference with its 95% confidence interval, paired over users.

        A user's values are first averaged over the seeds, so the interval is about other users
        like these, and not about other seeds.

        Args:
            baseline: The label that all others are set against. By default, every pair is given.
            metrics: By default, all that have a value for each user.
            segment: One of ``segments``, such as ``"new users"``, in place of the default figures.

        Returns:
            A row for each ``recipe``, ``baseline`` and ``metric``. It has the recipe's mean less
            the baseline's as ``difference``, the interval's ``low`` and ``high``, the number of
            ``users``, whether it is ``significant``, and the ``verdict`` as a sentence.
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
        for metric in _checked(metrics, known) or known:
            for base, label in pairs:
                found = self._difference(label, base, metric, segment)
                verdict = found.sentence(label, base, metric)
                rows.append((label, base, metric, *found, found.significant, verdict))
        return pd.DataFrame(rows, columns=_DIFFERENCES)

    def to_json(self) -> str:
        """Return one object with the attributes but ``per_user``, and with ``differences``."""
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
        """Return a paper's table of the ``metrics`` as Markdown, and write it to any ``path``.

        The best mean is bold, and a dagger marks those that cannot be told from it.
        """
        return _written(self._paper_table(metrics).markdown(), path)

    def to_latex(
        self, path: str | PathLike[str] | None = None, *, metrics: str | Sequence[str] | None = None
    ) -> str:
        """Return the table of :meth:`to_markdown` for LaTeX, with the package ``booktabs``."""
        return _written(self._paper_table(metrics).latex(), path)

    def plot(
        self, path: str | PathLike[str] | None = None, *, metrics: Sequence[str] | None = None
    ) -> "Figure":
        """Bars for the ``metrics``, and learning curves. It needs the ``plot`` extra."""
        metrics = _checked(metrics, list(self.runs.columns[2:])) or self._headline()[:2]
        figure = comparison_figure(self.runs, self.history, metrics, self._caption())
        if path is not None:
            figure.savefig(Path(path).expanduser(), dpi=130)
        return figure

    @property
    def _lead_metric(self) -> str:
        return next(name for name in self.runs if name.startswith("ndcg@"))

    def _difference(
        self, label: str, baseline: str, metric: str, segment: str | None = None
    ) -> Difference:
        means = self._user_means[segment]
        return paired_difference((means[label][metric] - means[baseline][metric]).to_numpy())

    def _verdicts(self) -> list[str]:
        """A sentence for the best against each other, from the runner-up on."""
        metric = self._lead_metric
        best, *others = self.table[metric, "mean"].sort_values(ascending=False, kind="stable").index
        return [self._difference(best, one, metric).sentence(best, one, metric) for one in others]

    def _paper_table(self, metrics: str | Sequence[str] | None) -> PaperTable:
        table, paired = self.table, next(iter(self._user_means[None].values())).columns
        names = _checked(metrics, [name for name in self.runs if "@" in name]) or self._headline()
        columns = {}
        for name in names:
            means, cells = table[name, "mean"], []
            is_contest = name in paired and len(means) > 1  # More coverage is not simply better.
            for label, (mean, std) in table[name].iterrows():
                is_best = is_contest and mean == means.max()
                is_close = is_contest and mean < means.max()
                is_close = (
                    is_close and not self._difference(label, means.idxmax(), name).significant
                )
                cells.append(Cell(mean, std, bool(is_best), bool(is_close)))
            columns[name] = cells
        caption, users = self._caption(), self.per_user.user.nunique()
        note = (
            f"{caption[:1].upper()}{caption[1:]}; {users:,} users. The best is bold. A dagger "
            f"marks one whose difference from the best has 0 in its {LEVEL:.0%} interval, "
            "paired over users."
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
        return f"{self.protocol} on {self.measured_on}; {shown}"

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
    """Gathers the runs of a comparison."""

    def __init__(self) -> None:
        self._runs: list[dict[str, Any]] = []
        self._histories: list[pd.DataFrame] = []
        self._per_user: list[pd.DataFrame] = []
        self._segments: list[pd.DataFrame] = []
        # Each user's sums over the seeds, and how many values those hold.
        self._sums: dict[str | None, dict[str, tuple[pd.DataFrame, pd.DataFrame]]] = {}

    def add(
        self,
        label: str,
        seed: int,
        measured: Measurements,
        ids: pd.Index,
        cost: Mapping[str, float],
        history: pd.DataFrame | None,
    ) -> None:
        run = {"recipe": label, "seed": seed}
        self._runs.append(run | measured.means() | dict.fromkeys(_COSTS, math.nan) | dict(cost))
        self._histories.append((pd.DataFrame() if history is None else history).assign(**run))
        values = {name: column.numpy() for name, column in measured.per_user.items()}
        self._per_user.append(pd.DataFrame({**run, "user": ids, **values}))
        self._segments.append(segment_table(measured.segments).assign(recipe=label))
        self._add_users(None, label, {"user": measured.users, **measured.per_user})
        for segment, rows in measured.segments.items():
            self._add_users(segment, label, rows)

    def comparison(self, protocol: str, measured_on: str) -> Comparison:
        history, per_user = (
            pd.concat(frames, ignore_index=True) for frames in (self._histories, self._per_user)
        )
        segments = pd.concat(self._segments).groupby(["segment", "recipe"], sort=False).mean()
        segments = segments.loc[segments.index.unique("segment")]
        means = {
            segment: {label: sums / counts for label, (sums, counts) in by_label.items()}
            for segment, by_label in self._sums.items()
        }
        runs = pd.DataFrame(self._runs)
        return Comparison(runs, history, protocol, measured_on, per_user, segments, means)

    def _add_users(self, segment: str | None, label: str, rows: Mapping[str, Tensor]) -> None:
        metrics = {name: column.numpy() for name, column in rows.items() if "@" in name}
        sums = pd.DataFrame(metrics, rows["user"].numpy())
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


def _checked(metrics: str | Sequence[str] | None, known: list[str]) -> list[str]:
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
    """JSON has no NaN."""
    return {name: value for name, value in row.items() if not pd.isna(value)}
