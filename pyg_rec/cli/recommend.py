import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import HistoryOptions, with_table_options
from pyg_rec.cli.outputs import check_out

if TYPE_CHECKING:
    import pandas as pd


@with_table_options
def recommend(
    model_file: options.ModelFile,
    *,
    user: Annotated[
        list[str] | None, Option(metavar="ID", help="Repeat it for several. By default, all.")
    ] = None,
    history: Annotated[
        Path | None, Option(metavar="FILE", help="A table of new people and their items.")
    ] = None,
    k: options.Length = 10,
    allow: options.Allow = None,
    block: options.Block = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="A list may have the user's own items.")
    ] = False,
    unknown: options.Unknown = "popular",
    device: options.Device = "cpu",
    out: options.TableOut = None,
    table: HistoryOptions,
) -> None:
    """List each user's best items."""
    if user and history is not None:
        raise ValueError("--user and --history both say whom to recommend to; give one of them")
    check_out(out, model_file, history, allow, block)
    from pyg_rec.cli.lists import list_length, read_filter, warn_of_unknown_items, write_lists
    from pyg_rec.data.ids import as_ids

    model = pyg_rec.load(model_file, device=device)
    allowed, blocked = (read_filter(model, path, table.encoding) for path in (allow, block))
    rules: dict[str, Any] = {"items": allowed, "exclude": blocked, "unknown": unknown}
    rules["exclude_seen"] = not include_seen
    length = list_length(model, k, allowed)
    if history is None:
        users = user or model.user_ids
        write_lists(partial(model.recommend, k=k, **rules), users, length, out, typed=bool(user))
        return
    pairs = _read_history(history, table)
    warn_of_unknown_items(model, as_ids(pairs["item"].unique()), history)
    people = list(pairs.groupby("user", sort=False)["item"].agg(list).items())
    write_lists(
        lambda some: model.recommend_from_history(dict(some), k, **rules), people, length, out
    )


def _read_history(path: Path, table: HistoryOptions) -> "pd.DataFrame":
    from pyg_rec.data.reading import read_pairs

    try:
        pairs = read_pairs(path, **table.given())
    except ValueError as error:
        raise ValueError(re.sub(r"\b(user|item)= ?", r"--\1-column ", str(error))) from error
    if pairs.empty:
        raise ValueError(f"--history {str(path)!r} has no row with both a person and an item")
    return pairs
