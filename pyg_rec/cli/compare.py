from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import pyg_rec
from pyg_rec.cli import lists, options
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_not_read, check_out, check_table_out
from pyg_rec.cli.settings import applicable, blaming_settings, parse_settings
from pyg_rec.cli.startup import import_libraries

if TYPE_CHECKING:
    from pyg_rec import Comparison

Seeds = Annotated[
    int, Option(min=1, metavar="N", help="The number of random seeds to fit each recipe with.")
]
SharedSettings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a setting: lr=0.01 for every recipe that has it, or ease.l2=300 for one "
        "recipe. Repeatable.",
    ),
]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Save a chart of the results to this file.")
]


@with_table_options
def compare(
    source: options.Source,
    *,
    recipes: Annotated[
        str | None,
        Option(
            metavar="A,B,C",
            help="The recipes to fit, separated by commas. `pyg-rec recipes` lists them.",
        ),
    ] = None,
    models: Annotated[
        list[Path] | None,
        Option(
            "--model",
            metavar="MODEL",
            help="A saved model to include in the comparison. Repeatable.",
        ),
    ] = None,
    tables: Annotated[
        list[Path] | None,
        Option(
            "--lists",
            metavar="FILE",
            help="Another system's recommendations to include: a table with the columns user, "
            "item, and rank or score. Repeatable.",
        ),
    ] = None,
    seeds: Seeds = 3,
    protocol: options.Protocol = "full",
    val: options.Val = None,
    test: options.Test = None,
    test_from: options.TestFrom = None,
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
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the results as a Markdown (.md) or LaTeX (.tex) table."),
    ] = None,
    per_user: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Save each user's metrics to this .csv, .parquet or .xlsx file."
        ),
    ] = None,
    raw_ids: options.RawIds = False,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Compare recipes, saved models and other systems' lists.

    All are tested on the same users and the same held-out interactions.

    \b
    Example:
      pyg-rec compare orders.csv --recipes popularity,ease,lightgcn
    """
    files = [*(models or ()), *(tables or ())]
    if recipes is None and not files:
        raise BadParameter("there is nothing to compare; give --recipes, --model or --lists")
    inputs = [*source, val, test, *files, table.items, table.users, among, *(exclude or ())]
    _check_outputs(plot, out, per_user, inputs)
    flags = among, exclude, max_per, include_seen, diversity
    lists.parse_caps(max_per)  # Report a malformed flag before anything is read.
    if recipes is None and not models:
        check_no_rules(*flags)
    import_libraries(plugins)
    from pyg_rec._devices import checked_device
    from pyg_rec.api.charts import check_plot_path
    from pyg_rec.cli.sources import load_source

    place = checked_device(device)
    if plot is not None:
        check_plot_path(plot)  # Fail now, and not after an hour of training.
    entries, shared = parse_recipes(
        recipes or "", settings, metric, epochs=epochs, time_budget=time_budget
    )
    names = [*entries, *(file.name for file in files)]
    for file in files:  # Files with the same name are labelled with their paths.
        label = file.name if names.count(file.name) == 1 else str(file)
        entries[f"./{label}" if label in entries else label] = (
            pyg_rec.load(file, device=place) if file in (models or ()) else file
        )
    loaded = load_source(
        source, table, val=val, test=test, test_from=test_from, quiet=quiet, to_fit=True
    )
    if val is not None and loaded.test is None:
        raise ValueError("--val needs test rows from the same split; give --test or --test-from")
    shared |= read_rule_flags(loaded.train, loaded.test, table, *flags)
    with blaming_settings(settings):
        result = pyg_rec.compare(
            loaded.train,
            entries,
            seeds=seeds,
            val=loaded.val,
            test=loaded.test,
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
    _write(result, out, per_user, raw_ids)


def read_rule_flags(known: Any, test: Any, table: TableOptions, *flags: Any) -> dict[str, Any]:
    """Return the flags as keywords of ``recommend``. ``known`` is a model or a graph."""
    from pyg_rec.data.ids import IdMap

    files = lists.rule_files(known, table.encoding, user=table.user, item=table.item)
    recipients = None if test is None else IdMap.of(test, "user").ids
    return lists.read_rules(replace(files, recipients=recipients), *flags)


def check_no_rules(*flags: Any) -> None:
    if any(flag or flag is False for flag in flags):
        raise ValueError(
            "a table of recommendations is measured as it is, so leave out --among, --exclude, "
            "--max-per, --include-seen, --exclude-seen and --diversity, which apply only to a "
            "model"
        )


def _check_outputs(
    plot: Path | None, out: Path | None, per_user: Path | None, inputs: list[Any]
) -> None:
    check_not_read("--plot", plot, *inputs)
    check_out(out, *inputs)
    if out is not None and out.suffix.lower() not in (".md", ".tex"):
        raise ValueError(f"--out must end in .md or .tex, got {str(out)!r}")
    check_not_read("--per-user", per_user, *inputs)
    if per_user is not None and per_user.suffix.lower() not in (".csv", ".parquet", ".xlsx"):
        raise ValueError(f"--per-user must end in .csv, .parquet or .xlsx, got {str(per_user)!r}")
    check_table_out(per_user)


def _write(result: "Comparison", out: Path | None, per_user: Path | None, raw_ids: bool) -> None:
    from pyg_rec.cli.tables import EXCEL_ROWS, write_table
    from pyg_rec.data.ids import TEXT

    if out is not None:
        (result.to_latex if out.suffix.lower() == ".tex" else result.to_markdown)(out)
    if per_user is None:
        return
    rows = result.per_user.astype({"recipe": TEXT})
    if per_user.suffix.lower() == ".xlsx" and len(rows) > EXCEL_ROWS:
        raise ValueError(
            f"an Excel sheet cannot hold the {len(rows):,} rows; give --per-user a .csv or "
            ".parquet file"
        )
    write_table([rows], per_user, len(rows), raw_ids=raw_ids)


def parse_recipes(
    names: str, assignments: list[str] | None, metric: str | None, **limits: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each recipe's own settings, given as ``RECIPE.NAME``, and the shared settings."""
    from pyg_rec._checks import check_choice
    from pyg_rec.recipes.registry import make_recipe

    recipes = [make_recipe(name.strip(), {}) for name in names.split(",") if name.strip()]
    known = sorted({name for recipe in recipes for name in recipe.settings()})
    own: dict[str, dict[str, Any]] = {recipe.name: {} for recipe in recipes}
    shared: dict[str, Any] = {} if metric is None else {"metric": metric}
    for key, value in parse_settings(assignments).items():
        prefix, _, name = key.rpartition(".")
        if prefix:
            check_choice("recipe in --set", owner := prefix.replace("_", "-"), own)
            own[owner][name] = value
        else:
            check_choice("setting", name, known)
            shared[name] = value
    return own, shared | applicable(known, "these recipes", **limits)
