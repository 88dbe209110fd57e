"""A table with a row for each user or item, such as a catalogue."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._checks import check_choice
from pyg_rec._wording import argument, named, worded
from pyg_rec.data.attributes import Attributes, Role
from pyg_rec.data.ids import IdMap, extend_ids
from pyg_rec.data.nodes import grow_nodes, set_rows
from pyg_rec.data.reading.cells import is_blank, matching
from pyg_rec.data.reading.columns import describe_columns, find_column, id_columns, matches
from pyg_rec.data.reading.features import FeatureReader, tidy
from pyg_rec.data.reading.files import is_local, rereadable
from pyg_rec.data.reading.notes import respelling_warning
from pyg_rec.data.reading.roles import (
    infer_role,
    is_row_numbers,
    reason_to_leave_out,
    tag_separator,
)
from pyg_rec.data.reading.rows import encode_ids, exact_ids
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.summary_rows import RULE, TOTAL
from pyg_rec.data.reading.table import Column, NoRowsError, Request, Table, shorten

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Features = Iterable[Column] | Mapping[Any, str]
_INDEX = "the index"
_ID = "__id__"  # In a table that has been read already.
_FEW_MATCH = 0.1


@dataclass(frozen=True)
class TableFormat:
    """Record how a table is written. A model's file keeps this, to read new rows alike.

    Attributes:
        id_names: The names that its id column is likely to have, besides the usual ones.
        usual_day_first: The ``day_first`` for a column whose dates could be read either way.
        separators: The character between the tags of each column, where that is not ``|``.
    """

    id_names: Iterable[str] = ()
    encoding: str = "utf-8"
    decimal: str | None = None
    day_first: bool | None = None
    usual_day_first: bool | None = None
    separators: Mapping[str, str] | None = None


@dataclass(frozen=True)
class NodeTable:
    """Hold a table that has been read.

    Attributes:
        ids: The graph's known ids, followed by the new ones.
        nodes: For each of ``rows``, the position of its id in ``ids``.
    """

    node_type: str
    ids: IdMap
    nodes: np.ndarray
    rows: Attributes
    format: TableFormat
    report: dict[str, Any]
    warnings: list[str]

    def add_to(self, graph: HeteroData) -> None:
        grow_nodes(graph, self.node_type, self.ids)
        if self.rows.table.num_columns:
            set_rows(graph, self.node_type, self.nodes, self.rows)


def with_id_column(table: pa.Table, ids: pd.Index) -> pa.Table:
    """Return the rows of these ids as a source that can be read again."""
    return pa.Table.from_arrays([pa.array(ids), *table.columns], [_ID, *table.column_names])


def checked_features(node_type: str, source: Any, features: Features | None) -> dict[Any, str]:
    """Return the role that is asked for each column, which may be "auto" or "id"."""
    name = f"{node_type}_features"
    if features is None:
        return {}
    if source is None:
        raise ValueError(
            f"{named(name)} needs {argument(f'{node_type}s')}, the table with those columns"
        )
    if not isinstance(features, Mapping):
        is_one = isinstance(features, str) or not isinstance(features, Iterable)
        features = dict.fromkeys([features] if is_one else features, "auto")
    for column, role in features.items():
        check_choice(f"role of {column!r} in {named(name)}", role, (*get_args(Role), "id", "auto"))
    if len(ids := [column for column, role in features.items() if role == "id"]) > 1:
        raise ValueError(f"{named(name)} may name one id column, got {ids}")
    return dict(features)


def read_node_table(
    source: Any,
    node_type: str,
    known: IdMap,
    features: Features | None = None,
    form: TableFormat | None = None,
    *,
    like: Attributes | None = None,
    dropped: Iterable[Any] = (),
) -> NodeTable:
    """Read a table of ``"user"`` or ``"item"`` nodes, of which the graph has the ids ``known``.

    With ``like``, the columns take the names and roles that they have there.
    """
    name = f"{node_type}_features"
    form, asked = form or TableFormat(), checked_features(node_type, source, features)
    id_column = next((column for column, role in asked.items() if role == "id"), None)
    id_names = (*form.id_names, "id") if id_column is None else (str(id_column),)
    request = Request(
        {node_type: id_column}, form.encoding, decimal=form.decimal, day_first=form.day_first
    )
    with rereadable(source) as local:
        table = _open(local, replace(request, id_names=id_names), known)
        loaded = table.load([*range(table.width)])
    if id_column is None and table.names is not None:
        index = [source.index.names[0]] if isinstance(source, pd.DataFrame) else None
        at = _id_position(table, loaded, node_type, id_names, known, index, like)
    else:
        at = find_column(table, name, id_column or 0)
    columns = _named_columns(table, loaded, at, like)
    rows, ids = _rows_with_ids(table, at, loaded[at], columns, known, dropped)
    all_ids = extend_ids(known, ids)
    nodes = all_ids.indices(ids).numpy()

    labels = {find_column(table, name, column): role for column, role in asked.items()}
    chosen = {columns[i][0]: role for i, role in labels.items() if i in columns}
    if unusable := [
        table.label(i) for i, role in labels.items() if i not in columns and role != "id"
    ]:
        raise ValueError(
            f"{named(name)} has {unusable[0]!r}, which holds the ids or the row numbers of "
            f"{table.name}, and cannot be a feature; leave it out"
        )
    cells = {label: column.take(rows) for label, column in columns.values()}
    first = _first_rows(table, rows, ids, nodes, {key: cells[key] for key in chosen or cells})
    cells = {label: column.take(first) for label, column in cells.items()}
    reader = FeatureReader(table, rows[first], request, form.usual_day_first)
    left_out: dict[str, str] = {}
    if like is not None:
        roles = {key: role for key, role in like.roles.items() if key in cells}
        separators = dict(form.separators or {})
    else:
        is_open = not chosen and (features is None or id_column is not None)
        roles, left_out = _roles(cells, node_type, None if is_open else chosen, source)
        marks = {key: tag_separator(cells[key]) for key, role in roles.items() if role == "tags"}
        separators = {key: mark for key, mark in marks.items() if mark not in (None, "|")}
    for key, role in roles.items():
        try:
            cells[key] = reader.read(key, cells[key], role, separators.get(key, "|"))
        except ValueError as error:
            advice = (
                f". To read the column in another way, or to leave it out, pass {argument(name)}"
            )
            raise ValueError(f"{error}{advice * (like is None)}") from None

    for key in (key for key, role in roles.items() if role == "category" and like is not None):
        if (has_pipe := matching(cells[key], r"\|")).any():
            example = shorten(cells[key][int(has_pipe.argmax())].as_py())
            reader.warnings.append(
                f"the column {key!r} was fitted as a category, so {example} counts as one "
                "category; to read it as several tags, fit again"
            )

    num_new = len(all_ids) - len(known)
    report = {"source": table.name, "rows": len(first), "id_column": table.label(at)}
    report |= {"features": roles, "left_out": left_out, "new": num_new}
    report["without_row"] = len(known) - (len(first) - num_new)
    report["repeated_rows"] = len(rows) - len(first)
    report["other_rows"] = len(loaded[at]) - len(rows)
    if like is None and len(first) - num_new < _FEW_MATCH * min(len(known), len(first)):
        reader.warnings.append(
            f"only {len(first) - num_new:,} of the {len(first):,} {node_type}s in {table.name} are "
            f"in the log. Its ids in {table.label(at)!r} look like {ids[:1].tolist()[0]!r}, and "
            f"the log's look like {known.ids[:1].tolist()[0]!r}; check how they are spelled, or "
            f"name another id column with {_naming_id(node_type, 'NAME')}"
        )
    elif respelled := respelling_warning(node_type, known, all_ids):
        reader.warnings.append(respelled)
    day_first = reader.request.inferred.get("day_first")
    form = replace(
        form,
        id_names=list(dict.fromkeys([table.label(at), *form.id_names])),
        usual_day_first=form.usual_day_first if day_first is None else day_first,
        separators=separators,
    )
    attributes = Attributes(pa.table(cells), roles)
    return NodeTable(node_type, all_ids, nodes[first], attributes, form, report, reader.warnings)


def _open(source: Any, request: Request, known: IdMap) -> Table:
    (node_type,) = request.columns
    if isinstance(source, pd.DataFrame) and _has_own_index(source):
        source = source.rename_axis(_INDEX)
    try:
        table = open_table(source, request)
    except ValueError as error:
        message = re.sub(r"^source\b", named(f"{node_type}s"), str(error))
        raise type(error)(message) from None
    if table.names is None and table.head:  # A first row with no id is an unfamiliar header.
        first = next(row for row in table.head if any(row))
        if not re.search(r"\d", first[0]) and known.indices(first[:1])[0] < 0:
            table = open_table(source, replace(request, header=True))
    return table if is_local(source) else replace(table, name=f"the frame of {node_type}s")


def _has_own_index(frame: pd.DataFrame) -> bool:
    index = frame.index
    return index.names == [None] and not index.equals(pd.RangeIndex(len(frame)))


def _id_position(
    table: Table,
    loaded: list[pa.ChunkedArray],
    node_type: str,
    id_names: tuple[str, ...],
    known: IdMap,
    index: list[Any] | None,
    like: Attributes | None,
) -> int:
    """Of the columns whose names fit, the one that has most of the known ids.

    ``index`` has the name of a pandas frame's index.
    """
    if _ID in (names := table.names or []):
        return names.index(_ID)
    if like is not None:  # New rows have few known ids, and a feature may have more by chance.
        names = ["" if matches(like.table.column_names, "", name) else name for name in names]

    def shared(at: int) -> int:
        try:
            values = encode_ids(loaded[at], table, "")[1]
            return int((known.indices(exact_ids(values.filter(~is_blank(values)), "")) >= 0).sum())
        except (ValueError, TypeError):
            return -1

    sure, titles = id_columns(names, node_type, id_names)
    if index is not None and index != [None]:
        sure += matches(names, "", str(index[0]))
    if found := sure + [at for at in titles if at not in sure and shared(at) > 0]:
        return max(found, key=shared) if len(found) > 1 else found[0]
    counts = {at: shared(at) for at, name in enumerate(names) if name != _INDEX}
    candidates = [
        at for at, n in counts.items() if n > 0 and 2 * len(loaded[at].unique()) > len(loaded[at])
    ]
    # Numbers in an index with no name may be what a filter left of the row numbers.
    if names[-1] == _INDEX and not (candidates and pa.types.is_integer(loaded[-1].type)):
        return table.width - 1
    best = max(candidates, key=counts.__getitem__, default=None)
    example = _naming_id(node_type, "NAME" if best is None else table.label(best))
    naming_index = f", or frame.rename_axis({node_type!r}) if they are its index"
    raise ValueError(
        f"which column of {table.name} has the {node_type} ids? Pass {example}"
        f"{naming_index * (index is not None)}; {describe_columns(table)}"
    )


def _naming_id(node_type: str, column: str) -> str:
    name = f"{node_type}_features"
    return worded(argument(name, {column: "id"}), argument(name, f"{column}=id"))


def _named_columns(
    table: Table, loaded: list[pa.ChunkedArray], id_position: int, like: Attributes | None
) -> dict[int, tuple[str, pa.Array]]:
    """Return (name, cells) by position, without the ids, row numbers and unnamed empty columns."""
    columns: dict[int, tuple[str, pa.Array]] = {}
    old, taken = [] if like is None else like.table.column_names, set()
    for at in range(table.width):
        if at == id_position or (name := table.label(at)) == _INDEX:
            continue
        cells = tidy(loaded[at])
        is_unused = name == f"column {at}" and cells.null_count == len(cells)
        if table.names and name not in old and (is_unused or is_row_numbers(name, cells)):
            continue
        if table.names is None and len(old) == table.width - 1:
            name = old[len(columns)]
        elif len(same := matches(old, "", name)) == 1:
            name = old[same[0]]
        if name in taken:
            raise ValueError(f"{table.name} has two columns named {name!r}; rename or remove one")
        taken.add(name)
        columns[at] = name, cells
    return columns


def _rows_with_ids(
    table: Table,
    at: int,
    column: pa.ChunkedArray,
    others: dict[int, tuple[str, pa.Array]],
    known: IdMap,
    dropped: Iterable[Any],
) -> tuple[np.ndarray, pd.Index]:
    """The positions of the rows that describe a node, and their ids."""
    where = f"the id column {table.label(at)!r} of {table.name}"
    codes, values = encode_ids(column, table, where)
    rows = np.flatnonzero(~is_blank(values)[codes])
    ids = exact_ids(values.take(codes[rows]), where)
    keep = np.ones(len(rows), bool)
    if unwanted := sorted({str(one) for one in dropped}):
        keep = IdMap(unwanted).indices(ids).numpy() < 0
    if table.hand_typed and len(rows):
        text, is_bare = values.take(codes[rows]), np.full(len(rows), bool(others))
        for _, cells in others.values():
            is_bare &= np.array(cells.is_null())[rows]
        is_remark = is_bare & matching(text, r"^#|:|\S \S+ \S|^[^\pL\pN]+$")
        is_label = matching(text, TOTAL) | matching(text, RULE) | is_remark
        is_label |= np.array(pc.equal(pc.utf8_lower(text), table.label(at).lower()))
        keep &= ~is_label | (known.indices(ids).numpy() >= 0)
    if not keep.any():
        raise NoRowsError(f"{table.name} has no row with an id to use")
    return rows[keep], ids[keep]


def _first_rows(
    table: Table, rows: np.ndarray, ids: pd.Index, nodes: np.ndarray, cells: dict[str, pa.Array]
) -> np.ndarray:
    """Return each node's first row, and refuse a later row of that node that differs from it."""
    _, first, slots = np.unique(nodes, return_index=True, return_inverse=True)
    again = np.flatnonzero(first[slots] != np.arange(len(nodes)))
    origins = first[slots[again]]
    for name, column in cells.items():
        ones, others = column.take(origins), column.take(again)
        if ones.equals(others):
            continue
        for at, (one, other) in enumerate(zip(ones, others, strict=True)):
            if repr(one.as_py()) != repr(other.as_py()):  # A NaN in a vector equals no number.
                places = (table.locate(rows[row[at]]) for row in (origins, again))
                raise ValueError(
                    f"the id {ids[again[at : at + 1]].tolist()[0]!r} is in {' and '.join(places)} "
                    f"of {table.name}, whose {name!r} is {shorten(one.as_py())} in one and "
                    f"{shorten(other.as_py())} in the other; keep one row for each id, with any "
                    "tags in one cell, separated by |"
                )
    return np.sort(first)


def _roles(
    cells: dict[str, pa.Array], node_type: str, chosen: dict[str, Any] | None, source: Any
) -> tuple[dict[str, Role], dict[str, str]]:
    """The role of each feature, and why each other column is left out."""
    roles: dict[str, Role] = {}
    left_out = {}
    dtypes = source.dtypes.items() if isinstance(source, pd.DataFrame) else ()
    categorical = {str(name) for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)}
    for name, column in cells.items():
        if chosen is None:
            reason = reason_to_leave_out(name, column, node_type)
        else:
            reason = None if name in chosen else f"not in {named(f'{node_type}_features')}"
        if reason is not None:
            left_out[name] = reason
        elif chosen is not None and chosen[name] != "auto":
            roles[name] = chosen[name]
        else:
            role = infer_role(name, column)
            roles[name] = "category" if role == "number" and name in categorical else role
    return roles, left_out
