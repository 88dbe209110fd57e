"""Add catalogue or user columns to lists, and build the ``max_per`` caps from them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pyg_rec._checks import check_choice, check_count
from pyg_rec._wording import argument, named
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.ids import TEXT
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.caps import Caps

_TAG_SEPARATOR = "|"
_KEPT_CAPS = 16
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype(), pa.large_string(): TEXT}


class Columns:
    """The columns of the ``"user"`` or ``"item"`` table, each converted on its first use."""

    def __init__(self, attributes: Attributes | None, side: str) -> None:
        self._attributes, self._side = attributes, side
        self._shown: dict[str, Any] = {}
        self._caps: dict[tuple[tuple[str, int], ...], Caps] = {}

    def chosen(self, columns: str | Iterable[str] | None) -> list[str]:
        """Return the table's own names for the argument ``columns``."""
        if columns is None:
            return []
        is_many = isinstance(columns, Iterable) and not isinstance(columns, str)
        asked = columns if is_many else [columns]
        return list(dict.fromkeys(self._own_name(name, "columns") for name in asked))

    def add_to(self, frame: pd.DataFrame, names: list[str], indices: np.ndarray) -> None:
        """Add the columns ``names`` of the nodes ``indices``. Index -1 gives missing values."""
        for name in names:
            if name not in self._shown:
                self._shown[name] = _shown(self._cells(name))
            label = name
            while label in frame or (label != name and label in names):
                label = f"{self._side}_{label}"
            frame[label] = self._shown[name].take(indices, allow_fill=True)

    def caps(self, max_per: Mapping[str, int] | None) -> Caps | None:
        if max_per is not None and not isinstance(max_per, Mapping):
            raise TypeError(
                f"max_per must map a column to a number, as {{'brand': 2}} does; got {max_per!r}"
            )
        if not max_per:
            return None
        limits: dict[str, int] = {}
        for asked, limit in max_per.items():
            name = self._own_name(asked, "max_per")
            check_count(f"{named('max_per')} for {asked!r}", limit)
            limits[name] = min(limit, limits.get(name, 2**31 - 1))
        key = tuple(sorted(limits.items()))
        if (caps := self._caps.get(key)) is None:
            if len(self._caps) >= _KEPT_CAPS:
                self._caps.clear()
            caps = self._caps[key] = self._new_caps(limits)
        return caps

    def _new_caps(self, by_column: dict[str, int]) -> Caps:
        assert self._attributes is not None
        pairs, limits = [], np.empty(0, np.int32)
        for name, limit in by_column.items():
            items, groups = _memberships(self._cells(name), self._attributes.roles.get(name))
            pairs.append(np.stack([items, groups + len(limits)]))
            limits = np.append(limits, np.full(groups.max(initial=-1) + 1, limit, np.int32))
        entries, shape = np.concatenate(pairs, axis=1), (len(self._attributes), len(limits))
        return Caps(SparseMatrix.from_entries(torch.from_numpy(entries), None, shape), limits)

    def _own_name(self, asked: Any, keyword: str) -> str:
        if self._attributes is None:
            raise ValueError(
                f"{named(keyword)} needs a table of the {self._side}s, and this model has none; "
                f"give one as {argument(f'{self._side}s')} when you read the interactions, or add "
                "one with update"
            )
        names = self._attributes.table.column_names
        if asked in names:
            return asked
        alike = [name for name in names if name.casefold() == str(asked).strip().casefold()]
        if len(alike) != 1:
            check_choice(f"column in {named(keyword)},", asked, names)
        return alike[0]

    def _cells(self, name: str) -> pa.Array:
        assert self._attributes is not None
        cells = self._attributes.table.column(name).combine_chunks()
        if pa.types.is_dictionary(cells.type):
            return cells.dictionary_decode()
        if not pa.types.is_nested(cells.type):
            return cells
        part = getattr(cells.type, "value_type", cells.type)
        if pa.types.is_nested(part) or pa.types.is_floating(part):
            raise ValueError(
                f"the column {name!r} holds vectors or records; name one that holds text, tags, "
                "numbers or dates"
            )
        return cells.cast(pa.large_list(pa.large_string()))


def _shown(cells: pa.Array) -> Any:
    """Return a pandas array whose dtype does not depend on whether any value is missing."""
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells, pa.scalar(_TAG_SEPARATOR, pa.large_string()))
    elif pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        try:  # A year is kept as a float, and should not be shown as one.
            cells = cells.cast(pa.int64())
        except pa.ArrowInvalid:
            cells = cells.cast(pa.float64() if pa.types.is_floating(cells.type) else "large_string")
    elif not (pa.types.is_timestamp(cells.type) or pa.types.is_boolean(cells.type)):
        cells = cells.cast(pa.large_string())
    return cells.to_pandas(types_mapper=_NULLABLE.get).array


def _memberships(cells: pa.Array, role: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return (item, group) for each value or tag. A missing value is in no group."""
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if is_text and role != "text":
        cells = pc.split_pattern(cells, _TAG_SEPARATOR)
    items = np.arange(len(cells))
    if is_tags := pa.types.is_nested(cells.type):
        items = np.repeat(items, pc.list_value_length(cells).fill_null(0).to_numpy())
        cells = cells.flatten()
    values = cells.to_pandas()
    if is_text or is_tags:
        values = values.astype(TEXT).str.strip()
        values = values.mask(values == "")
        if role in ("category", "tags"):  # Another column may hold ids, whose case matters.
            values = values.str.lower()
    groups = pd.factorize(values)[0]
    return items[groups >= 0], groups[groups >= 0]
