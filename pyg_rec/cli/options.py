"""Arguments and flags that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from pyg_rec._wording import named
from pyg_rec.cli.outputs import check_not_read

Source = Annotated[
    list[str],
    Argument(
        metavar="SOURCE",
        help="A table of interactions (files, a folder, or - for standard input), a folder with "
        "train.txt and test.txt, or a dataset: ml-100k, ml-1m, ml-latest-small, ml-1m-ncf, "
        "gowalla, yelp2018, amazon-beauty, amazon-toys, tafeng, taobao, citeulike-a, synthetic.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE",
        help="Import this module or .py file, which registers your own recipes. It may repeat.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Override a setting, such as lr=0.01."),
]
Val = Annotated[
    str | None,
    Option(
        metavar="FILE", help="A table to choose settings and epochs on. It is never trained on."
    ),
]
Test = Annotated[str | None, Option(metavar="FILE", help="A table of held-out interactions.")]
TestFrom = Annotated[
    datetime | None,
    Option(
        metavar="DATE",
        formats=["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"],
        help="Hold out the rows from this date on, such as 2024-03-01, in UTC. It needs --time.",
    ),
]
Epochs = Annotated[
    int | None, Option(min=1, metavar="N", help="Train this many; only --val stops sooner.")
]
TimeBudget = Annotated[
    float | None, Option(metavar="SECONDS", help="How long auto should take to fit.")
]
Metric = Annotated[
    str | None, Option(metavar="NAME@K", help="What validation maximises; ndcg@20 by default.")
]
Protocol = Annotated[
    Literal["full", "sampled"], Option(help="Rank all items, or each held-out one against 99.")
]
Cutoffs = Annotated[
    list[int] | None,
    Option(
        "-k", min=1, metavar="N", help="Measure the top N: 20, or 10 if sampled. It may repeat."
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds every random choice.")]
Device = Annotated[str, Option(metavar="NAME", help="cpu, cuda, or one GPU such as cuda:1.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress. Warnings still show.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that fit --out wrote.")]
Length = Annotated[int, Option("-k", min=1, metavar="N", help="The most items in a list.")]
Only = Annotated[Path | None, Option(metavar="FILE", help="List only these items, one id a line.")]
Never = Annotated[Path | None, Option(metavar="FILE", help="Never list these, one id a line.")]
Unknown = Annotated[
    Literal["popular", "skip", "error"],
    Option(
        help="What an unknown id gets: popular items marked as fallback, no rows, or an error. "
        "skip also ends a known id's list before its first fallback."
    ),
]
TableOut = Annotated[
    Path | None,
    Option(metavar="FILE", help="A .csv, .parquet or .xlsx file, in place of standard output."),
]
RawIds = Annotated[
    bool, Option("--raw-ids", help="In CSV, put no ' before ids that start with = + - or @.")
]
IgnoreSaved = Annotated[
    bool,
    Option("--ignore-saved-flags", help="Do not read the table as the model's own was read."),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of a text file; UTF-8 by default.")]


def _column(what: str) -> Any:
    return Option(metavar="COL", help=f"{what}: a name, or a position from 0.")


def _ids(what: str) -> Any:
    return Option(metavar="ID", help=f"Leave out the rows of this {what}. It may repeat.")


def _table(what: str) -> Any:
    return Option(metavar="FILE", help=f"A table with a row for each {what}.")


def _features(flag: str) -> Any:
    return Option(
        metavar="COL[=ROLE]",
        help=f"Use only such columns of {flag}. It may repeat. A role is text, category, tags, "
        "number, date or vector; COL=id names the id column.",
    )


@dataclass(frozen=True)
class _LayoutOptions:
    encoding: Encoding = None
    separator: Annotated[
        str | None, Option(metavar="TEXT", help="What is between cells; \\t is a tab.")
    ] = None
    header: Annotated[bool | None, Option(help="Whether a row names the columns.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal point or comma.")] = (
        None
    )
    day_first: Annotated[bool | None, Option(help="Whether 01/02/2024 is in February.")] = None
    time_format: Annotated[
        str | None, Option(metavar="CODES", help="How times are written, such as '%m %d, %Y'.")
    ] = None
    layout: Annotated[
        Literal["long", "wide", "baskets"] | None,
        Option(help="An interaction in each row, a column for each item, or an item in each cell."),
    ] = None
    item_separator: Annotated[
        str | None, Option(metavar="TEXT", help="What is between the items in one cell.")
    ] = None
    drop_invalid: Annotated[
        bool, Option("--drop-invalid", help="Drop rows with a bad time, weight or rating.")
    ] = False

    def given(self) -> dict[str, Any]:
        """As the reader's keywords."""
        given = {
            field.name.removesuffix("_column"): getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) is not field.default
        }
        tabs = (name for name in ("separator", "item_separator") if given.get(name) == r"\t")
        return given | dict.fromkeys(tabs, "\t")


@dataclass(frozen=True)
class HistoryOptions(_LayoutOptions):
    """How to read ``--history``, in a command whose ``--user`` is an id."""

    user_column: Annotated[str | None, _column("The column of users in --history")] = None
    item_column: Annotated[str | None, _column("The column of items in --history")] = None
    time_column: Annotated[str | None, _column("The column of times in --history")] = None
    event_column: Annotated[str | None, _column("The column of kinds of event in --history")] = None
    weight_column: Annotated[str | None, _column("The column of weights in --history")] = None


@dataclass(frozen=True)
class TableOptions(_LayoutOptions):
    """The keywords of ``read_interactions``."""

    user: Annotated[str | None, _column("The column of users")] = None
    item: Annotated[str | None, _column("The column of items")] = None
    time: Annotated[str | None, _column("The column of times")] = None
    weight: Annotated[str | None, _column("The column of weights")] = None
    event: Annotated[str | None, _column("The column of kinds of event, such as view and buy")] = (
        None
    )
    target: Annotated[
        list[str] | None,
        Option(metavar="KIND", help="The kind of event to predict. It may repeat."),
    ] = None
    repeats: Annotated[
        bool, Option("--repeats", help="Items are had again: keep every row, and predict repeats.")
    ] = False
    rating: Annotated[str | None, _column("The column for --min-rating")] = None
    min_rating: Annotated[
        float | None, Option(metavar="NUMBER", help="Drop rows rated below this.")
    ] = None
    min_interactions: Annotated[
        int | None, Option(metavar="N", help="Keep only users and items that have this many.")
    ] = None
    drop_users: Annotated[list[str] | None, _ids("user, such as NULL or guest")] = None
    drop_items: Annotated[list[str] | None, _ids("item, such as postage")] = None
    ordered: Annotated[bool, Option("--ordered", help="The rows are in order of time.")] = False
    items: Annotated[str | None, _table("item, such as a catalogue")] = None
    users: Annotated[str | None, _table("user")] = None
    item_features: Annotated[list[str] | None, _features("--items")] = None
    user_features: Annotated[list[str] | None, _features("--users")] = None

    def given(self) -> dict[str, Any]:
        given = super().given()
        for name in given.keys() & {"item_features", "user_features"}:
            pairs = (one.rsplit("=", 1) if "=" in one else (one, "auto") for one in given[name])
            given[name] = {column: role.strip().lower() for column, role in pairs}
        return given

    def of_log(self) -> "TableOptions":
        """Return the options without those for tables of items and users."""
        return replace(self, items=None, users=None, item_features=None, user_features=None)


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one flag for each field in place of the command's keyword ``table``."""
    group = inspect.signature(command).parameters["table"].annotation
    # The columns come first in --help, since they are what is most often needed.
    layout = inspect.signature(_LayoutOptions).parameters
    flags = sorted(inspect.signature(group).parameters.values(), key=lambda p: p.name in layout)

    @wraps(command)
    def gathered(**given: Any) -> None:
        values = {p.name: given.pop(p.name) for p in flags}
        for output in ("out", "checkpoint", "plot", "per_user"):
            check_not_read(named(output), given.get(output), *map(values.get, ("items", "users")))
        command(table=group(**values), **given)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "table"]
    parameters = [*own, *(p.replace(kind=p.KEYWORD_ONLY) for p in flags)]
    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered
