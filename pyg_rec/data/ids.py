"""Ids are the user's names for things; indices are our row numbers."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec._hints import HeteroData

if TYPE_CHECKING:
    from torch_geometric.data.storage import NodeStorage

# What pandas 3 calls "str". To pandas 2, that word means objects.
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1
_FEW = 32  # Up to here, looking ids up one by one is quicker than making an index of them.
_WHOLE = "-?[0-9]+"
_HASHING = Lock()
_BYTES = (bytes, bytearray, memoryview)


class IdMap:
    """Map the ids of users or items to node indices, and back.

    The id at position ``i`` belongs to node ``i``. The ids are all 64-bit integers or all text:
    whole floats count as integers, and any other mixture is kept as text. Text is compared exactly,
    so ``"007"`` is not ``"7"``. A map cannot be changed once it is made.

    Args:
        ids: Distinct ids in the order of their nodes, as a list, an array, a tensor or a column.

    Example:
        >>> from pyg_rec.data import IdMap
        >>> items = IdMap(["tea", "jam", "rye"])
        >>> items.indices(["rye", "tea"]).tolist()
        [2, 0]
        >>> items.ids[1]
        'jam'
    """

    def __init__(self, ids: Iterable[Any]) -> None:
        if isinstance(ids, set | frozenset):
            raise TypeError("ids must be in order of index, and a set has no order; give a list")
        self._ids = as_ids(ids)
        # For text, is_unique would make a Python string of every id.
        distinct = self._ids.array.unique() if self._ids.dtype == TEXT else self._ids.unique()
        if len(distinct) < len(self._ids):
            repeated = self._ids[self._ids.duplicated()].tolist()[0]
            raise ValueError(f"ids must be distinct, but {repeated!r} is there twice")

    @property
    def ids(self) -> pd.Index:
        """The ids as a pandas index, in the order of their nodes."""
        return self._ids

    @classmethod
    def of(cls, graph: HeteroData, node_type: str) -> Self:
        """Return the ids of a graph's nodes of one type.

        Args:
            graph: The graph.
            node_type: ``"user"``, ``"item"`` or another node type of the graph.

        Returns:
            The map of those nodes. If the graph has no ids for them, their indices are their ids.

        Example:
            >>> import pandas as pd
            >>> from pyg_rec.data import IdMap, read_interactions
            >>> log = pd.DataFrame({"user": ["ann", "bob"], "item": ["tea", "jam"]})
            >>> graph = read_interactions(log, verbose=False)
            >>> IdMap.of(graph, "item").ids.tolist()
            ['tea', 'jam']
        """
        nodes = _nodes(graph, node_type)
        table = getattr(graph, "id_tables", {}).get(node_type)
        if table is None or "code" not in nodes:
            return cls(np.arange(nodes.num_nodes))
        return cls(unpack_ids(table).take(nodes.code.cpu().numpy()))

    def attach(self, graph: HeteroData, node_type: str) -> None:
        """Give these ids to a graph's nodes of one type, in place.

        The ids follow the nodes through PyG's loaders, ``subgraph`` and ``torch.save``.

        Args:
            graph: The graph, which must have one node of ``node_type`` for each id.
            node_type: ``"user"``, ``"item"`` or another node type of the graph.

        Example:
            >>> import torch
            >>> from pyg_rec.data import IdMap, from_edge_index
            >>> graph = from_edge_index(torch.tensor([[0, 1], [1, 0]]))
            >>> IdMap(["tea", "jam"]).attach(graph, "item")
            >>> IdMap.of(graph, "item").ids.tolist()
            ['tea', 'jam']
        """
        nodes = _nodes(graph, node_type)
        if nodes.can_infer_num_nodes and nodes.num_nodes != len(self):
            raise ValueError(
                f"there are {len(self)} ids for {nodes.num_nodes} {node_type} nodes; give one id "
                "for each node, in order of index"
            )
        set_ids(graph, node_type, self)

    def indices(self, ids: Iterable[Any]) -> Tensor:
        """Look up the node index of each id.

        The number ``196`` and the text ``"196"`` match. If all of the map's ids are whole numbers,
        ``"196.0"`` matches too, since pandas writes that for a column with missing values.

        Args:
            ids: One id, or several.

        Returns:
            An int64 tensor of shape ``[ids]``, with -1 for each id that is not in the map.

        Example:
            >>> from pyg_rec.data import IdMap
            >>> IdMap([196, 7]).indices(["7", 196, 42]).tolist()
            [1, 0, -1]
        """
        few = [ids] if isinstance(ids, str | int | np.int64) else ids
        if type(few) in (list, tuple) and (plain := self._few_indices(few)) is not None:
            return torch.from_numpy(np.array(plain, np.int64))
        asked = self._respelled(as_ids(ids))
        if asked.dtype == self._ids.dtype:
            found = self._hashed.get_indexer(asked)
        else:
            found = self._text.get_indexer(asked.astype(TEXT))
        return torch.tensor(found, dtype=torch.int64)

    def _few_indices(self, ids: Any) -> list[int] | None:
        """Look up a short list of ids one by one, or return ``None`` if it needs the general path.

        That is so if the list is long, or an id has another type or could have another spelling.
        """
        types = (int, np.int64) if self._ids.dtype == np.int64 else (str,)
        if len(ids) > _FEW or not all(type(one) in types for one in ids):
            return None
        known = self._hashed
        found = [known.get_loc(one) if one in known else -1 for one in ids]
        return None if -1 in found and types == (str,) and self._ending is not None else found

    def _respelled(self, ids: pd.Index) -> pd.Index:
        if self._ending is None:
            return ids
        if not self._ending and (ids.dtype == np.int64 or not ids.str.endswith(".0").any()):
            return ids
        return ids.astype(TEXT).str.replace(
            rf"^({_WHOLE})(\.0)?$", rf"\1{self._ending}", regex=True
        )

    @cached_property
    def _ending(self) -> str | None:
        """The suffix, ``""`` or ``".0"``, if all ids are whole numbers that end with it."""
        if self._ids.dtype == np.int64:
            return ""
        ending = ".0" if len(self) and self._ids[0].endswith(".0") else ""
        pattern = _WHOLE + re.escape(ending)
        alike = all(part.str.fullmatch(pattern).all() for part in (self._ids[:1], self._ids))
        return ending if alike and len(self) else None

    @cached_property
    def _hashed(self) -> pd.Index:
        return _with_hash_table(self._ids)

    @cached_property
    def _text(self) -> pd.Index:
        return _with_hash_table(self._ids.astype(TEXT))

    def __len__(self) -> int:
        return len(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdMap) and self._ids.equals(other._ids)

    def __repr__(self) -> str:
        return f"IdMap({len(self)} ids)"


def set_ids(graph: HeteroData, node_type: str, id_map: IdMap) -> None:
    """Give ``graph`` one node for each id.

    Nodes carry a code into a graph-level table of tensors. That is the one layout that survives
    PyG's loaders, ``subgraph`` and ``torch.load(weights_only=True)``.
    """
    graph[node_type].num_nodes = len(id_map)
    graph[node_type].code = torch.arange(len(id_map))
    graph.id_tables = {**getattr(graph, "id_tables", {}), node_type: pack_ids(id_map)}


def extend_ids(known: IdMap, ids: Iterable[Any]) -> IdMap:
    """The ``known`` ids, and then those of ``ids`` that are new. They stay integers if they can."""
    asked = known._respelled(as_ids(ids))
    new = asked[known.indices(asked).numpy() < 0].unique()
    if len(new) == 0:
        return known
    if known.ids.dtype == np.int64 and (integers := _as_integers(new)) is not None:
        return IdMap(known.ids.append(integers))
    return IdMap(known._text.append(new.astype(TEXT)))


def pack_ids(id_map: IdMap) -> dict[str, Tensor]:
    """The ids as plain tensors, which can be saved with no pickle."""
    if id_map.ids.dtype == np.int64:
        return {"integers": torch.tensor(id_map.ids.to_numpy())}
    text = pa.chunked_array(pa.array(id_map.ids, pa.large_string())).chunks
    _, offsets, utf8 = pa.concat_arrays(text or [pa.array([], pa.large_string())]).buffers()
    ends = np.frombuffer(offsets, np.int64, len(id_map) + 1)
    return {
        "offsets": torch.tensor(ends),
        "utf8": torch.tensor(np.frombuffer(utf8, np.uint8, ends[-1])),
    }


def unpack_ids(tensors: Mapping[str, Tensor]) -> pd.Index:
    if "integers" in tensors:
        return pd.Index(tensors["integers"].cpu().numpy())
    offsets, utf8 = (pa.py_buffer(tensors[name].cpu().numpy()) for name in ("offsets", "utf8"))
    text = pa.LargeStringArray.from_buffers(len(tensors["offsets"]) - 1, offsets, utf8)
    text.validate(full=True)
    return pd.Index(pd.array(text, dtype=TEXT))


def as_ids(values: Any) -> pd.Index:
    """One id or many, as an index of ``int64`` or of ``str``.

    Reading and looking up both come through here, so that they spell an id alike.
    """
    if type(values) is list and values and all(type(value) is str for value in values):
        return pd.Index(values, dtype=TEXT)
    if isinstance(values, Mapping) or getattr(values, "columns", None) is not None:
        raise TypeError(f"ids must be a list or one column, got a {type(values).__name__}")
    if isinstance(values, Tensor):
        values = values.detach().cpu().numpy()
    if isinstance(values, np.ndarray):
        values = np.atleast_1d(values)
        if values.ndim > 1:
            raise TypeError(f"ids must be a list or one column, got the shape {list(values.shape)}")
    elif isinstance(values, _BYTES) or not pd.api.types.is_list_like(values):
        values = [values]
    if isinstance(values, np.ndarray | pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        index = pd.Index(values).rename(None)
    elif type(values) is list and all(type(v) is int and abs(v) <= _INT64_MAX for v in values):
        return pd.Index(np.array(values, np.int64))
    else:
        # As objects, because a float in the list would round its large integers.
        index = pd.Index([_scalar(value) for value in values], dtype=object)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if index.hasnans:
        raise ValueError(f"the id at position {index.isna().argmax()} is missing")
    if pd.api.types.is_signed_integer_dtype(index.dtype):
        return index.astype(np.int64)
    if len(index) and index.inferred_type == "string":
        return index.astype(TEXT)
    plain = [int(v) if _is_whole(v) else v for v in map(_scalar, index.tolist())]
    if all(isinstance(v, Integral) and _INT64_MIN <= int(v) <= _INT64_MAX for v in plain):
        return pd.Index(plain, dtype=np.int64)
    return pd.Index([str(v) for v in plain], dtype=TEXT)


def _scalar(value: Any) -> Any:
    """One id as a plain Python value, whichever library it comes from."""
    if type(value) in (str, int, float):
        return value
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    elif isinstance(value, np.datetime64) and isinstance(value.item(), int):  # Nanoseconds.
        value = pd.Timestamp(value)
    elif getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, _BYTES):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            raise ValueError(
                f"the id {reprlib.repr(value)} is raw bytes; make such ids text, as .hex() does"
            ) from None
    if isinstance(value, bool):
        raise TypeError(
            "ids cannot be True or False; in place of a mask, give the ids that it picks"
        )
    # The default text of an object is its address, which no second object shares.
    if pd.api.types.is_list_like(value) or str(value) == object.__repr__(value):
        raise TypeError(
            f"ids must be text or numbers in one flat list, but one is the {type(value).__name__} "
            f"{reprlib.repr(value)}"
        )
    return value


def _nodes(graph: HeteroData, node_type: str) -> NodeStorage:
    check_choice("node type", node_type, graph.node_types)  # Indexing would add it.
    return graph[node_type]


def _is_whole(value: object) -> bool:
    if isinstance(value, Decimal):  # As databases give their numbers.
        return value.is_finite() and value == value.to_integral_value()
    return isinstance(value, float) and value.is_integer()


def _with_hash_table(ids: pd.Index) -> pd.Index:
    """Build the hash table now: pandas fills it lazily, and other threads would miss ids."""
    with _HASHING:
        ids.get_indexer(ids[:1].repeat(2))
    return ids


def _as_integers(ids: pd.Index) -> pd.Index | None:
    """``None`` if any would print differently as an integer, as ``"007"`` would."""
    if ids.dtype == np.int64:
        return ids
    try:
        integers = ids.astype(np.int64)
    except (ValueError, OverflowError):
        return None
    return integers if integers.astype(TEXT).equals(ids) else None
