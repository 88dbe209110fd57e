"""The commands that query a model: ``recommend``, ``similar`` and ``explain``."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.messages import tell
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
        Path | None, Option(metavar="FILE", help="A table of new users and their items.")
    ] = None,
    k: options.Length = 10,
    items: options.Only = None,
    exclude: options.Never = None,
    include_seen: Annotated[
        bool | None,
        Option(
            "--include-seen/--exclude-seen",
            help="Whether a list may have the user's own items. By default, only after --repeats.",
        ),
    ] = None,
    unknown: options.Unknown = "popular",
    diversity: Annotated[
        float,
        Option(min=0, max=1, metavar="SHARE", help="From 0 to 1, how much to prefer variety."),
    ] = 0.0,
    device: options.Device = "cpu",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: HistoryOptions,
) -> None:
    """List each user's best items."""
    if user and history is not None:
        raise ValueError("--user and --history both say whom to recommend to; give one of them")
    if history is None and (ignore_saved or table != HistoryOptions(encoding=table.encoding)):
        raise ValueError("the flags for columns and layout describe --history, which is not given")
    check_table_out(out, model_file, history, items, exclude)
    import_libraries(plugins)
    from pyg_rec.cli.lists import (
        histories_of,
        list_length,
        read_filters,
        read_histories,
        write_lists,
    )

    model = pyg_rec.load(model_file, device=device)
    allowed, blocked = read_filters(model, items, exclude, table.encoding)
    rules: dict[str, Any] = {"k": k, "items": allowed, "exclude": blocked, "unknown": unknown}
    rules |= {
        "exclude_seen": "auto" if include_seen is None else not include_seen,
        "diversity": diversity,
    }
    write = partial(write_lists, length=list_length(model, k, allowed), out=out, raw_ids=raw_ids)
    if history is None:
        write(partial(model.recommend, **rules), user or model.user_ids, typed=bool(user))
        return
    graph = read_histories(model, history, table, ignore_saved)
    users = range(graph["user"].num_nodes)
    write(lambda some: model.recommend_from_history(histories_of(graph, some), **rules), users)


def similar(
    model_file: options.ModelFile,
    *,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="Repeat it for several. By default, all.")
    ] = None,
    k: options.Length = 10,
    among: options.Only = None,
    exclude: options.Never = None,
    unknown: options.Unknown = "popular",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    encoding: options.Encoding = None,
    plugins: options.Plugins = None,
) -> None:
    """List each item's nearest others."""
    check_table_out(out, model_file, among, exclude)
    import_libraries(plugins)
    from pyg_rec.cli.lists import list_length, read_filters, write_lists

    model = pyg_rec.load(model_file)
    allowed, blocked = read_filters(model, among, exclude, encoding)
    nearest = partial(model.similar_items, k=k, among=allowed, exclude=blocked, unknown=unknown)
    length = list_length(model, k, allowed)
    write_lists(nearest, item or model.item_ids, length, out, raw_ids=raw_ids, typed=bool(item))


def explain(
    model_file: options.ModelFile,
    *,
    user: Annotated[str, Option(metavar="ID", help="The user.")],
    item: Annotated[str, Option(metavar="ID", help="The item whose score is to be explained.")],
    raw_ids: options.RawIds = False,
    plugins: options.Plugins = None,
) -> None:
    """Say which of a user's own items led to an item."""
    import_libraries(plugins)
    from pyg_rec.cli.tables import write_table

    parts = pyg_rec.load(model_file).explain(user, item)
    write_table([parts], None, len(parts), raw_ids=raw_ids)
    kind = "terms of the model's formula" if parts.attrs["exact"] else "estimates"
    tell(f"The contributions are {kind}, and sum to the score {parts.attrs['score']:.6g}")
