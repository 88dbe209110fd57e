import re
from dataclasses import replace
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import lists, options
from pyg_rec.cli.compare import Plot, Seeds, SharedSettings, parse_recipes, read_rule_flags
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_not_read
from pyg_rec.cli.settings import blaming_settings
from pyg_rec.cli.startup import import_libraries


@with_table_options
def backtest(
    source: options.Source,
    *,
    recipes: Annotated[str, Option(metavar="A,B,C", help="Some that `pyg-rec recipes` lists.")],
    cuts: Annotated[
        list[str],
        Option(
            metavar="DATE,DATE",
            help="When to refit, such as 2024-03-01,2024-04-01, in UTC; or numbers, in the unit "
            "of the times. It needs --time.",
        ),
    ],
    horizon: Annotated[
        str | None,
        Option(
            metavar="TIME", help="How long each test lasts, such as '7 days'; else to the next cut."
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
    table: TableOptions,
) -> None:
    """Refit recipes at several dates, and measure them on what came next."""
    check_not_read("--plot", plot, *source, among, *(exclude or ()))
    lists.parse_caps(max_per)  # A slip is reported before anything is read.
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
    # A cut goes through the rows, so they are merged and filtered only afterwards.
    merges_later = table.time is not None and table.event is None and not table.repeats
    whole = replace(table, repeats=table.repeats or merges_later, min_interactions=None)
    loaded = load_source(source, whole, quiet=quiet, to_fit=True)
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
            repeats=False if merges_later else None,
            k=k or None,
            device=place,
            progress=not quiet,
            **shared,
        )
    print(result.to_json() if as_json else result)
    if plot is not None:
        result.plot(plot)
