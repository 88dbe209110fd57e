"""The filters and histories that lists are made from, and writing lists in bounded memory."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from pyg_rec._wording import naming_flags
from pyg_rec.cli.options import HistoryOptions
from pyg_rec.cli.saved_flags import saved_options
from pyg_rec.cli.sources import read_table
from pyg_rec.cli.tables import write_table
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.data.ids import IdMap, as_ids
from pyg_rec.data.reading import read_id_list
from pyg_rec.serving import Recommender

BLOCK_ROWS = 1 << 18


def read_filters(
    model: Recommender, only: Path | None, never: Path | None, encoding: str | None
) -> tuple[pd.Index | None, pd.Index | None]:
    def read(path: Path | None, *, needs_one: bool) -> pd.Index | None:
        if path is None:
            return None
        ids = as_ids(read_id_list(path, encoding=encoding or "utf-8"))
        # A failed export of the stock must not replace yesterday's lists with empty ones.
        if needs_one and not (model._items.indices(ids) >= 0).any():
            raise ValueError(
                f"nothing could be listed: {path.name} has {len(ids):,} ids, and none is among "
                f"the model's items, which are like {model.item_ids[:1].tolist()[0]!r}"
            )
        _warn_of_unknown_items(model, ids, path)
        return ids

    return read(only, needs_one=True), read(never, needs_one=False)


def read_histories(
    model: Recommender, path: Path, table: HistoryOptions, ignore_saved: bool
) -> HeteroData:
    columns = {role: f"--{role}-column" for role in ("user", "item", "time", "weight", "event")}
    with naming_flags(**columns):
        graph = read_table([path], table, quiet=True, like=saved_options(model, ignore_saved))
    _warn_of_unknown_items(model, IdMap.of(graph, ITEM).ids, path)
    return graph


def histories_of(graph: HeteroData, users: range) -> HeteroData:
    return graph.subgraph({USER: torch.arange(users.start, users.stop)})


def _warn_of_unknown_items(model: Recommender, ids: pd.Index, path: Path) -> None:
    unknown = ids[model._items.indices(ids).numpy() < 0]
    if len(unknown):
        warnings.warn(
            f"the model does not know {len(unknown):,} of the {len(ids):,} items in {path.name}, "
            f"such as {unknown[:1].tolist()[0]!r}; they are ignored",
            stacklevel=2,
        )


def write_lists(
    lists_for: Callable[[Any], pd.DataFrame],
    owners: Sequence[Any],
    length: int,
    out: Path | None,
    *,
    raw_ids: bool,
    typed: bool = False,
) -> None:
    """``lists_for`` takes a slice of ``owners``, and gives each at most ``length`` rows.

    Ids that were ``typed`` are one block, since an unknown one can change their column's type.
    """
    step, num_fallbacks = len(owners) if typed else max(BLOCK_ROWS // length, 1), 0

    def blocks() -> Iterator[pd.DataFrame]:
        nonlocal num_fallbacks
        for start in range(0, len(owners), step):
            block = lists_for(owners[start : start + step])
            num_fallbacks += int((block["fallback"] & (block["rank"] == 1)).sum())
            yield block

    write_table(blocks(), out, max_rows=len(owners) * length, raw_ids=raw_ids)
    if num_fallbacks:
        warnings.warn(
            f"the model has no evidence for {num_fallbacks:,} of the {len(owners):,} ids; their "
            "lists are of popular items, marked as fallback",
            stacklevel=2,
        )


def list_length(model: Recommender, k: int, allowed: pd.Index | None) -> int:
    return min(k, len(model.item_ids), k if allowed is None else len(allowed))
