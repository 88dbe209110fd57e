import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, echo

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.startup import import_libraries

if TYPE_CHECKING:
    from pyg_rec.api.evaluating import Metrics


@with_table_options
def evaluate(
    model_file: options.ModelFile,
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE", help="A table of held-out rows, or a dataset with a test split."
        ),
    ],
    *,
    k: options.Cutoffs = None,
    protocol: options.Protocol = "full",
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Measure a model on interactions that it did not see."""
    import_libraries(plugins)
    from pyg_rec.cli.saved_flags import saved_options
    from pyg_rec.cli.sources import check_has_users, load_source

    model = pyg_rec.load(model_file, device=device)
    like = saved_options(model, ignore_saved, without="time")  # No metric reads the times.
    loaded, name = load_source(source, table, quiet=quiet, like=like), " ".join(source)
    test, split = (loaded.graph, name) if loaded.test is None else (loaded.test, loaded.test_name)
    check_has_users(test)
    metrics = pyg_rec.evaluate(model, test, k or None, protocol=protocol, seed=seed)
    if as_json:
        where = {"protocol": metrics.protocol, "measured_on": split}
        counts = {"users": metrics.users, "dropped": metrics.dropped}
        echo(json.dumps({"metrics": metrics, **where, **counts}))
    else:
        print_metrics(metrics, split)


def print_metrics(metrics: "Metrics", split: str) -> None:
    items = "all items" if metrics.protocol == "full ranking" else metrics.protocol
    echo(f"Tested on {split} ({metrics.users:,} users), ranked among {items}:")
    width = max(15, *map(len, metrics))
    for name, value in metrics.items():
        echo(f"  {name:<{width}}{value:10.4f}")
