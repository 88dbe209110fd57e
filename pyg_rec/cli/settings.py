"""From ``--set``, ``--epochs`` and ``--time-budget`` to a recipe's settings."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from pyg_rec.cli.messages import tell


def applicable(known: Collection[str], whose: str, **flags: Any) -> dict[str, Any]:
    """The flags that were given and are ``known``. A script can so pass them to any recipe."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if name not in known:
            tell(f"note: --{name.replace('_', '-')} changes nothing for {whose}")
    return {name: value for name, value in given.items() if name in known}


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    """Values are JSON, or else plain words."""
    settings = {}
    for assignment in assignments or []:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, got {assignment!r}")
        if text.lower() in ("true", "false", "none"):
            text = text.lower().replace("none", "null")
        try:
            value = json.loads(f"0{text}" if text.startswith(".") else text)
        except json.JSONDecodeError:
            value = text
        settings[name.strip().lower().replace("-", "_")] = value
    return settings


@contextmanager
def blaming_settings(assignments: list[str] | None) -> Iterator[None]:
    """``--set`` takes a value of any type, so with it a ``TypeError`` is the user's mistake."""
    try:
        yield
    except TypeError as error:
        if not assignments:
            raise
        raise ValueError(
            f"--set has a value of the wrong type ({error}): {' '.join(assignments)}"
        ) from error
