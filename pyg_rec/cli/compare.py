from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.messages import tell
from pyg_rec.cli.options import TableOptions, blaming_settings, parse_settings, with_table_options


@with_table_options
def compare(
    source: options.Source,
    *,
    recipes: Annotated[str, Option(metavar="A,B,C", help="The recipes' names.")],
    seeds: Annotated[int, Option(min=1, help="How many seeds to run each with.")] = 3,
    protocol: options.Protocol = "full",
    test: options.Test = None,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
    k: options.Cutoff = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a chart here.")] = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    table: TableOptions,
) -> None:
    """Fit several recipes on the same splits, and tabulate them over seeds."""
    from pyg_rec._checks import check_choice
    from pyg_rec._devices import checked_device
    from pyg_rec.api.charts import check_plot_path
    from pyg_rec.cli.sources import load_source
    from pyg_rec.recipes.registry import make_recipe, setting_names

    place = checked_device(device)
    if plot is not None:
        check_plot_path(plot)  # Now, and not after an hour of training.
    names = [name.strip() for name in recipes.split(",") if name.strip()]
    known = sorted({key for name in names for key in setting_names(make_recipe(name, {}))})
    keywords = parse_settings(settings)
    for key in keywords:
        check_choice("setting", key, [*known, "metric"])
    if epochs is not None and "epochs" in known:
        keywords["epochs"] = epochs
    elif epochs is not None:
        tell("note: no recipe has epochs, so --epochs changes nothing")
    loaded = load_source(source, test, table, quiet=quiet)
    with blaming_settings(settings):
        result = pyg_rec.compare(
            loaded.graph,
            names,
            seeds=seeds,
            test=loaded.test,
            protocol=protocol,
            k=k,
            device=place,
            progress=not quiet,
            **keywords,
        )
    if loaded.test is not None:
        result = replace(result, measured_on=loaded.test_name)
    print(result.to_json() if as_json else result)
    if plot is not None:
        result.plot(plot)
