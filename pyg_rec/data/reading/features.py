"""A column that describes users or items, as text, categories, tags, numbers, dates or vectors."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pyg_rec.data.attributes import Role
from pyg_rec.data.reading.cells import is_list, is_text, matching
from pyg_rec.data.reading.dates import DayOrderError
from pyg_rec.data.reading.numbers import parse_numbers
from pyg_rec.data.reading.table import Request, Table, shorten
from pyg_rec.data.reading.times import parse_times
from pyg_rec.data.tags import gather_lists
from pyg_rec.data.time_units import time_unit

PRINTED_LIST = r"(?s)^(\[.*\]|\{.*\})$"
# "NA" and "None" may be real categories, so they are gaps only among numbers and dates.
_GAP = r"^(|NULL|null|NaN|nan|NaT|#?N/A|n/a|<NA>|\\N|\[\]|\{\})$"
NO_VALUE = (
    r"(?i)^(na|none|null|nan|n/a|[-+]?inf(inity)?|unknown|tb[ad]|[-?.\p{Pd}]+|#[a-z/0]+[!?])$"
)


def tidy(column: pa.ChunkedArray) -> pa.Array:
    """Return the cells with spaces trimmed, and with a null for each kind of missing value."""
    cells = (column.cast(pa.large_string()) if is_text(column) else column).combine_chunks()
    cells = getattr(cells, "storage", cells)  # Such as Arrow's tensors.
    # Polars' lists hold these types, which no Arrow kernel takes.
    if re.search("_view|dictionary", str(cells.type)):
        cells = pa.array(cells.to_pylist())
    if is_text(cells):
        cells = pc.utf8_trim_whitespace(cells)
        if matching(cells, r"[\x{300}-\x{36f}]").any():  # Loose accents. Arrow cannot join them.
            texts = [text and unicodedata.normalize("NFC", text) for text in cells.to_pylist()]
            cells = pa.array(texts, pa.large_string())
        return pc.if_else(matching(cells, _GAP), None, cells)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        return pc.if_else(pc.is_finite(cells), cells, None)
    return cells


def split_cells(cells: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Split lists, or text at the regex ``separator``, into (rows, values)."""
    if not is_list(cells):
        cells = cells.cast(pa.large_string())
        if matching(cells.drop_null(), PRINTED_LIST).all():
            cells = pc.utf8_trim(cells, "[]{} ")
            if matching(cells, "^['\"]").any():
                cells = pc.replace_substring_regex(cells, "^['\"]|['\"]$", "")
                separator = r"""['"]\]?,?\s*\[?['"]"""
            else:
                separator = "," if matching(cells, ",").any() else r"\s+"
        cells = pc.split_pattern_regex(cells, separator)
    rows = np.arange(len(cells))
    while is_list(cells):
        rows = np.repeat(rows, pc.list_value_length(cells).fill_null(0).to_numpy())
        cells = pc.list_flatten(cells)
    return rows, tidy(pa.chunked_array([cells]))


class FeatureReader:
    """Convert the columns of one table to the types of their roles.

    Attributes:
        rows: The position in ``table`` of each cell that it is given.
        usual_day_first: The ``day_first`` for a column whose dates could be read either way.
    """

    def __init__(
        self, table: Table, rows: np.ndarray, request: Request, usual_day_first: bool | None
    ) -> None:
        self.table, self.rows, self.request = table, rows, replace(request, inferred={})
        self.usual_day_first = usual_day_first
        self.warnings: list[str] = []

    def read(self, name: str, cells: pa.Array, role: Role, separator: str = "|") -> pa.Array:
        """Return ``cells`` in the type that ``Attributes`` has for ``role``."""
        try:
            if role == "tags":
                rows, tags = split_cells(cells, f"[|{separator}]")
                return gather_lists(rows, tags.cast(pa.string()), len(cells))
            if role == "vector":
                return self._vectors(name, cells)
            if role in ("number", "date"):
                return self._scalars(name, cells, role)
            if is_list(cells):
                lists = self.read(name, cells, "tags")
                cells = pc.binary_join(lists, " " if role == "text" else "|")
            return cells.cast(pa.large_string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise ValueError(
                f"{self._where(name)} holds values of the type {cells.type}, which cannot be read "
                f"as {role}"
            ) from None

    def _scalars(self, name: str, cells: pa.Array, role: Role) -> pa.Array:
        kind = pa.float64() if role == "number" else pa.timestamp("us")
        if is_text(cells):
            cells = pc.if_else(matching(cells, NO_VALUE), None, cells)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        column, where = pa.chunked_array([cells]), self._where(name)
        if role == "number":
            values, valid = parse_numbers(column, where, self.request.decimal, self.table.separator)
        else:
            values, valid = self._microseconds(column, where)
        if (bad := ~valid & np.array(cells.is_valid())).any():
            problem = f"{self._holds(name, cells, int(bad.argmax()))}, which is not a {role}"
            if not valid.any():
                raise ValueError(f"{problem}, and no other row has a {role} there")
            self.warnings.append(f"{problem}; such cells count as empty ({bad.sum():,} in all)")
        return pa.array(values, mask=~valid).cast(kind, safe=False)

    def _microseconds(self, column: pa.ChunkedArray, where: str) -> tuple[np.ndarray, np.ndarray]:
        try:
            times, valid = parse_times(column, where, self.request)
        except DayOrderError:
            if self.usual_day_first is None:
                raise
            request = replace(self.request, day_first=self.usual_day_first)
            times, valid = parse_times(column, where, request)
        seconds = torch.tensor(times[valid])
        if holds_numbers(column.chunk(0)):  # They are dates only in a unit that we know.
            if (unit := time_unit(seconds) if valid.any() else None) is None:
                return np.zeros(len(valid), np.int64), np.zeros_like(valid)
            seconds = unit.seconds(seconds)
        micros = np.zeros(len(valid), np.int64)
        micros[valid] = (seconds.double().numpy() * 1e6).round()
        return micros, valid

    def _vectors(self, name: str, cells: pa.Array) -> pa.Array:
        rows, values = split_cells(cells, r"[,;|\s]+")
        try:
            values = tidy(pa.chunked_array([values.cast(pa.float32(), safe=False)]))
        except pa.ArrowInvalid:
            at = rows[(matching(values, r"^[-+]?\.?\d") < np.array(values.is_valid())).argmax()]
            raise ValueError(
                f"{self._holds(name, cells, at)}, which is not a list of numbers"
            ) from None
        lengths = np.bincount(rows[np.array(values.is_valid())], minlength=len(cells))
        width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
        if (odd := (lengths > 0) & (lengths != width)).any():
            raise ValueError(
                f"{self._where(name)} has {lengths[odd][0]} finite numbers in "
                f"{self.table.locate(self.rows[odd.argmax()])}, and {width} in most rows; give "
                "vectors of one length, or an empty cell"
            )
        return gather_lists(rows, values.cast(pa.float32()), len(cells))

    def _where(self, name: str) -> str:
        return f"the column {name!r} of {self.table.name}"

    def _holds(self, name: str, cells: pa.Array, at: int) -> str:
        value, row = shorten(cells[int(at)].as_py()), self.table.locate(self.rows[at])
        return f"{self._where(name)} holds {value} in {row}"


def holds_numbers(cells: pa.Array) -> bool:
    """Whether the cells are numbers, or mostly text that is plain numbers."""
    if is_text(cells):
        return bool(2 * matching(cells, r"^[-+]?\d+([.,]\d+)?$").sum() > len(cells.drop_null()))
    return not pa.types.is_temporal(cells.type) or pa.types.is_duration(cells.type)
