from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import HistoryOptions, with_table_options
from pyg_rec.cli.outputs import check_table_out
from pyg_rec.cli.startup import import_libraries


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
    items: options.Only = None,
    exclude: options.Never = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="A list may have the user's own items.")
    ] = False,
    unknown: options.Unknown = "popular",
    diversity: Annotated[
        float,
        Option(min=0, max=1, metavar="SHARE", help="From 0 to 1, how much to prefer variety."),
    ] = 0.0,
    device: options.Device = "cpu",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    ignore_saved: options.IgnoreSaved = False,
    table: HistoryOptions,
) -> None:
    """List each user's best items."""
    if user and history is not None:
        raise ValueError("--user and --history both say whom to recommend to; give one of them")
    if history is None and (ignore_saved or table != HistoryOptions(encoding=table.encoding)):
        raise ValueError("the flags for columns and layout describe --history, which is not given")
    check_table_out(out, model_file, history, items, exclude)
    import_libraries()
    from pyg_rec.cli.histories import people_of, read_histories
    from pyg_rec.cli.lists import list_length, read_filters, write_lists

    model = pyg_rec.load(model_file, device=device)
    allowed, blocked = read_filters(model, items, exclude, table.encoding)
    rules: dict[str, Any] = {"k": k, "items": allowed, "exclude": blocked, "unknown": unknown}
    rules |= {"exclude_seen": not include_seen, "diversity": diversity}
    write = partial(write_lists, length=list_length(model, k, allowed), out=out, raw_ids=raw_ids)
    if history is None:
        write(partial(model.recommend, **rules), user or model.user_ids, typed=bool(user))
        return
    graph = read_histories(model, history, table, ignore_saved)
    people = range(graph["user"].num_nodes)
    write(lambda some: model.recommend_from_history(people_of(graph, some), **rules), people)
