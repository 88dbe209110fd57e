"""What ``compare`` returns."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyg_rec._checks import check_choice
from pyg_rec.api.charts import comparison_figure
from pyg_rec.evaluation.metrics import BUILT_IN

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Printing it gives a table of means and their standard deviations.

    Attributes:
        runs: A row for each recipe and seed: its metrics, ``parameters`` and ``seconds`` to fit.
        history: Each run's ``history``, with ``recipe`` and ``seed`` columns.
        protocol: What each held-out item was ranked against.
        measured_on: Where those items came from.
    """

    runs: pd.DataFrame
    history: pd.DataFrame
    protocol: str
    measured_on: str

    @property
    def table(self) -> pd.DataFrame:
        """A row for each recipe, with the ``mean`` and ``std`` over seeds under each column."""
        return self.runs.drop(columns="seed").groupby("recipe", sort=False).agg(["mean", "std"])

    def to_json(self) -> str:
        """One object with ``protocol``, ``measured_on``, ``table``, ``runs`` and ``history``."""
        table = {
            recipe: {name: _present(row[name]) for name in row.index.unique(0)}
            for recipe, row in self.table.iterrows()
        }
        runs, history = (
            [_present(row) for row in frame.to_dict("records")]
            for frame in (self.runs, self.history)
        )
        where = {"protocol": self.protocol, "measured_on": self.measured_on}
        return json.dumps({**where, "table": table, "runs": runs, "history": history})

    def plot(
        self, path: str | PathLike[str] | None = None, *, metrics: Sequence[str] | None = None
    ) -> "Figure":
        """Bars for the ``metrics``, and learning curves. It needs the ``plot`` extra."""
        metrics = [metrics] if isinstance(metrics, str) else metrics or self._headline()[:2]
        for name in metrics:
            check_choice("metric", name, list(self.runs.columns[2:]))
        figure = comparison_figure(self.runs, self.history, metrics, self._caption())
        if path is not None:
            figure.savefig(Path(path).expanduser(), dpi=130)
        return figure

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
        shown["parameters"] = table["parameters", "mean"].map("{:,.0f}".format)
        shown["seconds"] = table["seconds", "mean"].map("{:.1f}".format)
        return f"{pd.DataFrame(shown, table.index.rename(None)).to_string()}\n{self._caption()}"


def _present(row: Any) -> dict[str, Any]:
    """JSON has no NaN."""
    return {name: value for name, value in row.items() if not pd.isna(value)}
