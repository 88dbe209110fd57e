"""Tables that are not made into graphs: histories, allow-lists and block-lists."""

from os import PathLike
from typing import Any

import pandas as pd

from pyg_rec.data.reading.columns import UnknownColumnError
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import Column, Request


def read_pairs(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """The ``user`` and ``item`` of each row that has both, in order and with repeats."""
    rows = Rows(source, Request({"user": user, "item": item}, encoding, separator, header, sheet))
    columns = {role: rows.pop_ids(role) for role in ("user", "item")}
    return pd.DataFrame({role: ids.take(codes) for role, (codes, ids) in columns.items()})


def read_id_list(path: str | PathLike[str], *, encoding: str = "utf-8") -> list[Any]:
    """The distinct item ids of a file with one a line, in order.

    The first line is a header only if it is a usual name for an item column, such as ``sku``.
    A file with more columns needs such a header.
    """
    try:
        rows = Rows(path, Request({"item": None}, encoding))
    except UnknownColumnError as error:
        raise ValueError(
            f"{path} must have one id a line, or a single column named 'item_id'"
        ) from error
    return rows.pop_ids("item")[1].tolist()
