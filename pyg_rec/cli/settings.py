"""From ``--set``, ``--search``, ``--epochs`` and ``--time-budget`` to a recipe's settings."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from pyg_rec.cli.messages import tell


def applicable(known: Collection[str], whose: str, **flags: Any) -> dict[str, Any]:
    """Return the given flags that are ``known`` settings, and print a note for the others.

    A script can then pass the same flags to any recipe.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if name not in known:
            tell(f"note: --{name.replace('_', '-')} changes nothing for {whose}, so it is ignored")
    return {name: value for name, value in given.items() if name in known}


def parse_settings(assignments: list[str] | None) -> dict[str, Any]:
    return {name: _value(text) for name, text in _parts("--set", "VALUE", assignments)}


def parse_space(assignments: list[str] | None) -> dict[str, Any]:
    """Read ``LOW..HIGH`` as a range, and ``A,B,C`` as a list of choices, for ``tune``."""
    space: dict[str, Any] = {}
    for name, text in _parts("--search", "LOW..HIGH or NAME=A,B,C", assignments):
        low, dots, high = text.partition("..")
        if not dots:
            listed = _value(f"[{text}]")  # A choice may itself be a list.
            space[name] = listed if isinstance(listed, list) else [*map(_value, text.split(","))]
            is_valid = bool(text.strip())
        else:
            space[name] = ends = _value(low), _value(high)
            is_valid = all(type(end) in (int, float) for end in ends) and ends[0] < ends[1]
        if not is_valid:
            raise ValueError(
                f"--search takes a rising range such as {name}=1..4, or choices such as "
                f"{name}=1,2,4; got {text!r}"
            )
    return space


def _parts(flag: str, form: str, assignments: list[str] | None) -> Iterator[tuple[str, str]]:
    for assignment in assignments or []:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"{flag} takes NAME={form}, got {assignment!r}")
        yield _spelled(name.strip().replace("-", "_")), text


def _spelled(name: str) -> str:
    """Lower-case a name, unless a recipe has a setting of exactly that name, such as ``K``."""
    from pyg_rec._registry import registered

    recipe, dot, setting = name.rpartition(".")
    is_exact = any(setting in kind.__dataclass_fields__ for kind in registered("recipe").values())
    return recipe.lower() + dot + (setting if is_exact else setting.lower())


def _value(text: str) -> Any:
    """A value is JSON, or else a plain word."""
    if text.lower() in ("true", "false", "none"):
        text = text.lower().replace("none", "null")
    try:
        return json.loads(f"0{text}" if text.startswith(".") else text)
    except json.JSONDecodeError:
        return text


@contextmanager
def blaming_settings(assignments: list[str] | None, flag: str = "--set") -> Iterator[None]:
    """Report a ``TypeError`` as a bad ``--set`` value, since that flag accepts any type."""
    try:
        yield
    except TypeError as error:
        if not assignments:
            raise
        raise ValueError(
            f"{flag} has a value of the wrong type ({error}): {' '.join(assignments)}"
        ) from error
