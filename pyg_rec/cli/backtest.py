import re
from dataclasses import dataclass, field, replace
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import lists, options
from pyg_rec.cli.compare import Plot, Seeds, SharedSettings, parse_recipes, read_rule_flags
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_not_read
from pyg_rec.cli.settings import blaming_settings
from pyg_rec.cli.startup import import_libraries


@dataclass(frozen=True)
class _TimedTableOptions(TableOptions):
    ordered: bool = field(default=False, init=False)  # No flag, since the rows must have times.


@with_table_options
def backtest(
    source: options.Source,
    *,
    recipes: Annotated[
        str,
        Option(
            metavar="A,B,C",
            help="The recipes to test, separated by commas. `pyg-rec recipes` lists them.",
        ),
    ],
    cuts: Annotated[
        list[str],
        Option(
            metavar="DATE,DATE",
            help="The dates at which to refit, such as 2024-03-01,2024-04-01 (UTC), or numbers in "
            "the unit of the time column. Needs --time.",
        ),
    ],
    horizon: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="The length of each test period, such as '7 days'. Default: until the next cut.",
        ),
    ] = None,
    seeds: Seeds = 1,
    metric: options.Metric = None,
    epochs: options.Epochs = None,
    time_budget: options.TimeBudget = None,
    settings: SharedSettings = None,
    k: options.Cutoffs = None,
    among: lists.Allowed = None,
    exclude: lists.Blocked = None,
    max_per: lists.MaxPer = None,
    include_seen: lists.IncludeSeen = None,
    diversity: lists.Diversity = 0.0,
    plot: Plot = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    plugins: options.Plugins = None,
    table: _TimedTableOptions,
) -> None:
    """Refit recipes at several dates, and test on what followed.

    At each date, every recipe is fitted to the earlier interactions and tested on the later ones.

    \b
    Example:
      pyg-rec backtest orders.csv --time date --recipes ease,auto --cuts 2024-03-01
    """
    check_not_read("--plot", plot, *source, among, *(exclude or ()))
    lists.parse_caps(max_per)  # Report a malformed flag before anything is read.
    import_libraries(plugins)
    from pyg_rec._devices import checked_device
    from pyg_rec.api.charts import check_plot_path
    from pyg_rec.cli.sources import load_source

    place = checked_device(device)
    if plot is not None:
        check_plot_path(plot)
    entries, shared = parse_recipes(
        recipes, settings, metric, epochs=epochs, time_budget=time_budget
    )
    texts = [text.strip() for one in cuts for text in one.split(",") if text.strip()]
    whole = replace(table, min_interactions=None)  # It is applied at each cut.
    loaded = load_source(source, whole, quiet=quiet, to_fit=True, to_cut=True)
    flags = among, exclude, max_per, include_seen, diversity
    shared |= read_rule_flags(loaded.graph, None, table, *flags)
    with blaming_settings(settings):
        result = pyg_rec.backtest(
            loaded.graph,
            entries,
            [float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", text) else text for text in texts],
            horizon=horizon,
            seeds=seeds,
            min_interactions=table.min_interactions,
            repeats=loaded.repeats,
            k=k or None,
            device=place,
            progress=not quiet,
            **shared,
        )
    print(result.to_json() if as_json else result)
    if plot is not None:
        result.plot(plot)
