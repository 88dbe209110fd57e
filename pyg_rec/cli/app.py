"""Register the commands, and report their errors as one line each."""

import sys
import warnings
from functools import cache
from typing import Annotated, Any

import typer

import pyg_rec
from pyg_rec._wording import naming_flags
from pyg_rec.cli.backtest import backtest
from pyg_rec.cli.compare import compare
from pyg_rec.cli.distributed import check_command, silent_unless_rank_0, tell_error
from pyg_rec.cli.evaluate import evaluate
from pyg_rec.cli.fit import fit
from pyg_rec.cli.info import info
from pyg_rec.cli.messages import one_line, tell
from pyg_rec.cli.recipes import recipes
from pyg_rec.cli.recommend import audience, explain, recommend, similar
from pyg_rec.cli.serve import serve
from pyg_rec.cli.startup import quick_exit
from pyg_rec.cli.tune import tune
from pyg_rec.cli.update import update

_USER_ERRORS = (ValueError, KeyError, OSError, ImportError, MemoryError, FloatingPointError)
# Click's UsageError. Older Typers use Click's own and newer ones a copy, and neither exports it.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    fit,
    recommend,
    similar,
    audience,
    explain,
    serve,
    update,
    evaluate,
    compare,
    backtest,
    tune,
    info,
    recipes,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(pyg_rec.__version__)
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit a recommender to a table of interactions, and list each user's top items.

    \b
    Example:
      pyg-rec fit orders.csv --user customer --item sku --out shop.rec
      pyg-rec recommend shop.rec --out lists.csv

    To try it without a file, run `pyg-rec fit synthetic`. For a command's options, run `pyg-rec
    COMMAND --help`.
    """
    check_command(context.invoked_subcommand)


def main(args: list[str] | None = None) -> None:
    if args is None:  # Run as a program, and not called from Python.
        with quick_exit():
            return main(sys.argv[1:])
    with warnings.catch_warnings():
        # A table that is checked before a fit and used after it would give each warning twice.
        show = cache(lambda text: tell(f"warning: {text}"))
        warnings.showwarning = lambda message, *_, **__: show(one_line(message))
        # Libraries warn about each other's code on import, which the user cannot act on.
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="torch")
        try:
            with silent_unless_rank_0(), naming_flags():
                status = app(args or ["--help"], prog_name="pyg-rec", standalone_mode=False)
        except _UsageError as error:
            tell_error(f"{' '.join(error.format_message().split())} (see --help)", error)
            status = error.exit_code
        except _USER_ERRORS as error:
            message = error.args[0] if isinstance(error, KeyError) and error.args else error
            tell_error(one_line(message) or type(error).__name__, error)
            status = 1
    sys.exit(status or 0)
