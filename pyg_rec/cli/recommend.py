"""The commands that query a model: ``recommend``, ``similar``, ``audience`` and ``explain``."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import pyg_rec
from pyg_rec._wording import naming_flags
from pyg_rec.cli import lists, options
from pyg_rec.cli.messages import tell
from pyg_rec.cli.options import HistoryOptions, with_table_options
from pyg_rec.cli.outputs import check_table_out
from pyg_rec.cli.startup import import_libraries

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import HeteroData

    from pyg_rec.data.ids import IdMap
    from pyg_rec.serving import Recommender

Ids = Annotated[
    list[str] | None, Option(metavar="ID", help="Repeat it for several. By default, all.")
]


@with_table_options
def recommend(
    model_file: options.ModelFile,
    *,
    user: Ids = None,
    users: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only these users: one id a line, or a table's user column."),
    ] = None,
    history: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table of new users and their items. With --user or --users, its rows are "
            "added to those users' past.",
        ),
    ] = None,
    k: options.Length = 10,
    items: lists.Allowed = None,
    exclude: lists.Blocked = None,
    max_per: lists.MaxPer = None,
    include_seen: lists.IncludeSeen = None,
    unknown: options.Unknown = "popular",
    diversity: lists.Diversity = 0.0,
    columns: lists.Columns = None,
    device: options.Device = "cpu",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: HistoryOptions,
) -> None:
    """List each user's best items."""
    if user and users is not None:
        raise ValueError("--user and --users both say whom to recommend to; give one of them")
    used = {"encoding", *(("user", "item") if users or items or exclude else ())}
    if history is None and (ignore_saved or table.given().keys() - used):
        raise ValueError("the flags for columns and layout describe --history, which is not given")
    check_table_out(out, model_file, users, history, items, *(exclude or ()))
    lists.parse_caps(max_per)  # A slip is reported before the model is loaded.
    import_libraries(plugins, pyg=history is not None)
    from pyg_rec.data.ids import IdMap

    model = pyg_rec.load(model_file, device=device)
    files = lists.rule_files(model, table.encoding, user=table.user_column, item=table.item_column)
    asked = user or (None if users is None else files.user_list(users))
    graph = None if history is None else _read_history(model, history, table, ignore_saved)
    visitors = None if graph is None else IdMap.of(graph, "user")
    only_new = visitors is not None and asked is None
    owners = visitors.ids if visitors is not None and only_new else _owners(model._users, asked)
    if users is not None and len(owners) == 0:
        warnings.warn(f"{users.name} has no users, so there are no lists", stacklevel=1)
    files = replace(files, guests=owners)
    rules = lists.read_rules(files, items, exclude, max_per, include_seen, diversity)
    _warn_of_users_without_candidates(rules.get("items"), owners, items)
    rules |= {"k": k, "unknown": unknown, "columns": lists.parse_columns(columns, model)}
    distinct = owners.unique()
    rules_of = lists.by_block(rules, distinct)

    def lists_for(block: slice) -> "pd.DataFrame":
        own, rows = rules_of(block) if len(distinct) == len(owners) else rules, None
        if graph is not None and visitors is not None:
            slots = visitors.indices(owners[block]).unique()
            rows = graph.subgraph({"user": slots[slots >= 0]}) if (slots >= 0).any() else None
        if only_new:
            return model.recommend_from_history(rows, **own)
        return model.recommend(owners[block], history=rows, **own)

    length = _length(k, model.item_ids, rules.get("items"))
    lists.write_lists(lists_for, owners, length, out, raw_ids=raw_ids)


def similar(
    model_file: options.ModelFile,
    *,
    item: Ids = None,
    k: options.Length = 10,
    among: options.Only = None,
    exclude: options.Never = None,
    unknown: options.Unknown = "popular",
    columns: lists.Columns = None,
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    encoding: options.Encoding = None,
    plugins: options.Plugins = None,
) -> None:
    """List each item's nearest others."""
    check_table_out(out, model_file, among, exclude)
    import_libraries(plugins, pyg=False)
    model = pyg_rec.load(model_file)
    files, owners = lists.rule_files(model, encoding), _owners(model._items, item)
    rules: dict[str, Any] = {"unknown": unknown, "columns": lists.parse_columns(columns, model)}
    for name, path in (("among", among), ("exclude", exclude)):
        rules[name] = path and files.item_filter(path, allows=name == "among", per_user=False)

    def lists_for(block: slice) -> "pd.DataFrame":
        return model.similar_items(owners[block], k, **rules)

    length = _length(k, model.item_ids, rules["among"])
    lists.write_lists(lists_for, owners, length, out, raw_ids=raw_ids)


def audience(
    model_file: options.ModelFile,
    *,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="The item. Repeat it for several.")
    ] = None,
    items: Annotated[
        Path | None, Option(metavar="FILE", help="The items, one id a line, in place of --item.")
    ] = None,
    k: Annotated[int, Option("-k", min=1, metavar="N", help="The most users for an item.")] = 100,
    among: Annotated[
        Path | None, Option(metavar="FILE", help="List only these users, one id a line.")
    ] = None,
    exclude: Annotated[
        Path | None, Option(metavar="FILE", help="Never list these users, one id a line.")
    ] = None,
    include_seen: Annotated[
        bool | None,
        Option(
            "--include-seen/--exclude-seen",
            help="Whether to list users who have had the item. By default, only after --repeats.",
        ),
    ] = None,
    unknown: Annotated[
        Literal["error", "skip"], Option(help="What an unknown item gets: an error, or no rows.")
    ] = "error",
    columns: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Add this column of the table of users. It may repeat."),
    ] = None,
    device: options.Device = "cpu",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    encoding: options.Encoding = None,
    plugins: options.Plugins = None,
) -> None:
    """List the best users for an item."""
    if bool(item) == (items is not None):
        raise ValueError("name the items with either --item or --items")
    check_table_out(out, model_file, items, among, exclude)
    import_libraries(plugins, pyg=False)
    model = pyg_rec.load(model_file, device=device)
    files = lists.rule_files(model, encoding)
    asked = item if items is None else files.item_filter(items, allows=True, per_user=False)
    owners = _owners(model._items, asked)
    rules: dict[str, Any] = {"columns": lists.parse_columns(columns, model, "user")}
    rules["exclude_seen"] = "auto" if include_seen is None else not include_seen
    for name, path in (("among", among), ("exclude", exclude)):
        rules[name] = path and files.user_filter(path, allows=name == "among")

    def lists_for(block: slice) -> "pd.DataFrame":
        return model.audience(owners[block], k, unknown=unknown, **rules)

    length = _length(k, model.user_ids, rules["among"])
    lists.write_lists(lists_for, owners, length, out, raw_ids=raw_ids, marks_fallbacks=False)


def explain(
    model_file: options.ModelFile,
    *,
    user: Annotated[str, Option(metavar="ID", help="The user.")],
    item: Annotated[str, Option(metavar="ID", help="The item whose score is to be explained.")],
    columns: lists.Columns = None,
    raw_ids: options.RawIds = False,
    plugins: options.Plugins = None,
) -> None:
    """Say which of a user's own items led to an item."""
    import_libraries(plugins)
    from pyg_rec.cli.tables import write_table

    model = pyg_rec.load(model_file)
    parts = model.explain(user, item, columns=lists.parse_columns(columns, model))
    write_table([parts], None, len(parts), raw_ids=raw_ids)
    kind = "terms of the model's formula" if parts.attrs["exact"] else "estimates"
    tell(f"The contributions are {kind}, and sum to the score {parts.attrs['score']:.6g}")


def _owners(known: "IdMap", asked: Any) -> "pd.Index":
    """Return the ids that get lists, as they are to be written. By default, all that are known."""
    from pyg_rec.data.ids import as_ids
    from pyg_rec.serving.requests import look_up

    return known.ids if asked is None else as_ids(look_up(known, asked)[0])


def _length(k: int, everything: "pd.Index", allowed: Any) -> int:
    return min(k, len(everything), k if allowed is None else len(allowed))


def _read_history(
    model: "Recommender", path: Path, table: HistoryOptions, ignore_saved: bool
) -> "HeteroData":
    from pyg_rec.cli.rule_files import warn_of_unknown
    from pyg_rec.cli.saved_flags import saved_options
    from pyg_rec.cli.sources import read_table
    from pyg_rec.data.ids import IdMap

    columns = {role: f"--{role}-column" for role in ("user", "item", "time", "weight", "event")}
    with naming_flags(**columns):
        graph = read_table([path], table, quiet=True, like=saved_options(model, ignore_saved))
    items = IdMap.of(graph, "item").ids
    warn_of_unknown(items, model._items.indices(items).numpy(), "item", path)
    return graph


def _warn_of_users_without_candidates(allowed: Any, owners: "pd.Index", path: Path | None) -> None:
    from pyg_rec.data.ids import IdMap

    if path is None or allowed.ndim == 1:
        return
    if len(left_out := owners[IdMap(allowed["user"].unique()).indices(owners).numpy() < 0]):
        warnings.warn(
            f"{len(left_out):,} of the {len(owners):,} users have no items in {path.name}, so they "
            f"get no list; one is {left_out[:1].tolist()[0]!r}",
            stacklevel=2,
        )
