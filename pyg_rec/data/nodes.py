"""Add users or items to a graph, and set their rows of its table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from pyg_rec.data.attributes import Attributes
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.data.reading.cells import joined
from pyg_rec.data.tags import attach_with_tags

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def grow_nodes(graph: HeteroData, node_type: str, ids: IdMap) -> None:
    """Give ``graph`` a node for each of ``ids``, which begin with its own, in place.

    The new nodes have zeros in each tensor, and no row in the table.
    """
    nodes, before = graph[node_type], graph[node_type].num_nodes
    for key, values in list(nodes.items()):
        if key != "code" and isinstance(values, Tensor) and values.shape[:1] == (before,):
            shape = len(ids) - before, *values.shape[1:]
            nodes[key] = torch.cat([values, values.new_full(shape, -int(key == "table_row"))])
    set_ids(graph, node_type, ids)


def set_rows(graph: HeteroData, node_type: str, nodes: np.ndarray, rows: Attributes) -> None:
    """Write ``rows`` into the table at these distinct nodes, in place. Other cells stay."""
    size, old = graph[node_type].num_nodes, Attributes.of(graph, node_type)
    source = np.full(size, -1)
    source[nodes] = np.arange(len(nodes))
    if old is None:
        attach_with_tags(rows.take(source), graph, node_type)
        return
    columns = dict(zip(old.table.column_names, old.table.columns, strict=True))
    source = np.where(source < 0, np.arange(size), size + source)
    for name, new in zip(rows.table.column_names, rows.table.columns, strict=True):
        own = columns.get(name, pa.chunked_array([pa.nulls(size, new.type)]))
        if name in old.roles:
            new = new.cast(own.type)
        if old.roles.get(name) == "vector":
            _check_width(node_type, name, own, new)
        columns[name] = joined(f"the table of {node_type}s", [own, new]).take(source)
    attach_with_tags(Attributes(pa.table(columns), old.roles), graph, node_type)


def _check_width(node_type: str, name: str, old: pa.ChunkedArray, new: pa.ChunkedArray) -> None:
    own, given = (pc.max(pc.list_value_length(cells)).as_py() for cells in (old, new))
    if own and given and own != given:
        raise ValueError(
            f"the {node_type}s' vectors in {name!r} have {own} numbers, but the new ones have "
            f"{given}; compute the new vectors as the old ones were, or fit again"
        )
