"""The charts of a comparison and of a backtest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyg_rec._checks import check_choice
from pyg_rec._extras import missing_extra
from pyg_rec.storage.atomic import check_output_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def figure_class() -> type["Figure"]:
    """Figures are made without pyplot, which leaves the caller's backend alone."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("plot", "a chart") from error
    return Figure


def check_plot_path(path: Path) -> None:
    formats = figure_class()().canvas.get_supported_filetypes()
    check_choice("ending of a plot's name", path.suffix[1:].lower(), formats)
    check_output_path(path)


def comparison_figure(
    runs: pd.DataFrame, history: pd.DataFrame, metrics: Sequence[str], title: str
) -> "Figure":
    epochs = (
        history[history.epoch.notna()].dropna(axis=1, how="all") if "epoch" in history else None
    )
    curves = [] if epochs is None else [name for name in epochs if name == "loss" or "@" in name]
    colors = {recipe: f"C{index % 10}" for index, recipe in enumerate(runs.recipe.unique())}
    rows = [list(metrics), curves] if curves else [list(metrics)]
    size = 5.5 * max(2, *map(len, rows)), (1.5 + 0.3 * len(colors)) + 3.6 * bool(curves)
    figure = figure_class()(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    heights = [1.2 + 0.3 * len(colors), 3.6][: len(rows)]
    panels = figure.subfigures(len(rows), squeeze=False, height_ratios=heights)[:, 0]
    for axes, name in zip(
        panels[0].subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        _bars(axes, runs, name, colors)
    if curves:
        for axes, name in zip(
            panels[1].subplots(1, len(curves), squeeze=False)[0], curves, strict=True
        ):
            _curves(axes, epochs, name, colors)
    return figure


def backtest_figure(panels: Mapping[str, Mapping[str, pd.DataFrame]], title: str) -> "Figure":
    """``panels[metric][segment]`` has a row for each cut, and a column for each recipe."""
    width = min(max(map(len, panels.values())), 4)
    placed: list[tuple[int, str, str]] = []
    height = 0
    for metric, segments in panels.items():  # Each metric starts a new row.
        placed += [(height * width + at, metric, name) for at, name in enumerate(segments)]
        height += -(-len(segments) // width)
    figure = figure_class()(figsize=(3.4 * width + 1.5, 3 * height + 0.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for position, metric, name in placed:
        axes, values = figure.add_subplot(height, width, position + 1), panels[metric][name]
        for at, recipe in enumerate(values):  # Hollow markers keep overlapping lines visible.
            style: dict[str, Any] = {
                "marker": "osD^vPX"[at % 7],
                "color": f"C{at % 10}",
                "fillstyle": "none",
            }
            axes.plot(values[recipe].to_numpy(), **style, clip_on=False)
        step = -(-len(values) // 8)
        axes.set_xticks(range(0, len(values), step), values.index[::step], rotation=30, ha="right")
        axes.set(title=name, ylabel="" if position % width else _literal(metric))
        axes.set(xlim=(-0.3, len(values) - 0.7), ylim=(0, 1.1 * values.max(axis=None) or 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(axes.lines, [*map(_literal, values)], loc="outside right center", frameon=False)
    return figure


def _bars(axes: "Axes", runs: pd.DataFrame, metric: str, colors: dict[str, str]) -> None:
    summary = runs.groupby("recipe", sort=False)[metric].agg(["mean", "std"]).fillna(0)
    labels = [_literal(recipe) for recipe in summary.index]
    bars = axes.barh(labels, summary["mean"], xerr=summary["std"], color=list(colors.values()))
    axes.bar_label(bars, fmt="%.4g", padding=3, fontsize=9)
    axes.set_xlabel(f"test {metric}")
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def _curves(axes: "Axes", epochs: pd.DataFrame, column: str, colors: dict[str, str]) -> None:
    """A line for each run, since runs stop at different epochs."""
    lines = {}
    for (recipe, _), run in epochs.dropna(subset=column).groupby(["recipe", "seed"], sort=False):
        style = "-" if list(colors).index(recipe) < 10 else "--"
        (lines[_literal(recipe)],) = axes.plot(
            run.epoch, run[column], style, c=colors[recipe], lw=1
        )
    axes.set(xlabel="epoch", ylabel="training loss" if column == "loss" else f"validation {column}")
    axes.locator_params(axis="x", integer=True)
    axes.legend(lines.values(), lines.keys(), frameon=False, fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _literal(label: object) -> str:
    return str(label).replace("$", r"\$")
