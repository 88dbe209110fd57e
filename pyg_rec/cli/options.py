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
        help="The interactions: a table (one or more files, a folder of them, or - for standard "
        "input), a folder with train.txt and test.txt, or the name of a dataset: ml-100k, ml-1m, "
        "ml-latest-small, ml-1m-ncf, gowalla, yelp2018, amazon-beauty, amazon-toys, tafeng, "
        "taobao, citeulike-a or synthetic.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="MODULE",
        help="Import this module or .py file, which registers your own recipes. Repeatable.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a setting of the recipe, such as lr=0.01. Repeatable. `pyg-rec recipes NAME` "
        "lists the settings.",
    ),
]
Val = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="A table of validation interactions, used to choose the settings and to stop early, "
        "even with --epochs. It is never trained on.",
    ),
]
Test = Annotated[
    str | None, Option(metavar="FILE", help="A table of held-out interactions to test on.")
]
_TIMES_OF_DAY = " %H:%M", " %H:%M:%S", "T%H:%M", "T%H:%M:%S"
TestFrom = Annotated[
    datetime | None,
    Option(
        metavar="DATE",
        formats=[
            "%Y-%m-%d",
            *(f"%Y-%m-%d{time}{zone}" for time in _TIMES_OF_DAY for zone in ("", "%z")),
        ],
        help="Test on the rows from this date on, such as 2024-03-01 (UTC). Needs --time.",
    ),
]
Epochs = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="Train for this many epochs, instead of stopping early.",
    ),
]
TimeBudget = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The time that the auto recipe should take to fit."),
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME@K", help="The validation metric that chooses the settings. Default: ndcg@20."
    ),
]
Protocol = Annotated[
    Literal["full", "sampled"],
    Option(help="full ranks all items; sampled ranks each held-out item against 99 random ones."),
]
Cutoffs = Annotated[
    list[int] | None,
    Option(
        "-k",
        min=1,
        metavar="N",
        help="Compute the metrics on each user's top N items. Repeatable. Default: 20, or 10 with "
        "the sampled protocol.",
    ),
]
Seed = Annotated[
    int, Option(min=0, metavar="N", help="The random seed, which makes a run reproducible.")
]
Device = Annotated[
    str, Option(metavar="NAME", help="Where to run: cpu, cuda, or one GPU such as cuda:1.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", help="Hide progress messages, but still show warnings.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file, as saved by fit --out.")]
Length = Annotated[
    int, Option("-k", min=1, metavar="N", help="The maximum number of items in each list.")
]
Only = Annotated[
    Path | None,
    Option(metavar="FILE", help="List only the items in this file, which has one id on each line."),
]
Never = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="Never list the items in this file, which has one id on each line."
    ),
]
Unknown = Annotated[
    Literal["popular", "skip", "error"],
    Option(
        help="How to treat an id that the model does not know: list popular items marked as "
        "fallback, skip it, or stop with an error. skip also ends a known id's list before its "
        "first fallback."
    ),
]
TableOut = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Write to this .csv, .parquet or .xlsx file. Default: CSV on standard output.",
    ),
]
RawIds = Annotated[
    bool,
    Option(
        "--raw-ids",
        help="Write CSV text unchanged. By default, text that starts with = + - or @ gets a ' in "
        "front, so that a spreadsheet does not run it as a formula.",
    ),
]
IgnoreSaved = Annotated[
    bool,
    Option(
        "--ignore-saved-flags",
        help="Do not reuse the flags that the model's training table was read with.",
    ),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The encoding of text files. Default: UTF-8.")
]


def _column(what: str) -> Any:
    return Option(metavar="COL", help=f"{what}, by name or by position from 0.")


def _ids(what: str) -> Any:
    return Option(metavar="ID", help=f"Drop the rows of this {what}. Repeatable.")


def _table(what: str) -> Any:
    return Option(metavar="FILE", help=f"A table with one row for each {what}.")


def _features(flag: str) -> Any:
    return Option(
        metavar="COL[=ROLE]",
        help=f"Use only the named columns of {flag} as features. Repeatable. ROLE is text, "
        "category, tags, number, date or vector. COL=id names the id column.",
    )


@dataclass(frozen=True)
class _LayoutOptions:
    encoding: Encoding = None
    separator: Annotated[
        str | None,
        Option(
            metavar="TEXT", help="The separator between columns; \\t is a tab. Default: detected."
        ),
    ] = None
    header: Annotated[
        bool | None, Option(help="Whether the table has a row of column names. Default: detected.")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet to read from an Excel workbook.")
    ] = None
    decimal: Annotated[
        str | None,
        Option(metavar="MARK", help="The decimal mark: a point or a comma. Default: detected."),
    ] = None
    day_first: Annotated[
        bool | None, Option(help="Whether 01/02/2024 means 1 February. Default: detected.")
    ] = None
    time_format: Annotated[
        str | None,
        Option(
            metavar="CODES", help="The format of the times in strptime codes, such as '%m %d, %Y'."
        ),
    ] = None
    layout: Annotated[
        Literal["long", "wide", "baskets"] | None,
        Option(
            help="long (the default) has one interaction in each row; wide has a row for each user "
            "and a column for each item; baskets has an item in each cell."
        ),
    ] = None
    item_separator: Annotated[
        str | None,
        Option(metavar="TEXT", help="The separator between item ids, where a cell has several."),
    ] = None
    drop_invalid: Annotated[
        bool,
        Option(
            "--drop-invalid",
            help="Drop the rows whose time, weight or rating is invalid, instead of stopping.",
        ),
    ] = False

    def given(self) -> dict[str, Any]:
        """Return the flags that were given, as keywords of ``read_interactions``."""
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

    user_column: Annotated[
        str | None, _column("The user column of --history and of the other input files")
    ] = None
    item_column: Annotated[
        str | None, _column("The item column of --history and of the other input files")
    ] = None
    time_column: Annotated[str | None, _column("The time column of --history")] = None
    event_column: Annotated[str | None, _column("The event type column of --history")] = None
    weight_column: Annotated[str | None, _column("The weight column of --history")] = None


@dataclass(frozen=True)
class TableOptions(_LayoutOptions):
    """The keywords of ``read_interactions``."""

    user: Annotated[str | None, _column("The column of user ids")] = None
    item: Annotated[str | None, _column("The column of item ids")] = None
    time: Annotated[str | None, _column("The column of dates or times")] = None
    weight: Annotated[str | None, _column("The column of weights, such as quantities")] = None
    event: Annotated[str | None, _column("The column of event types, such as view and buy")] = None
    target: Annotated[
        list[str] | None,
        Option(
            metavar="KIND",
            help="The event type to predict, such as buy. Repeatable. Default: all types.",
        ),
    ] = None
    repeats: Annotated[
        bool,
        Option(
            "--repeats",
            help="Predict repeat purchases: keep every row, and let lists include items that the "
            "user has already interacted with.",
        ),
    ] = False
    rating: Annotated[str | None, _column("The column of ratings for --min-rating")] = None
    min_rating: Annotated[
        float | None, Option(metavar="NUMBER", help="Drop the rows with a lower rating than this.")
    ] = None
    min_interactions: Annotated[
        int | None,
        Option(metavar="N", help="Keep only the users and items with at least N interactions."),
    ] = None
    drop_users: Annotated[list[str] | None, _ids("user, such as NULL or guest")] = None
    drop_items: Annotated[list[str] | None, _ids("item, such as postage")] = None
    ordered: Annotated[
        bool,
        Option(
            "--ordered",
            help="Treat the rows as sorted from oldest to newest, if there is no time column.",
        ),
    ] = False
    items: Annotated[str | None, _table("item, such as a product catalogue")] = None
    users: Annotated[str | None, _table("user, such as a customer list")] = None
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


def _id_column(flag: str) -> Any:
    return Option(
        metavar="COL=id",
        help=f"Name the id column of {flag}. The model keeps the features that it was fitted with.",
    )


@dataclass(frozen=True)
class UpdateOptions(TableOptions):
    """How to read the tables of ``update``, which cannot choose other features."""

    items: Annotated[str | None, _table("new or changed item")] = None
    users: Annotated[str | None, _table("new or changed user")] = None
    item_features: Annotated[list[str] | None, _id_column("--items")] = None
    user_features: Annotated[list[str] | None, _id_column("--users")] = None


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's ``table`` argument by one Typer flag for each of its fields."""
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
