"""The commands that query a model: ``recommend``, ``similar``, ``audience`` and ``explain``."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import pyg_rec
from pyg_rec._wording import argument, naming_flags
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


@with_table_options
def recommend(
    model_file: options.ModelFile,
    *,
    user: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Recommend to this user. Repeatable. Default: all users."),
    ] = None,
    users: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Recommend to the users in this file. It has one id on each line, or a user "
            "column.",
        ),
    ] = None,
    history: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A table of recent interactions. On its own, it gives each of its users a list "
            "from those rows alone. With --user or --users, its rows are added to those users' "
            "past interactions.",
        ),
    ] = None,
    k: options.Length = 10,
    among: lists.Allowed = None,
    items: Annotated[Path | None, Option(metavar="FILE", help="Another name for --among.")] = None,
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
    """Recommend the top items for each user.

    The output has the columns user, item, rank, score and fallback. A fallback is a popular item
    that fills a place for which the model has no evidence.

    \b
    Example:
      pyg-rec recommend shop.rec -k 5 --among in-stock.txt --out lists.csv
    """
    if user and users is not None:
        raise ValueError("--user and --users both say whom to recommend to; give one of them")
    if among is not None and items is not None:
        raise ValueError("--among and --items are two names for the allow-list; give one of them")
    among = among or items
    used = {"encoding", *(("user", "item") if users or among or exclude else ())}
    if history is None and (ignore_saved or table.given().keys() - used):
        raise ValueError(
            "the flags for reading a table apply to --history, which is not given; give --history "
            "FILE, or leave them out"
        )
    check_table_out(out, model_file, users, history, among, *(exclude or ()))
    lists.parse_caps(max_per)  # Report a malformed flag before the model is loaded.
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
    files = replace(files, recipients=owners)
    rules = lists.read_rules(files, among, exclude, max_per, include_seen, diversity)
    _warn_of_users_without_candidates(rules.get("items"), owners, among)
    if only_new and graph is not None and history is not None:
        _warn_of_ignored_pasts(model, graph, history)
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
    item: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Find items like this one. Repeatable. Default: all items."),
    ] = None,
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
    """Find the most similar items for each item.

    The output has the columns item, similar, rank, score and fallback.

    \b
    Example:
      pyg-rec similar shop.rec --item sku4 -k 5
    """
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
        list[str] | None, Option(metavar="ID", help="Find users for this item. Repeatable.")
    ] = None,
    items: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Find users for the items in this file, which has one id on each line.",
        ),
    ] = None,
    k: Annotated[
        int, Option("-k", min=1, metavar="N", help="The maximum number of users for each item.")
    ] = 100,
    among: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="List only the users in this file, which has one id on each line."
        ),
    ] = None,
    exclude: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Never list the users in this file, which has one id on each line."
        ),
    ] = None,
    include_seen: Annotated[
        bool | None,
        Option(
            "--include-seen/--exclude-seen",
            help="Whether to list users who have already interacted with the item. Default: only "
            "if the model was fitted with --repeats.",
        ),
    ] = None,
    unknown: Annotated[
        Literal["error", "skip"],
        Option(help="How to treat an unknown item: stop with an error, or skip it."),
    ] = "error",
    columns: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Add this column of the table of users. Repeatable."),
    ] = None,
    device: options.Device = "cpu",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    encoding: options.Encoding = None,
    plugins: options.Plugins = None,
) -> None:
    """Find the users who are most likely to want an item.

    The output has the columns item, user, rank and score.

    \b
    Example:
      pyg-rec audience shop.rec --item sku4 -k 500 --out mailing.csv
    """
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
    user: Annotated[str, Option(metavar="ID", help="The user whose history explains the score.")],
    item: Annotated[str, Option(metavar="ID", help="The item whose score to explain.")],
    columns: lists.Columns = None,
    raw_ids: options.RawIds = False,
    plugins: options.Plugins = None,
) -> None:
    """Explain an item's score by the items in a user's history.

    The output has the columns source, item and contribution. The contributions sum to the score.

    \b
    Example:
      pyg-rec explain shop.rec --user c17 --item sku4
    """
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


def _warn_of_ignored_pasts(model: "Recommender", graph: "HeteroData", path: Path) -> None:
    """Warn if the model knows items of these users that their histories in ``graph`` lack."""
    from pyg_rec.data.graph import EDGE
    from pyg_rec.data.ids import IdMap
    from pyg_rec.data.matrices import pair_matrix

    ids = IdMap.of(graph, "user").ids
    users, pairs = model._users.indices(ids), graph[EDGE].edge_index.clone()
    pairs[1] = model._items.indices(IdMap.of(graph, "item").ids)[pairs[1]]
    given = pair_matrix(pairs[:, pairs[1] >= 0], (len(ids), len(model._items)))
    known = (users >= 0).nonzero()[:, 0]
    rows, items = model._seen.take_rows(users[known]).indices()
    if len(partial := ids[known[rows[~given.contains(known[rows], items)]].unique().numpy()]):
        warnings.warn(
            f"the model knows earlier interactions of {len(partial):,} of the {len(ids):,} users "
            f"in {path.name}, such as {partial[:1].tolist()[0]!r}, but --history alone ignores "
            "them, so a list may have items that its user already has; to add the rows to each "
            f"user's past, also pass {argument('users', str(path))}",
            stacklevel=2,
        )


def _warn_of_users_without_candidates(allowed: Any, owners: "pd.Index", path: Path | None) -> None:
    from pyg_rec.data.ids import IdMap

    if path is None or allowed.ndim == 1:
        return
    if len(left_out := owners[IdMap(allowed["user"].unique()).indices(owners).numpy() < 0]):
        warnings.warn(
            f"{len(left_out):,} of the {len(owners):,} users have no items in {path.name}, such "
            f"as {left_out[:1].tolist()[0]!r}, so they get no list; add rows for them, or "
            "recommend to them without an allow-list",
            stacklevel=2,
        )
