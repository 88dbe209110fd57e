"""The commands, and how their errors reach the user."""

import re
import sys
import warnings
from dataclasses import fields
from typing import Annotated, Any

import typer

import pyg_rec
from pyg_rec.cli.compare import compare
from pyg_rec.cli.fit import fit
from pyg_rec.cli.options import TableOptions

_MISTAKES = (ValueError, KeyError, OSError, ImportError, MemoryError, FloatingPointError)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (fit, compare):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(pyg_rec.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """From a table of interactions to recommendations."""


def main(args: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(args, prog_name="pyg-rec")
        except _MISTAKES as error:
            message = error.args[0] if isinstance(error, KeyError) and error.args else error
            print(f"error: {_one_line(message)}", file=sys.stderr)
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {_one_line(message)}", file=sys.stderr)


def _one_line(message: object) -> str:
    """The message on one line, with the reader's ``keyword=`` spelled as its flag."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        return f"--{name} {value}" if value else f"--{name}"

    keywords = "|".join(field.name for field in fields(TableOptions))
    return re.sub(
        rf"(?<![\w'\"-])({keywords})=(True|False|[^\s,;.)]?)",
        flag,
        " ".join(str(message).splitlines()),
    )
