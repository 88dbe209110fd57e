"""A table's tags and categories as nodes, so that PyG's layers can pass messages through them.

The items' column ``genres`` gives the node type ``"item_genres"``, whose ids are the tags, and the
edge types ``("item", "has", "item_genres")`` and ``("item_genres", "rev_has", "item")``.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pyg_rec.data.attributes import Attributes
from pyg_rec.data.ids import TEXT, IdMap, set_ids

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def tag_types(node_type: str, roles: Mapping[str, str]) -> dict[str, str]:
    """Return the node type of each column of tags or categories, in letters that PyG takes."""
    types: dict[str, str] = {}
    for column in (name for name, role in roles.items() if role in ("category", "tags")):
        letters = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode()
        name = "_".join([node_type, *(re.findall(r"[a-z0-9]+", letters.lower()) or ["tags"])])
        while name in types.values():
            name += f"_{len(types)}"
        types[column] = name
    return types


def attach_with_tags(attributes: Attributes, graph: HeteroData, node_type: str) -> None:
    """Give ``graph`` this table and its tags, in place. The tags that it has keep their indices.

    Tags that differ only in letter case are one, under their first spelling.
    """
    table = attributes.table
    for column, tag_type in tag_types(node_type, attributes.roles).items():
        cells = table[column].combine_chunks()
        if has_lists := attributes.roles[column] == "tags":
            lengths, values = pc.list_value_length(cells).fill_null(0), pc.list_flatten(cells)
        else:
            lengths, values = cells.is_valid().cast(pa.int64()), cells.drop_null()
        known = IdMap.of(graph, tag_type).ids if tag_type in graph.node_types else []
        tags, names = _numbered(values, pa.array(list(known), values.type))
        rows = np.repeat(np.arange(len(cells)), lengths.to_numpy())
        once = np.sort(np.unique(rows * len(names) + tags, return_index=True)[1])
        rows, tags = rows[once], tags[once]

        set_ids(graph, tag_type, IdMap(names.to_pandas().astype(TEXT)))
        edge_index = torch.from_numpy(np.stack([rows, tags]))
        graph[node_type, "has", tag_type].edge_index = edge_index
        graph[tag_type, "rev_has", node_type].edge_index = edge_index.flip(0)
        if has_lists:
            cells = gather_lists(rows, names.take(tags), len(cells))
        else:
            cells = pc.replace_with_mask(cells, cells.is_valid(), names.take(tags))
        table = table.set_column(table.column_names.index(column), column, cells)
    Attributes(table, attributes.roles).attach(graph, node_type)


def gather_lists(rows: np.ndarray, values: pa.Array, num_rows: int) -> pa.Array:
    """Return each row's values as a list, or a null if it has none. ``rows`` is sorted."""
    lengths = np.bincount(rows[np.array(values.is_valid(), bool)], minlength=num_rows)
    offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
    return pa.ListArray.from_arrays(offsets, values.drop_null(), mask=pa.array(lengths == 0))


def _numbered(values: pa.Array, known: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return each value's index, and the names: the known ones, and then the new ones, sorted."""
    spellings = pa.concat_arrays([known, values])
    keys = pc.utf8_lower(pc.utf8_normalize(spellings, "NFKD"))
    old, new = keys[: len(known)], keys[len(known) :].unique()
    order = pa.concat_arrays([old, new.filter(pc.invert(pc.is_in(new, old))).sort()])
    indices = pc.index_in(keys[len(known) :], order).to_numpy().astype(np.int64)
    return indices, spellings.take(pc.index_in(order, keys))
