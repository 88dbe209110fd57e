import json
from typing import Annotated

from typer import Argument, echo

from pyg_rec.cli import options
from pyg_rec.cli.messages import tell, with_flags
from pyg_rec.cli.options import TableOptions, with_table_options


@with_table_options
def info(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A model file, a table, a folder or a dataset's name.")
    ],
    *,
    as_json: options.Json = False,
    table: TableOptions,
) -> None:
    """Describe a table or a model."""
    from pyg_rec.cli.facts import model_facts, source_facts
    from pyg_rec.cli.sources import is_stored, load_source

    if is_stored(source):
        facts = model_facts(source)
    else:
        facts = source_facts(load_source(source, table, quiet=True, to_fit=True))
    if as_json:
        echo(json.dumps(facts))
        return
    doubts = facts.pop("doubts", [])
    for name, value in facts.items():
        echo(f"{name.replace('_', ' '):<25}{_shown(value)}")
    for doubt in doubts:
        tell(f"note: {with_flags(doubt)}")


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={json.dumps(part)}" for name, part in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(repr, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
