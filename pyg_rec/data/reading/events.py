"""Read the column of event types, such as view, cart and purchase."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument, named
from pyg_rec.data.graph import EDGE, MAX_KINDS
from pyg_rec.data.reading.cells import distinct_text
from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import shorten

_MAX_SPELLINGS = 20 * MAX_KINDS


class NoTargetError(ValueError):
    """No row has an event type that is to be predicted. ``found`` has the targets that occur."""

    def __init__(self, message: str, found: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.found = list(found)


def read_kinds(rows: Rows, drop_invalid: bool) -> tuple[np.ndarray, list[str]]:
    """Return each row's event type as a position, and the sorted names of the types."""
    codes, values = distinct_text(rows.cells["event"].cast(pa.large_string()))
    used, spelled = np.unique(codes[rows.keep]), np.full(len(values), "", object)
    if len(used) <= _MAX_SPELLINGS:
        spelled[used] = [kind_name(value) for value in values.take(used).to_pylist()]
    names = sorted(set(spelled[used]) - {""})
    if len(used) > _MAX_SPELLINGS or len(names) > MAX_KINDS:
        raise ValueError(
            f"{rows.where('event')} has {len(used):,} different values, such as "
            f"{shorten(values[int(used[0])].as_py())}, but a log may have at most {MAX_KINDS} "
            f"event types; pass {argument('event')} the column that says whether a row is a view, "
            "a purchase and so on"
        )
    is_blank = (spelled == "")[codes]
    if not drop_invalid:
        dropping = argument("drop_invalid", True)
        rows.refuse("event", is_blank, f"an event type; pass {dropping} to leave out such rows")
    rows.drop("invalid", is_blank)
    rows.check_not_empty()
    del rows.cells["event"]
    return np.array([names.index(one) if one in names else 0 for one in spelled])[codes], names


def kind_name(value: Any) -> str:
    """Return an event type in one spelling, whatever its case, spaces or final full stop."""
    words = unicodedata.normalize("NFKC", str(value)).lower().split()
    name = re.sub(r"_{2,}", "_", " ".join(words).rstrip(". "))  # PyG reserves "__".
    return f"{name}_event" if name == EDGE[1] else re.sub(r"^(\d+)\.0$", r"\1", name)


def chosen_targets(target: Any, names: list[str]) -> list[str]:
    if target is None:
        return names
    given = [target] if isinstance(target, str) or not isinstance(target, Iterable) else target
    targets = sorted({kind_name(one) for one in given})
    if not targets:
        raise ValueError(f"{named('target')} is empty; leave it out to predict every event type")
    if missing := [one for one in targets if one not in names]:
        raise NoTargetError(
            f"{named('target')} is {missing[0]!r}, but no row has that event type; the event types "
            f"are {', '.join(names)}",
            [one for one in targets if one in names],
        )
    return targets


def fill_missing_weights(rows: Rows, kinds: np.ndarray, names: list[str]) -> None:
    """Give the weight 1 to event types that have none in any row, as views have no quantity."""
    cells = rows.cells["weight"]
    text = cells.cast(pa.large_string())
    is_given = np.asarray(pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(text), ""), False))
    lacks = np.bincount(kinds[rows.keep & is_given], minlength=len(names)) == 0
    if lacks.any():
        is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        cells = cells if is_number else text
        rows.cells["weight"] = pc.if_else(lacks[kinds], pa.scalar(1).cast(cells.type), cells)
        rows.notes.append(
            f"no row of the event type {', '.join(np.array(names)[lacks])} has a weight, so each "
            "gets the weight 1"
        )
