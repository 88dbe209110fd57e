import json
import time
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pyg_rec.cli import options
from pyg_rec.cli.evaluate import print_metrics
from pyg_rec.cli.messages import tell
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_out
from pyg_rec.cli.settings import applicable, blaming_settings, parse_settings
from pyg_rec.cli.startup import import_libraries


@with_table_options
def fit(
    source: options.Source,
    *,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help=f"One of {options.RECIPE_NAMES} (the default).")
    ] = None,
    time_budget: options.TimeBudget = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Save the model here.")] = None,
    test: options.Test = None,
    test_from: options.TestFrom = None,
    metric: options.Metric = None,
    epochs: options.Epochs = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Override a setting, such as lr=0.01."),
    ] = None,
    seed: options.Seed = 0,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Write each epoch here, and resume from it.")
    ] = None,
    k: options.Cutoffs = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    table: TableOptions,
) -> None:
    """Fit a recipe, measure it on held-out rows, and save it."""
    check_out(out, *source, test, checkpoint)
    import_libraries()
    from pyg_rec._devices import checked_device
    from pyg_rec.api.spreading import recipe_for
    from pyg_rec.cli.sources import load_source
    from pyg_rec.cli.training import fit_and_measure
    from pyg_rec.data.graph import EDGE, graph_size
    from pyg_rec.evaluation.validation import DEFAULT_METRIC, cutoff_of
    from pyg_rec.recipes.registry import make_recipe, setting_names
    from pyg_rec.training.distributed.process_group import join_group
    from pyg_rec.training.loop import Run

    start, metric = time.perf_counter(), metric or DEFAULT_METRIC
    cutoff_of(metric)
    group = join_group(None, device)  # First, since it decides which card "cuda" means.
    run = Run(seed=seed, device=checked_device(device), group=group, progress=not quiet)
    with blaming_settings(settings):
        chosen = recipe_for(group, recipe, parse_settings(settings))
        limits = {"epochs": epochs, "time_budget": time_budget}
        chosen = make_recipe(chosen, applicable(setting_names(chosen), chosen.name, **limits))
        loaded = load_source(
            source, table, test=test, test_from=test_from, quiet=quiet, to_fit=True
        )
        settled, measured = fit_and_measure(
            chosen, loaded, run, metric=metric, k=k or None, checkpoint=checkpoint, out=out
        )

    users, items = graph_size(loaded.graph)
    interactions, seconds = loaded.graph[EDGE].num_edges, time.perf_counter() - start
    if measured is None:
        tell("warning: nothing was measured, since there are too few interactions to hold any out")
    if as_json:
        metrics, split = measured or ({}, None)
        counts = {"users": users, "items": items, "interactions": interactions}
        where = {"protocol": measured and measured[0].protocol, "measured_on": split}
        names = {"recipe": chosen.name, "chosen": settled.name}
        echo(json.dumps({**names, **counts, "seconds": seconds, "metrics": metrics, **where}))
        return
    name = chosen.name if settled.name == chosen.name else f"{chosen.name} ({settled.name})"
    echo(
        f"{name}: {users:,} users, {items:,} items, {interactions:,} interactions, {seconds:.1f} s"
    )
    if measured is not None:
        print_metrics(*measured)
    if out is not None:
        echo(f"saved {out}")
