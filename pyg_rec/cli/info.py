import json
import warnings
from typing import Annotated

from typer import Argument, echo

from pyg_rec.cli import options
from pyg_rec.cli.messages import tell, with_flags
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.startup import import_libraries


@with_table_options
def info(
    source: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="A model file, a table, a folder or a dataset's name."),
    ],
    *,
    as_json: options.Json = False,
    table: TableOptions,
) -> None:
    """Describe a table or a model."""
    import_libraries()
    from pyg_rec.cli.facts import model_facts, source_facts
    from pyg_rec.cli.sources import is_stored, load_source

    if len(source) == 1 and is_stored(source[0]):
        for name in table.given():
            warnings.warn(f"{name}= applies to a table, and is ignored for a model", stacklevel=1)
        facts = model_facts(source[0])
    else:
        facts = source_facts(load_source(source, table, quiet=True, to_fit=True))
    if as_json:
        echo(json.dumps(facts))
        return
    facts.pop("warnings", None)  # They were shown as the table was read.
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
