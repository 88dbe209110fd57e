import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, echo

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.distributed import explaining_termination
from pyg_rec.cli.messages import tell
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_out, save_model
from pyg_rec.cli.reports import print_fit, print_json
from pyg_rec.cli.settings import applicable, blaming_settings, parse_settings
from pyg_rec.cli.startup import import_libraries, plugin_files

if TYPE_CHECKING:
    from pyg_rec import Comparison, Recommender
    from pyg_rec.cli.sources import Loaded

_INTERRUPTED = 130  # What a shell reports for Ctrl-C.


@with_table_options
def fit(
    source: options.Source,
    *,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The kind of model to fit. `pyg-rec recipes` lists them. Default: auto, which "
            "chooses one by validation.",
        ),
    ] = None,
    time_budget: options.TimeBudget = None,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="Save the fitted model to this file.")
    ] = None,
    val: options.Val = None,
    test: options.Test = None,
    test_from: options.TestFrom = None,
    metric: options.Metric = None,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
    seed: options.Seed = 0,
    checkpoint: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Save progress to this file after each epoch. The same command resumes from it.",
        ),
    ] = None,
    k: options.Cutoffs = None,
    all_metrics: Annotated[
        bool,
        Option(
            "--all-metrics", help="Print every metric, and the results by user and item segment."
        ),
    ] = False,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Fit a model, test it on held-out interactions, and save it.

    If the test rows were held out of SOURCE, the model that --out saves is refitted on all rows.

    \b
    Example:
      pyg-rec fit orders.csv --user customer --item sku --time date --out shop.rec
    """
    check_out(out, *source, val, test, checkpoint, *plugin_files(plugins))
    import_libraries(plugins)
    from pyg_rec._devices import checked_device
    from pyg_rec.api.fitting import recipe_for
    from pyg_rec.cli.sources import load_source, with_test_rows
    from pyg_rec.data.graph import EDGE, graph_size
    from pyg_rec.evaluation.validation import DEFAULT_METRIC, cutoff_of
    from pyg_rec.training.distributed.process_group import join_group

    # Mistakes in the flags are found before a large table is read.
    start, metric = time.perf_counter(), metric or DEFAULT_METRIC
    cutoff_of(metric)
    group = join_group(None, device)  # First, since it decides which GPU "cuda" means.
    checked_device(device)
    with blaming_settings(settings):
        own = parse_settings(settings)
        asked = recipe_for(group, recipe, own)
        own |= applicable(asked.settings(), asked.name, epochs=epochs, time_budget=time_budget)
        asked = recipe_for(group, asked, own)
        loaded = load_source(
            source, table, val=val, test=test, test_from=test_from, quiet=quiet, to_fit=True
        )
        loaded = with_test_rows(loaded, seed)
        keywords = {"metric": metric, "seed": seed, "device": device, "checkpoint": checkpoint}
        keywords |= {"recipe": asked, "val": loaded.val, "progress": not quiet, "settings": own}
        writes = group is None or group.is_main
        chosen, result = _fit_and_test(loaded, keywords, k or None, out, writes)

    users, items = graph_size(loaded.graph)
    interactions, seconds = loaded.graph[EDGE].num_edges, time.perf_counter() - start
    if result is None:
        tell(
            "warning: nothing was measured, since users have too few interactions to hold any out "
            "for a test; to test on another table, pass --test"
        )
    if as_json:
        counts = {"users": users, "items": items, "interactions": interactions, "seconds": seconds}
        where = {"protocol": result and result.protocol, "measured_on": loaded.test_name or None}
        names = {"recipe": asked.name, "chosen": chosen}
        print_json({**names, **counts, **_json_metrics(result), **where})
        return
    name = chosen if chosen == asked.name else f"{asked.name} ({chosen})"
    echo(
        f"{name}: {users:,} users, {items:,} items, {interactions:,} interactions, {seconds:.1f} s"
    )
    if result is not None:
        print_fit(result, all_metrics=all_metrics)
    if out is not None:
        echo(f"saved {out}")


def _json_metrics(result: "Comparison | None") -> dict[str, Any]:
    """Return the metrics of the model and of the popularity baseline, for ``--json``."""
    from pyg_rec.api.comparison import records

    if result is None:
        return {"metrics": {}, "popularity": {}, "differences": [], "segments": []}
    metrics = result.runs.filter(like="@").to_dict("records")
    return {
        "metrics": metrics[0],
        "popularity": metrics[-1],
        "differences": records(result.differences("popularity")),
        "segments": records(result.segments.reset_index()),
    }


@explaining_termination()
def _fit_and_test(
    loaded: "Loaded", keywords: dict[str, Any], k: list[int] | None, out: Path | None, writes: bool
) -> tuple[str, "Comparison | None"]:
    """Return the chosen recipe's name and its test results. Only the rank that ``writes`` saves."""
    from pyg_rec.api.evaluator import Evaluator, Past, popularity_of
    from pyg_rec.api.fitting import fit_and_refit, promise_unchanged
    from pyg_rec.data.graph import EDGE

    for graph in (loaded.train, loaded.graph):
        promise_unchanged(graph)
    result, outcome = None, ""
    if loaded.test is not None:  # A test with nothing to measure is refused before the fit.
        Evaluator(loaded.test, Past.of_graph(loaded.train), [], val=loaded.val)

    def save(model: "Recommender") -> None:
        if out is not None and writes:
            save_model(model, out)

    def save_best(model: "Recommender") -> None:
        nonlocal outcome
        save(model)
        if out is not None:
            stage = f"epoch {getattr(model.recipe, 'epochs', None)} of {model.recipe.name}"
            outcome = f"; saved the best model so far, from {stage}, to {out}"

    def test(model: "Recommender") -> None:
        nonlocal result
        if loaded.test is not None:
            models = {model.recipe.name: model}
            models.setdefault("popularity", popularity_of(loaded.train, model._seen))
            split: dict[str, Any] = {"test": loaded.test, "val": loaded.val}
            result = pyg_rec.compare(loaded.train, models, seeds=1, k=k, **split)
            result = replace(result, measured_on=loaded.test_name)

    def before_refit(model: "Recommender") -> bool:
        test(model)
        if out is not None and keywords["progress"]:
            tell(f"Refitting on all {loaded.graph[EDGE].num_edges:,} interactions")
        return out is None  # Without --out, the refit is skipped.

    refits = loaded.train is not loaded.graph
    if refits:
        keywords = keywords | {"refit_on": loaded.graph, "before_refit": before_refit}
    try:
        model = fit_and_refit(loaded.train, on_interrupt=save_best, **keywords)
        save(model)  # First, so that a failure in testing loses nothing.
        if not refits:
            test(model)
    except KeyboardInterrupt:
        tell(f"warning: interrupted{outcome}")
        raise Exit(_INTERRUPTED) from None
    return model.recipe.name, result
