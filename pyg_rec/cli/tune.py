import json
import shlex
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.messages import as_flags, tell
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.settings import applicable, blaming_settings, parse_settings, parse_space
from pyg_rec.cli.startup import import_libraries

if TYPE_CHECKING:
    from pyg_rec.recipes.base import Recipe


@with_table_options
def tune(
    source: options.Source,
    *,
    recipe: Annotated[
        str, Option(metavar="NAME", help="The recipe to tune. `pyg-rec recipes` lists them.")
    ],
    search: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUES",
            help="A setting to search, as a range such as lr=0.001..0.1 or as choices such as "
            "num_layers=1,2,3. Repeatable. Default: the recipe's own search space.",
        ),
    ] = None,
    settings: options.Settings = None,
    trials: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="The maximum number of trials. Default: 20, or as many as --time-budget allows.",
        ),
    ] = None,
    time_budget: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Start no new trial or epoch after this many seconds."),
    ] = None,
    val: options.Val = None,
    test: options.Test = None,
    test_from: options.TestFrom = None,
    metric: options.Metric = None,
    epochs: options.Epochs = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Search for a recipe's best settings (hyperparameters).

    It prints the best trials, and a fit command that tests the best settings. The search never sees
    the rows that this command tests on.

    \b
    Example:
      pyg-rec tune orders.csv --recipe mf --search lr=0.001..0.1 --trials 10
    """
    import_libraries(plugins)
    from pyg_rec._devices import checked_device
    from pyg_rec.cli.sources import load_source, with_test_rows
    from pyg_rec.evaluation.validation import DEFAULT_METRIC
    from pyg_rec.recipes.registry import make_recipe

    place, space, fixed = checked_device(device), parse_space(search), parse_settings(settings)
    with blaming_settings([*(search or ()), *(settings or ())], "--search or --set"):
        base = make_recipe(recipe, fixed)
        fixed |= applicable(base.settings(), base.name, epochs=epochs)
        loaded = load_source(
            source, table, val=val, test=test, test_from=test_from, quiet=quiet, to_fit=True
        )
        loaded = with_test_rows(loaded, seed)
        tuned = pyg_rec.tune(
            loaded.train,
            recipe,
            space or None,
            trials=trials,
            time_budget=time_budget,
            val=loaded.val,
            metric=metric or DEFAULT_METRIC,
            seed=seed,
            device=place,
            progress=not quiet,
            **fixed,
        )

    unused = tuned.recipe.unused_arguments(val is not None)  # fit would warn about these.
    best = _changed_settings(tuned.recipe, unused)
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in best.items()}
    flags: dict[str, Any] = {
        **table.given(),
        "plugin": plugins,
        "recipe": base.name,
        "set": [f"{name}={text}" for name, text in texts.items()],
        "val": val,
        "metric": metric,
        "test": test,
        "test_from": test_from and test_from.isoformat(),
        "seed": seed or None,
        "device": None if device == "cpu" else device,
    }
    flags = {
        name: value for name, value in flags.items() if value is not None and name not in unused
    }
    command = f"pyg-rec fit {shlex.join(source)} {as_flags(flags)}"
    if not as_json:
        echo(
            f"{tuned}\nTo test the best settings, run this command. Add --out MODEL to save the "
            "model."
        )
        echo(command)
        return
    rows = tuned.trials.astype(object).where(tuned.trials.notna(), None).to_dict("records")
    value = float(tuned.trials[tuned.metric].max())
    report = {"recipe": base.name, "metric": tuned.metric, "value": value, "settings": best}
    echo(json.dumps({**report, "command": command, "trials": rows}, default=repr))


def _changed_settings(recipe: "Recipe", unused: Collection[str]) -> dict[str, Any]:
    """Return the settings that differ from the recipe's defaults, as values for ``--set``."""
    from pyg_rec.recipes.registry import make_recipe
    from pyg_rec.storage.values import plain

    defaults, changed = make_recipe(recipe.name, {}).settings(), {}
    for name, setting in recipe.settings().items():
        if name in unused or (value := plain(setting)) == plain(defaults[name]):
            continue
        try:  # A nested recipe is given by name, and its settings are chosen again.
            changed[name] = json.loads(json.dumps(getattr(value, "name", value)))
        except TypeError:
            tell(
                f"warning: the best {name} is {value!r}, which no flag can give; to use it, call "
                "pyg_rec.fit in Python"
            )
    return changed
