import json
import sys
import time
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import TableOptions, parse_settings, with_table_options


@with_table_options
def fit(
    source: options.Source,
    *,
    recipe: Annotated[str | None, Option(metavar="NAME", help="Such as lightgcn or ease.")] = None,
    test: options.Test = None,
    epochs: options.Epochs = None,
    settings: options.Settings = None,
    seed: Annotated[int, Option(min=0, help="Fixes the carve, the weights and the batches.")] = 0,
    k: options.Cutoff = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    table: TableOptions,
) -> None:
    """Fit a recipe, and measure it on interactions that it did not see."""
    from pyg_rec.api.holdout import hold_out
    from pyg_rec.cli.sources import load_source
    from pyg_rec.data.graph import EDGE, graph_size
    from pyg_rec.recipes.registry import make_recipe, setting_names

    start = time.perf_counter()
    chosen = make_recipe(recipe, parse_settings(settings))
    if epochs is not None and "epochs" in setting_names(chosen):
        chosen = make_recipe(chosen, {"epochs": epochs})
    elif epochs is not None:
        print(f"note: {chosen.name} has no epochs, so --epochs changes nothing", file=sys.stderr)
    loaded = load_source(source, test, table, quiet=quiet)
    train, held_out, split = loaded.graph, loaded.test, loaded.test_name
    if held_out is None:
        train, held_out, split = hold_out(loaded.graph, "full", seed)

    model = pyg_rec.fit(train, chosen, seed=seed, progress=not quiet)
    metrics = pyg_rec.evaluate(model, held_out, k or 20)

    users, items = graph_size(loaded.graph)
    interactions, seconds = loaded.graph[EDGE].num_edges, time.perf_counter() - start
    if as_json:
        counts = {"users": users, "items": items, "interactions": interactions}
        where = {"protocol": metrics.protocol, "measured_on": split}
        print(
            json.dumps(
                {"recipe": chosen.name, **counts, "seconds": seconds, "metrics": metrics, **where}
            )
        )
        return
    print(
        f"{chosen.name}: {users:,} users, {items:,} items, {interactions:,} interactions, "
        f"{seconds:.1f} s"
    )
    print(f"{metrics.protocol} on {split}, {metrics.users:,} users")
    for name, value in metrics.items():
        print(f"  {name:<15}{value:10.4f}")
