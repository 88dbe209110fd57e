"""The tables that describe users and items, such as a catalogue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Role = Literal["text", "category", "tags", "number", "date", "vector"]
# The Arrow type of each role, as ``_stored_as`` spells it.
_STORED = {
    "text": "string",
    "category": "string",
    "tags": "list of string",
    "number": "double",
    "date": "timestamp",
    "vector": "list of float",
}


@dataclass(frozen=True)
class Attributes:
    """A row for each node, in order of index. A node that the user's table lacks has only nulls.

    Attributes:
        table: Every column but the id. By its role, a feature holds strings (text, category), lists
            of strings (tags), float64 (number), timestamps (date) or lists of float32 (vector).
        roles: What each feature was taken for. The other columns are only shown beside lists.
    """

    table: pa.Table
    roles: dict[str, Role]

    @classmethod
    def of(cls, graph: HeteroData, node_type: str) -> Self | None:
        """Return the table of ``graph``'s users or items, if it has one."""
        packed = getattr(graph, "attribute_tables", {}).get(node_type)
        if packed is None or "table_row" not in graph[node_type]:
            return None
        return cls.unpack(packed, graph[node_type].table_row)

    def attach(self, graph: HeteroData, node_type: str) -> None:
        """Make this the table of one type of nodes, in place.

        As with ids, nodes point into a graph-level tensor, which survives PyG's loaders,
        ``subgraph`` and ``torch.load(weights_only=True)``.
        """
        graph[node_type].table_row = torch.arange(len(self))
        graph.attribute_tables = {**getattr(graph, "attribute_tables", {}), node_type: self.pack()}

    def pack(self) -> dict[str, Any]:
        """Return the table as a stream of Arrow's, in a tensor, and the roles."""
        sink, table = pa.BufferOutputStream(), self.table.replace_schema_metadata().combine_chunks()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        stream = torch.tensor(np.frombuffer(sink.getvalue(), np.uint8))
        return {"arrow": stream, "roles": [list(pair) for pair in self.roles.items()]}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any], rows: Tensor) -> Self:
        """Return these rows of what ``pack`` gave. A row of -1 has only nulls."""
        try:
            table = pa.ipc.open_stream(pa.py_buffer(packed["arrow"].cpu().numpy())).read_all()
            table.validate(full=True)
        except OSError as error:  # Arrow's word for a stream that it cannot parse.
            raise ValueError(f"the table of attributes is damaged: {error}") from error
        roles = dict(map(tuple, packed["roles"]))
        for name, role in roles.items():
            if name not in table.column_names or _stored_as(table[name].type) != _STORED.get(role):
                raise ValueError(
                    f"the table of attributes is damaged: it has no {role} column {name!r}"
                )
        whole, wanted = cls(table, roles), rows.cpu().numpy()
        return whole if np.array_equal(wanted, np.arange(len(whole))) else whole.take(wanted)

    def take(self, rows: np.ndarray) -> Self:
        """Return these rows. A row of -1 has only nulls."""
        return type(self)(self.table.take(pa.array(rows, mask=rows < 0)), self.roles)

    def column(self, name: str) -> pd.Series:
        return self.table.column(name).to_pandas().rename(name)

    def has_features(self) -> np.ndarray:
        """Return a mask of the nodes that have a value in any feature."""
        found = np.zeros(len(self), bool)
        for name in self.roles:
            found |= self.table.column(name).is_valid().to_numpy()
        return found

    def __len__(self) -> int:
        return self.table.num_rows


def has_features(graph: HeteroData, node_type: str) -> bool:
    """Whether ``graph`` has a table of these nodes with a column for models to read."""
    packed = getattr(graph, "attribute_tables", {}).get(node_type)
    return packed is not None and bool(packed["roles"]) and "table_row" in graph[node_type]


def has_tables(graph: HeteroData) -> bool:
    """Whether the users or the items of ``graph`` have features."""
    return any(has_features(graph, side) for side in getattr(graph, "attribute_tables", {}))


def _stored_as(cell_type: pa.DataType) -> str:
    if isinstance(cell_type, pa.ListType | pa.LargeListType):
        return f"list of {_stored_as(cell_type.value_type)}"
    return str(cell_type).removeprefix("large_").partition("[")[0]  # Without a unit of time.
