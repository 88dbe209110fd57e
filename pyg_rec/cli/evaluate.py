from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pyg_rec
from pyg_rec.cli import lists, options
from pyg_rec.cli.compare import check_no_rules, read_rule_flags
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.reports import print_json, print_metrics
from pyg_rec.cli.startup import import_libraries


@with_table_options
def evaluate(
    model_file: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="A model file, or any system's recommendations as a table with the columns user, "
            "item, and rank or score.",
        ),
    ],
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help="A table of held-out interactions, or a dataset with a published test split.",
        ),
    ],
    *,
    train: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="The interactions from before the test period, if MODEL is a table of lists.",
        ),
    ] = None,
    k: options.Cutoffs = None,
    among: lists.Allowed = None,
    exclude: lists.Blocked = None,
    max_per: lists.MaxPer = None,
    include_seen: lists.IncludeSeen = None,
    diversity: lists.Diversity = 0.0,
    protocol: options.Protocol = "full",
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Test a model or a table of lists on held-out interactions.

    \b
    Example:
      pyg-rec evaluate shop.rec this-week.csv -k 10
    """
    lists.parse_caps(max_per)  # Report a malformed flag before anything is read.
    import_libraries(plugins)
    from pyg_rec.api.comparison import records
    from pyg_rec.cli.saved_flags import saved_options
    from pyg_rec.cli.sources import check_has_users, is_stored, load_source, read_table

    past = None if train is None else read_table([train], table, quiet=quiet, to_fit=True)
    flags = among, exclude, max_per, include_seen, diversity
    model: Any = model_file
    if is_stored(model_file) or not (model_file.expanduser().exists() or str(model_file) == "-"):
        model = pyg_rec.load(model_file, device=device)
        # Only with repeats are the times needed, to tell a repeat from a row that was trained on.
        unread = "" if model._state.task.repeats else "time"
        like = saved_options(model, ignore_saved, without=unread)
        keywords: dict[str, Any] = {}
    else:
        check_no_rules(*flags)
        like = getattr(past, "read_options", None)
        keywords = {} if device == "cpu" else {"device": device}
    of_test = table if past is None else table.of_log()  # --items and --users describe --train.
    loaded, name = load_source(source, of_test, quiet=quiet, like=like), " ".join(source)
    test, split = (loaded.graph, name) if loaded.test is None else (loaded.test, loaded.test_name)
    check_has_users(test)
    if model is not model_file:
        keywords = read_rule_flags(model, test, table, *flags)
    metrics = pyg_rec.evaluate(
        model, test, k or None, protocol=protocol, seed=seed, train=past, **keywords
    )
    if as_json:
        where = {"protocol": metrics.protocol, "measured_on": split}
        segments = records(metrics.segments.reset_index())
        counts = {"users": metrics.users, "dropped": metrics.dropped}
        print_json({"metrics": metrics, **where, **counts, "segments": segments})
    else:
        print_metrics(metrics, split)
