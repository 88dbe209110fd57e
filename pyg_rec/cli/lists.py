"""The flags that set a list's rules, and writing lists in bounded memory.

A command's flags are declared as the program starts, so the libraries are imported on first use.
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
        help="List only these items: one id a line, or each user's own as rows of user and item.",
    ),
]
Blocked = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="Never list these items: one id a line, or each user's own in a table of user and "
        "item. It may repeat.",
    ),
]
MaxPer = Annotated[
    list[str] | None,
    Option(
        metavar="COL=N",
        help="At most N items in a list share a value of this column of the catalogue, as in "
        "brand=2. It may repeat.",
    ),
]
IncludeSeen = Annotated[
    bool | None,
    Option(
        "--include-seen/--exclude-seen",
        help="Whether a list may have the user's own items. By default, only after --repeats.",
    ),
]
Diversity = Annotated[
    float, Option(min=0, max=1, metavar="SHARE", help="From 0 to 1, how much to prefer variety.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="COL",
        help="Add this column of the catalogue, such as title. Repeat it, or use commas.",
    ),
]


def rule_files(known: Any, encoding: str | None, **columns: str | None) -> "RuleFiles":
    """Return the reader for a model or a graph. ``columns`` may name the user and the item."""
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
    """A flag is split at its commas, unless it is a column's whole name."""
    table = model._state.attributes.get(side)
    names = [] if table is None else table.table.column_names
    return flags and [
        name for flag in flags for name in ([flag] if flag in names else flag.split(","))
    ]


def by_block(rules: dict[str, Any], owners: "pd.Index") -> Callable[[slice], dict[str, Any]]:
    """Return a function that gives the ``rules`` with only some owners' rows of per-user tables."""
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
    """``lists_for`` takes a slice of ``owners``, and gives each at most ``length`` rows."""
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
            f"the model has no evidence for {num_fallbacks:,} of the {len(owners):,} ids; their "
            "lists are of popular items, marked as fallback",
            stacklevel=2,
        )
