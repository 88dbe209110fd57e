"""The rows of a table as codes and values, and an account of those left out."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument, named
from pyg_rec.data.ids import TEXT, as_ids
from pyg_rec.data.reading import summary_rows
from pyg_rec.data.reading.cells import (
    Coded,
    by_row,
    distinct,
    distinct_ids,
    is_blank,
    is_text,
)
from pyg_rec.data.reading.files import rereadable
from pyg_rec.data.reading.layouts import load_roles
from pyg_rec.data.reading.notes import rating_notes
from pyg_rec.data.reading.sources import open_table
from pyg_rec.data.reading.table import NoRowsError, Request, Table, shorten

_ID_TYPES = r"(large_)?(string|binary)|u?int\d|float|double|decimal|date|timestamp"
# Spaces, the NULs of fixed-width exports, and the invisible marks that come with pasted text.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\u200e\u200f\ufeff"


def left_out_labels() -> dict[str, str]:
    """Return the words for each count of the report."""
    return {
        "title_rows": "rows above the table",
        "dropped_empty": "empty rows, or rows with neither user nor item",
        "dropped_no_id": "rows with no user or no item",
        "dropped_repeated_header": "repeated header rows",
        "dropped_totals": "rows of totals at the end",
        "dropped_users": f"rows of the users in {named('drop_users')}",
        "dropped_items": f"rows of the items in {named('drop_items')}",
        "dropped_invalid": "rows with an invalid time, weight, rating or event type",
        "dropped_low_rating": f"rows rated below {named('min_rating')}",
        "dropped_zero_weight": "rows whose weight is 0",
        "dropped_rare": f"interactions of users or items below {named('min_interactions')}",
    }


class Rows:
    """The requested columns of a source. ``keep`` marks the rows that are still wanted."""

    def __init__(self, source: Any, request: Request) -> None:
        with rereadable(source) as local:
            table = open_table(local, request)
            self.table, self.positions, self.cells = load_roles(table, request)
            self.request, self.is_reshaped = request, self.table is not table
            self.notes = [] if self.is_reshaped else list(rating_notes(table, self.positions))
        self.warnings = [
            f"{argument(name)} does not apply to {table.name}, and is ignored"
            for name in ("separator", "header", "sheet")
            if getattr(request, name) is not None and name not in table.arguments
        ]
        self.keep = np.ones(len(self.cells["item"]), dtype=bool)
        self.dropped: dict[str, int] = {}
        roles = request.id_roles
        with ThreadPoolExecutor(len(roles)) as pool:  # Arrow hashes one column on one core
            self.ids = dict(zip(roles, pool.map(self._encode, roles), strict=True))
        pa.default_memory_pool().release_unused()

        blank = [by_row(is_blank(values), codes) for codes, values in self.ids.values()]
        self.drop("empty", np.logical_and.reduce(blank))
        self.drop("no_id", np.logical_or.reduce(blank))
        # In a list, a row of totals is only an unknown id, while a dropped one could be a real id.
        if table.hand_typed and len(roles) > 1 and self.positions.keys() >= set(roles):
            self._drop_summary_rows(**self.ids)

    def where(self, role: str) -> str:
        at, names = self.positions.get(role), self.table.names
        column = "" if at is None else f" column {names[at] if names else at!r}"
        return f"the {role}{column} of {self.table.name}"

    def drop(self, reason: str, mask: np.ndarray) -> None:
        if count := int(np.count_nonzero(mask & self.keep)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.keep &= ~mask

    def drop_ids(self, role: str, ids: list[Any]) -> None:
        codes, values = self.ids[role]
        spelled = [f"{one}{ending}" for one in ids for ending in ("", ".0")]
        named = ~is_blank(values)
        named[named] = as_ids(values.filter(named).to_pandas()).astype(TEXT).isin(spelled)
        self.drop(f"{role}s", named[codes])

    def refuse(self, role: str, mask: np.ndarray, need: str) -> None:
        """Raise if a wanted row is in ``mask``."""
        if (bad := mask & self.keep).any():
            value = self.cells[role][at := int(bad.argmax())].as_py()
            found = "is empty" if value in ("", None) else f"holds {shorten(value)}"
            raise ValueError(
                f"{self.where(role)} {found} in {self.table.locate(at)}, and needs {need}"
            )

    def check_not_empty(self) -> None:
        if not self.keep.any():
            labels = left_out_labels()
            why = "".join(
                f"; left out {labels[f'dropped_{k}']}: {n:,}" for k, n in self.dropped.items()
            )
            raise NoRowsError(f"{self.table.name} has no rows to use{why}")

    def kept(self, values: np.ndarray) -> np.ndarray:
        return values[self.keep] if self.dropped else values

    def pop_ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """The kept rows' indices, and their ids in order of first appearance."""
        codes, values = self.ids.pop(role)
        if self.dropped:
            codes, used = pd.factorize(codes[self.keep])
            values = values.take(used)
        return codes, exact_ids(values, self.where(role))

    def _encode(self, role: str) -> Coded:
        return encode_ids(self.cells.pop(role), self.table, self.where(role))

    def _drop_summary_rows(self, user: Coded, item: Coded) -> None:
        self.drop("empty", summary_rows.rules(user, item))
        again = summary_rows.headers(self.table.names or [], user, item) & self.keep
        for row in np.flatnonzero(again).tolist():
            cells = {role: values[codes[row]] for role, (codes, values) in self.ids.items()}
            for role, cell in (
                cells | {r: column[row] for r, column in self.cells.items()}
            ).items():
                if (
                    str(cell).strip().lower()
                    != (name := self.table.label(self.positions[role])).lower()
                ):
                    raise ValueError(
                        f"{self.table.locate(row)} of {self.table.name} is a second header, with "
                        f"{shorten(str(cell))} in place of {name!r}; give the files as a list or "
                        "a glob, or join them with their columns in one order"
                    )
        self.drop("repeated_header", again)
        in_order = self.positions["user"] < self.positions["item"]
        left, right = (user, item) if in_order else (item, user)
        self.drop("totals", summary_rows.totals(self.keep, left, right, in_order))


def encode_ids(column: pa.ChunkedArray, table: Table, where: str) -> Coded:
    if is_text(column) and table.hand_typed:
        return _merge_lookalikes(*distinct_ids(column.fill_null("")))
    if not re.match(_ID_TYPES, kind := str(column.type)):
        raise ValueError(
            f"{where} must hold one id a row, as text or a number, got {kind}"
            + "; flatten it first, as pandas.json_normalize does" * ("struct" in kind)
        )
    codes, values = distinct(column)
    if "binary" in kind:  # Older Parquet writers' text.
        values = pa.array(as_ids([cell or b"" for cell in values.to_pylist()]).tolist(), "str")
    return codes, values


def exact_ids(values: pa.Array, where: str) -> pd.Index:
    if pa.types.is_floating(values.type):
        exact = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
        if (largest := np.abs(values.to_numpy()).max(initial=0)) > exact:
            raise ValueError(
                f"{where} holds floats such as {largest}, which are so large that they have lost "
                "digits; load the ids as text or as integers"
            )
    return as_ids(values.to_pandas())


def _merge_lookalikes(codes: np.ndarray, values: pa.Array) -> Coded:
    """Ids that differ in padding, kind of space or form of accent take their first spelling."""
    keys = trimmed = pc.utf8_trim(values, _PADDING)
    if not pc.all(pc.string_is_ascii(keys), min_count=0).as_py():
        keys = pc.replace_substring_regex(pc.utf8_normalize(keys, "NFD"), "[\xa0\u202f]", " ")
    if keys == values:
        return codes, values
    merged, _ = distinct(pa.chunked_array([keys]))
    return merged[codes], trimmed.take(np.unique(merged, return_index=True)[1])
