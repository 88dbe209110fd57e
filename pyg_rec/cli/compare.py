from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_not_read
from pyg_rec.cli.settings import applicable, blaming_settings, parse_settings
from pyg_rec.cli.startup import import_libraries


@with_table_options
def compare(
    source: options.Source,
    *,
    recipes: Annotated[str, Option(metavar="A,B,C", help="Some that `pyg-rec recipes` lists.")],
    seeds: Annotated[int, Option(min=1, metavar="N", help="How many seeds to run each with.")] = 3,
    protocol: options.Protocol = "full",
    val: options.Val = None,
    test: options.Test = None,
    test_from: options.TestFrom = None,
    metric: options.Metric = None,
    epochs: options.Epochs = None,
    time_budget: options.TimeBudget = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Override a setting: lr=0.01 for all recipes that have it, ease.l2=300 for one.",
        ),
    ] = None,
    k: options.Cutoffs = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a chart here.")] = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Measure several recipes on the same splits."""
    check_not_read("--plot", plot, *source, val, test)
    import_libraries(plugins)
    from pyg_rec._devices import checked_device
    from pyg_rec.api.charts import check_plot_path
    from pyg_rec.cli.sources import load_source

    place = checked_device(device)
    if plot is not None:
        check_plot_path(plot)  # Now, and not after an hour of training.
    entries, shared = _recipes(recipes, settings, epochs=epochs, time_budget=time_budget)
    if metric is not None:
        shared["metric"] = metric
    loaded = load_source(
        source, table, val=val, test=test, test_from=test_from, quiet=quiet, to_fit=True
    )
    if val is not None and loaded.test is None:
        raise ValueError("--val needs the test rows of the same split; give --test or --test-from")
    with blaming_settings(settings):
        result = pyg_rec.compare(
            loaded.train,
            entries,
            seeds=seeds,
            val=loaded.val,
            test=loaded.checked_test(),
            protocol=protocol,
            k=k or None,
            device=place,
            progress=not quiet,
            **shared,
        )
    if loaded.test is not None:
        result = replace(result, measured_on=loaded.test_name)
    print(result.to_json() if as_json else result)
    if plot is not None:
        result.plot(plot)


def _recipes(
    names: str, assignments: list[str] | None, **limits: Any
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Each recipe's own settings, which are given as ``RECIPE.NAME``; and those for all."""
    from pyg_rec._checks import check_choice
    from pyg_rec.recipes.registry import make_recipe

    recipes = [make_recipe(name.strip(), {}) for name in names.split(",") if name.strip()]
    known = sorted({name for recipe in recipes for name in recipe.settings()})
    own: dict[str, dict[str, Any]] = {recipe.name: {} for recipe in recipes}
    shared = {}
    for key, value in parse_settings(assignments).items():
        prefix, _, name = key.rpartition(".")
        if prefix:
            check_choice("recipe in --set", owner := prefix.replace("_", "-"), own)
            own[owner][name] = value
        else:
            check_choice("setting", name, known)
            shared[name] = value
    return own, shared | applicable(known, "these recipes", **limits)
