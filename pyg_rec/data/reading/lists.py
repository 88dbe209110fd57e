"""Lists of item ids, to allow or to exclude."""

from os import PathLike
from typing import Any

from pyg_rec.data.reading.columns import UnknownColumnError
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import Request


def read_id_list(path: str | PathLike[str], *, encoding: str = "utf-8") -> list[Any]:
    """The distinct item ids of a file with one a line, in order.

    A line is a header only if it is a usual name for an item column, such as ``sku``.
    A file with more columns needs such a header.
    """
    try:
        rows = Rows(path, Request({"item": None}, encoding))
    except UnknownColumnError as error:
        raise ValueError(
            f"{path} must have one id a line, or a single column named 'item_id'"
        ) from error
    return rows.pop_ids("item")[1].tolist()
