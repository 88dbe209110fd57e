"""What goes to standard error."""

from collections.abc import Mapping
from typing import Any

import typer

from pyg_rec._wording import argument


def tell(text: str) -> None:
    typer.echo(text, err=True)


def one_line(message: object) -> str:
    return " ".join(str(message).splitlines())


def as_flags(keywords: Mapping[str, Any]) -> str:
    """Spell keywords as a command line. A list repeats its flag."""
    lists = {name: v if isinstance(v, list) else [v] for name, v in keywords.items()}
    return " ".join(argument(name, one) for name, many in lists.items() for one in many)
