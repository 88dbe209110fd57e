"""``read_interactions``."""

import math
import sys
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec.data.graph import EDGE, build_graph
from pyg_rec.data.ids import IdMap
from pyg_rec.data.kcore import kcore
from pyg_rec.data.reading.doubts import doubts
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.report import LEFT_OUT, describe, make_report
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import Column, Request
from pyg_rec.data.reading.times import parse_times

_NEEDS = {
    "rating": "a number",
    "weight": "a number of at least 0",
    "time": "a date such as 2024-01-31 09:30+01:00 or a number, like the other rows",
}


def read_interactions(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    time: Column | None = None,
    weight: Column | None = None,
    rating: Column | None = None,
    min_rating: float | None = None,
    min_interactions: int | None = None,
    ordered: bool = False,
    drop_invalid: bool = False,
    drop_users: Iterable[Any] | None = None,
    drop_items: Iterable[Any] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    verbose: bool = True,
) -> HeteroData:
    """A graph from a table with one interaction a row.

    A column is given by its name, in any case or spacing, or by its position from 0. Repeats of
    a pair become one edge, with their summed weight and their first time. What was chosen and
    what was left out are kept in ``graph.read_report``.

    Args:
        source: A pandas, Polars or Arrow frame, or the path of a local file: delimited text or
            JSON lines (compressed or not), Parquet, Arrow or Excel.
        user: The column of user ids. A usual name is found unasked.
        item: The column of item ids, likewise.
        time: A column of dates or numbers. Naming it makes validation each user's latest items.
        weight: A column of numbers of at least 0, such as quantities.
        rating: The column that ``min_rating`` applies to. A usual name is found unasked.
        min_rating: Leave out the rows rated below this.
        min_interactions: Keep the k-core, in which every user and item has this many edges.
        ordered: Whether the rows are in order of time.
        drop_invalid: Leave out the rows whose time, weight or rating is missing or unreadable,
            or whose weight is negative. By default the first such row is an error.
        drop_users: An id or ids whose rows are left out, such as ``"NULL"`` or ``"guest"``.
        drop_items: Likewise for items, such as postage.
        encoding: The encoding of a text file. UTF-8 may have a byte-order mark.
        separator: What parts the cells of a text file.
        header: Whether a text file or a sheet has a row of column names.
        sheet: The name or position of a workbook's sheet.
        decimal: The decimal mark, ``"."`` or ``","``.
        day_first: Whether 01/02/2024 is the first of February. This and the four options above
            are worked out from the file, and an error asks for one where that is not possible.
        verbose: Whether to print a short note of ``read_report`` on standard error.
    """
    if rating is not None and min_rating is None:
        raise ValueError(
            f"rating={rating!r} needs min_rating=; to weight by it, pass weight={rating!r}"
        )
    if min_rating is not None and not (isinstance(min_rating, Real) and math.isfinite(min_rating)):
        raise ValueError(f"min_rating must be a finite number, got {min_rating!r}")
    if min_interactions is not None:
        check_count("min_interactions", min_interactions)
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if day_first not in (None, True, False):
        raise ValueError(f"day_first must be True or False, got {day_first!r}")

    columns = {"user": user, "item": item} | ({} if min_rating is None else {"rating": rating})
    columns |= {role: c for role, c in (("weight", weight), ("time", time)) if c is not None}
    rows = Rows(source, Request(columns, encoding, separator, header, sheet))
    for role, ids in (("user", drop_users), ("item", drop_items)):
        if ids is not None:
            rows.drop_ids(role, ids)
    _check_not_empty(rows)
    values = {}
    for role in list(rows.cells):  # the rating first, so that only wanted rows need be valid
        values[role] = _read_values(rows, role, drop_invalid, decimal, day_first)
        if role == "rating":
            ratings = values.pop(role)
            rows.drop("low_rating", ratings.astype(np.float32) < np.float32(min_rating))
    _check_not_empty(rows)

    tensors = {role: torch.from_numpy(rows.kept(values.pop(role))) for role in list(values)}
    edge_index, users, items = _edges(rows)
    graph = build_graph(edge_index, users, items, ordered=ordered, **tensors)
    user_index, item_index = edge_index.numpy()
    doubted = [*doubts("user", users.ids, user_index), *doubts("item", items.ids, item_index)]
    num_pairs = graph[EDGE].num_edges
    if min_interactions is not None:
        graph = kcore(graph, min_interactions, min_interactions)
    graph.read_report = make_report(rows, graph, num_pairs, doubted)
    if verbose:
        print(describe(graph), file=sys.stderr)
    return graph


def _read_values(
    rows: Rows, role: str, drop_invalid: bool, decimal: str | None, day_first: bool | None
) -> np.ndarray:
    where = rows.where(role)
    if role == "time":
        values, valid = parse_times(rows.cells[role], where, day_first, decimal)
    else:
        values, valid = parse_numbers(rows.cells[role], where, decimal, rows.table.separator)
    if role == "weight":
        valid = valid & (values >= 0) & (values <= np.finfo(np.float32).max)
    if not drop_invalid:
        rows.refuse(role, ~valid, _NEEDS[role])
    rows.drop("invalid", ~valid)
    del rows.cells[role]
    pa.default_memory_pool().release_unused()
    return values


def _edges(rows: Rows) -> tuple[Tensor, IdMap, IdMap]:
    (user_index, users), (item_index, items) = rows.pop_ids("user"), rows.pop_ids("item")
    return torch.from_numpy(np.stack([user_index, item_index])), IdMap(users), IdMap(items)


def _check_not_empty(rows: Rows) -> None:
    if not rows.keep.any():
        why = "".join(f"; {LEFT_OUT[f'dropped_{key}']}: {n:,}" for key, n in rows.dropped.items())
        raise ValueError(f"{rows.table.name} has no rows to use{why}")
