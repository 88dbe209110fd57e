import json
import shutil
import textwrap
from typing import Annotated, Any

from typer import Argument, echo

from pyg_rec.cli import options
from pyg_rec.cli.startup import import_libraries

_INDENT = " " * 6


def recipes(
    name: Annotated[
        str | None,
        Argument(metavar="[NAME]", help="Describe this recipe's settings, with their defaults."),
    ] = None,
    *,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """List the recipes, or describe one recipe's settings.

    \b
    Example:
      pyg-rec recipes lightgcn
    """
    import_libraries(plugins)
    from pyg_rec._checks import check_choice
    from pyg_rec._registry import registered
    from pyg_rec.recipes.registry import setting_descriptions, summary_of

    kinds = registered("recipe")
    if name is not None:
        check_choice("recipe", name := name.lower(), kinds)
        kinds = {name: kinds[name]}
    defaults = {name: kinds[name]() for name in sorted(kinds)}
    described: dict[str, Any] = {
        name: {
            "summary": summary_of(recipe),
            "settings": recipe.settings(),
            "descriptions": setting_descriptions(recipe),
        }
        for name, recipe in defaults.items()
    }
    if as_json:
        echo(json.dumps(described, default=repr))
        return
    width = max(map(len, described))
    for each, entry in described.items():
        echo(f"{each:<{width}}  {entry['summary']}".rstrip())
    if name is not None:
        _print_settings(described[name]["settings"], described[name]["descriptions"])


def _print_settings(defaults: dict[str, Any], descriptions: dict[str, str]) -> None:
    width = min(max(shutil.get_terminal_size().columns, 40), 100) - len(_INDENT)
    for setting, description in descriptions.items():
        echo(f"\n  {setting}={defaults[setting]!r}")
        for line in textwrap.wrap(description, width, break_on_hyphens=False):
            echo(_INDENT + line)
