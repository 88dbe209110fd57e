"""The rows of a table as codes and values, and an account of those left out."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec.data.ids import TEXT, as_ids
from pyg_rec.data.reading import strays
from pyg_rec.data.reading.cells import Coded, cells_at, distinct, distinct_ids, is_text, matching
from pyg_rec.data.reading.columns import choose_columns
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import Request, shorten

# Spaces, the NULs of fixed-width exports, and the invisible marks that come with pasted text.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\u200e\u200f\ufeff"


class Rows:
    """The requested columns of a source. ``keep`` marks the rows that are still wanted."""

    def __init__(self, source: Any, request: Request) -> None:
        self.table = open_table(source, request)
        self.positions = choose_columns(self.table, request)
        loaded = self.table.load(list(self.positions.values()))
        self.cells = dict(zip(self.positions, loaded, strict=True))
        self.keep = np.ones(len(loaded[0]), dtype=bool)
        self.dropped: dict[str, int] = {}
        del loaded
        roles = request.id_roles
        with ThreadPoolExecutor(len(roles)) as pool:  # Arrow hashes one column on one core
            self._ids = dict(zip(roles, pool.map(self._encode, roles), strict=True))
        pa.default_memory_pool().release_unused()

        blank = [_is_blank(values)[codes] for codes, values in self._ids.values()]
        self.drop("empty", empty := np.logical_and.reduce(blank))
        self.drop("no_id", np.logical_or.reduce(blank))
        # In a list, a stray row is only an unknown id, while a dropped one could be a real id.
        if self.table.hand_typed and len(roles) > 1:
            self._drop_strays(empty)

    def where(self, role: str) -> str:
        at, names = self.positions[role], self.table.names
        return f"the {role} column {names[at] if names else at!r} of {self.table.name}"

    def drop(self, reason: str, mask: np.ndarray) -> None:
        if count := int(np.count_nonzero(mask & self.keep)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.keep &= ~mask

    def drop_ids(self, role: str, ids: Iterable[Any]) -> None:
        if spelled := [f"{one}{ending}" for one in as_ids(ids) for ending in ("", ".0")]:
            codes, values = self._ids[role]
            named = ~_is_blank(values)
            named[named] = as_ids(values.filter(named).to_pandas()).astype(TEXT).isin(spelled)
            self.drop(f"{role}s", named[codes])

    def refuse(self, role: str, mask: np.ndarray, need: str) -> None:
        """Raise if a wanted row is in ``mask``."""
        if (bad := mask & self.keep).any():
            at = int(bad.argmax())
            value = self.cells[role][at].as_py()
            found = "is empty" if value in ("", None) else f"holds {shorten(value)}"
            raise ValueError(
                f"{self.where(role)} {found} in row {self.table.first_number + at}, and needs "
                f"{need}; pass drop_invalid=True to leave out such rows ({bad.sum():,} in all), "
                f"or read without {role}="
            )

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values[self.keep] if self.dropped else values

    def pop_ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """The kept rows' indices, and their ids in order of first appearance."""
        codes, values = self._ids.pop(role)
        if self.dropped:
            codes, used = pd.factorize(codes[self.keep])
            values = values.take(used)
        if pa.types.is_floating(values.type):
            exact = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
            if (largest := np.abs(values.to_numpy()).max(initial=0)) > exact:
                raise ValueError(
                    f"{self.where(role)} holds floats such as {largest}, which have lost digits; "
                    "load the ids as text or as integers"
                )
        return codes, as_ids(values.to_pandas())

    def _encode(self, role: str) -> Coded:
        column = self.cells.pop(role)
        if column.type in (pa.binary(), pa.large_binary()):  # Older Parquet writers' text.
            try:
                column = column.cast(pa.large_string())
            except pa.ArrowInvalid:
                raise ValueError(f"{self.where(role)} holds raw bytes; make them text") from None
        if not (is_text(column) or _is_number_or_date(column.type)):
            raise ValueError(
                f"{self.where(role)} must hold one id a row, as text or a number, got {column.type}"
            )
        if self.table.hand_typed:
            return _merge_lookalikes(*distinct_ids(column))
        return distinct(column)

    def _drop_strays(self, empty: np.ndarray) -> None:
        ids = [self._ids[role] for role in sorted(self._ids, key=self.positions.__getitem__)]
        self.drop("empty", strays.rules(ids))
        if self.table.names:
            again = strays.headers(ids, self.table.names) & self.keep
            self._check_same_columns(np.flatnonzero(again))
            self.drop("repeated_header", again)
        self.drop("totals", strays.totals(ids, self.keep, empty))

    def _check_same_columns(self, header_rows: np.ndarray) -> None:
        cells = {
            role: values.take(codes[header_rows]) for role, (codes, values) in self._ids.items()
        }
        cells |= {role: cells_at(column, header_rows) for role, column in self.cells.items()}
        for role, found in cells.items():
            name = self.table.label(self.positions[role]).lower()
            for row, cell in zip(header_rows, found.to_pylist(), strict=True):
                if cell.strip().lower() != name:
                    raise ValueError(
                        f"row {self.table.first_number + row} of {self.table.name} is a second "
                        f"header, with {shorten(cell)} in place of {name!r}; give the joined "
                        "files their columns in one order"
                    )


def _is_number_or_date(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_timestamp)
    return kind in (pa.float32(), pa.float64()) or any(test(kind) for test in tests)


def _merge_lookalikes(codes: np.ndarray, values: pa.Array) -> Coded:
    """Ids that differ in padding, kind of space or form of accent take their first spelling."""
    keys = trimmed = pc.utf8_trim(values, _PADDING)
    if not pc.all(pc.string_is_ascii(keys), min_count=0).as_py():
        keys = pc.replace_substring_regex(pc.utf8_normalize(keys, "NFD"), "[\xa0\u202f]", " ")
    if keys == values:
        return codes, values
    merged, _ = distinct(pa.chunked_array([keys]))
    return merged[codes], trimmed.take(np.unique(merged, return_index=True)[1])


def _is_blank(values: pa.Array) -> np.ndarray:
    if is_text(values):
        return matching(values.fill_null(""), r"^\s*$")
    return values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
