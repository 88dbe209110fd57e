"""The flags that filter and cap recommendation lists, and writing lists in bounded memory.

Flags are declared as the program starts, so heavy libraries are imported only on first use.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    import pandas as pd

    from pyg_rec.cli.rule_files import RuleFiles

BLOCK_ROWS = 1 << 18

Allowed = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Recommend only the items in this file. It has one id on each line, or user and item "
        "columns to give each user their own candidates.",
    ),
]
Blocked = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="Never recommend the items in this file. It has one id on each line, or user and "
        "item columns to block items per user. Repeatable.",
    ),
]
MaxPer = Annotated[
    list[str] | None,
    Option(
        metavar="COL=N",
        help="Allow at most N items in a list to share a value of this catalogue column, as in "
        "brand=2. Repeatable.",
    ),
]
IncludeSeen = Annotated[
    bool | None,
    Option(
        "--include-seen/--exclude-seen",
        help="Whether to recommend items that the user has already interacted with. Default: only "
        "if the data was read with --repeats.",
    ),
]
Diversity = Annotated[
    float,
    Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="How strongly to prefer variety within a list, from 0 to 1.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="COL",
        help="Add this catalogue column to the output, such as title. Repeat the flag, or "
        "separate names with commas.",
    ),
]


def rule_files(known: Any, encoding: str | None, **columns: str | None) -> "RuleFiles":
    """Return a reader of filter files for a model or a graph. ``columns`` names id columns."""
    from pyg_rec.cli.rule_files import RuleFiles
    from pyg_rec.data.ids import IdMap

    if (state := getattr(known, "_state", None)) is not None:
        users, items, saved = state.users, state.items, state.read_options
    else:
        users, items = IdMap.of(known, "user"), IdMap.of(known, "item")
        saved = getattr(known, "read_options", None)
    sources = columns, saved["names"] if saved else {}
    names = {
        role: [name for source in sources if (name := source.get(role))]
        for role in ("user", "item")
    }
    return RuleFiles(users, items, names, encoding or "utf-8")


def read_rules(
    files: "RuleFiles",
    allowed: Allowed = None,
    blocked: Blocked = None,
    max_per: MaxPer = None,
    include_seen: IncludeSeen = None,
    diversity: Diversity = 0.0,
) -> dict[str, Any]:
    """Return the keywords of ``recommend`` for the flags that are given."""
    rules: dict[str, Any] = {"max_per": parse_caps(max_per), "diversity": diversity or None}
    rules["exclude_seen"] = None if include_seen is None else not include_seen
    rules |= files.filters(allowed, blocked or [])
    return {name: value for name, value in rules.items() if value is not None}


def parse_caps(flags: MaxPer) -> dict[str, int] | None:
    caps: dict[str, int] = {}
    for flag in flags or ():
        column, _, limit = (part.strip() for part in flag.rpartition("="))
        if not (column and limit.isdecimal() and int(limit) > 0):
            raise ValueError(
                f"--max-per needs a column and a number of at least 1, as in brand=2; got {flag!r}"
            )
        caps[column] = min(int(limit), caps.get(column, int(limit)))
    return caps or None


def parse_columns(flags: Columns, model: Any, side: str = "item") -> list[str] | None:
    """Split each ``--columns`` value at its commas, unless it is a column's whole name."""
    table = model._state.attributes.get(side)
    names = [] if table is None else table.table.column_names
    return flags and [
        name for flag in flags for name in ([flag] if flag in names else flag.split(","))
    ]


def by_block(rules: dict[str, Any], owners: "pd.Index") -> Callable[[slice], dict[str, Any]]:
    """Return a function that narrows the per-user tables in ``rules`` to a slice of owners."""
    from pyg_rec.data.ids import IdMap

    tables, distinct = {}, IdMap(owners)
    for name, table in rules.items():
        if getattr(table, "ndim", 0) == 2:
            slots = distinct.indices(table["user"]).numpy()
            order = slots.argsort(kind="stable")
            tables[name] = table.take(order), slots[order]

    def rules_of(block: slice) -> dict[str, Any]:
        return rules | {
            name: table.iloc[slice(*slots.searchsorted([block.start, block.stop]))]
            for name, (table, slots) in tables.items()
        }

    return rules_of


def write_lists(
    lists_for: Callable[[slice], "pd.DataFrame"],
    owners: "pd.Index",
    length: int,
    out: Path | None,
    *,
    raw_ids: bool,
    marks_fallbacks: bool = True,
) -> None:
    """Write the lists of ``owners``, which are the ids that get one, a block at a time.

    ``lists_for`` takes a slice of ``owners``, and returns at most ``length`` rows for each.
    """
    from pyg_rec.cli.tables import write_table
    from pyg_rec.data.ids import TEXT

    is_excel = out is not None and out.suffix.lower() == ".xlsx"
    step, num_fallbacks = max(BLOCK_ROWS // max(length, 1), 1), 0

    def blocks() -> Iterator["pd.DataFrame"]:
        nonlocal num_fallbacks
        for start in range(0, max(len(owners), 1), step):
            block = lists_for(slice(start, start + step))
            if marks_fallbacks:
                num_fallbacks += int((block["fallback"] & (block["rank"] == 1)).sum())
            # Excel's dates have no time zone, and another block's unknown id may make ids text.
            types = {name: TEXT for name in block if is_excel and block[name].dtype.kind == "M"}
            yield block.astype(types | {block.columns[0]: owners.dtype})

    write_table(blocks(), out, len(owners) * length, raw_ids=raw_ids)
    if num_fallbacks:
        warnings.warn(
            f"the model has no evidence for {num_fallbacks:,} of the {len(owners):,} ids, so "
            "their lists hold popular items, marked in the fallback column; to leave those rows "
            "out, pass --unknown skip",
            stacklevel=2,
        )
