import json
from typing import Annotated, Any

from typer import Argument, echo

from pyg_rec.cli import options
from pyg_rec.cli.startup import import_libraries


def recipes(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Show this recipe's settings and defaults.")
    ] = None,
    *,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """List the recipes, those of plug-ins included."""
    import_libraries(plugins)
    from pyg_rec._checks import check_choice
    from pyg_rec._registry import registered

    kinds = registered("recipe")
    if name is not None:
        check_choice("recipe", name := name.lower(), kinds)
        kinds = {name: kinds[name]}
    described = {name: _described(kinds[name]) for name in sorted(kinds)}
    if as_json:
        echo(json.dumps(described, default=repr))
        return
    width = max(map(len, described))
    for each, description in described.items():
        echo(f"{each:<{width}}  {description['summary']}".rstrip())
        for setting, default in description["settings"].items() if name else ():
            echo(f"  {setting}={default!r}")


def _described(kind: Any) -> dict[str, Any]:
    summary = (kind.__doc__ or "").strip().partition("\n")[0].replace("``", "")
    if summary.startswith(f"{kind.__name__}("):  # A dataclass with no docstring gets its signature.
        summary = ""
    return {"summary": summary, "settings": kind().settings()}
