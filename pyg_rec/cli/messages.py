"""What goes to standard error, in the command line's own terms."""

import ast
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

import typer

from pyg_rec.cli.options import TableOptions

_KEYWORDS = "|".join([*(field.name for field in fields(TableOptions)), "epochs"])
_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ASSIGNMENT = re.compile(rf"(?<![\w'\"-])({_KEYWORDS})=(True|False|{_LITERAL}|[^\s,;.)]?)")
_WORDS = {
    "min_rating": "--min-rating",
    "min_interactions": "--min-interactions",
    "drop_users": "--drop-users",
    "drop_items": "--drop-items",
    "new_rows": "the new table",
    "KCore": "--min-interactions",
}
_WORD = re.compile(rf"(?<![\w'\"/-])({'|'.join(_WORDS)})(?![\w'\"]|\.\w)")
_OWN_SETTING = re.compile(r"\{'([\w-]+)': \{'(\w+)': \.\.\.\}\}")


def tell(text: str) -> None:
    typer.echo(text, err=True)


def one_line(message: object) -> str:
    return with_flags(" ".join(str(message).splitlines()))


def with_flags(text: str) -> str:
    """``text`` with each Python ``keyword=`` spelled as its flag."""
    text = _WORD.sub(lambda match: _WORDS[match[1]], _ASSIGNMENT.sub(_flag, text))
    return _OWN_SETTING.sub(r"--set \1.\2=VALUE", text)


def as_flags(keywords: Mapping[str, Any]) -> str:
    lists = {name: v if isinstance(v, list) else [v] for name, v in keywords.items()}
    return " ".join(with_flags(f"{name}={one!r}") for name, many in lists.items() for one in many)


def _flag(match: re.Match[str]) -> str:
    name, value = match[1].replace("_", "-"), match[2]
    if value in ("True", "False"):
        return f"--{name}" if value == "True" else f"--no-{name}"
    if value.startswith('"') or "\\'" in value:  # A shell would run a $(...) in such quotes.
        with suppress(SyntaxError):
            value = shlex.quote(ast.literal_eval(value))
    return f"--{name} {value}" if value else f"--{name}"
