"""The record of how a table was read. A model's file keeps it, to read later tables alike."""

import json
from typing import Any

from torch import Tensor

from pyg_rec.data.reading.rows import Rows
from pyg_rec.data.reading.table import Request, shorten
from pyg_rec.data.time_units import time_unit

# A dict gives the form of each key, or under ``...`` of every key. A list gives the form of its
# elements, and a tuple the allowed values. A key that a later release adds is not checked.
_DECIMAL, _FLAG = (".", ",", None), (True, False, None)
_ARGUMENTS = {
    **dict.fromkeys(("encoding", "separator", "item_separator", "time_format", "weight"), str),
    **dict.fromkeys(("header", "day_first", "ordered", "drop_invalid", "repeats"), _FLAG),
    **{key: [str | int] for key in ("drop_users", "drop_items", "target")},
    "layout": str,
    "sheet": str | int,
    "decimal": _DECIMAL,
    "min_rating": float | int,
}
_TABLE_FORMAT = {
    "id_names": [str],
    "encoding": str | None,
    "decimal": _DECIMAL,
    "day_first": _FLAG,
    "usual_day_first": _FLAG,
    "separators": {...: ("|", ";", ",")},
}
_REQUIRED = {"arguments": _ARGUMENTS, "positions": {...: int}, "names": {...: str}, "width": int}
_RECORD = _REQUIRED | {"times": str, "tables": {...: _TABLE_FORMAT}}


def record_options(rows: Rows, filters: dict[str, Any], time: Tensor | None) -> dict[str, Any]:
    """Record how the table was read, in plain values that a model's file can hold."""
    request, names = rows.request, rows.table.names
    # The class holds the defaults. It has none for the two fields that are not arguments.
    asked = {key: v for key, v in vars(request).items() if v != getattr(Request, key, v)}
    if request.layout == "wide" and "weight" in request.columns:
        asked["weight"] = "value"
    arguments = request.inferred | asked | filters
    record = {
        "arguments": {key: value for key, value in arguments.items() if value is not None},
        "positions": rows.positions,
        "names": {role: names[at] for role, at in rows.positions.items()} if names else {},
        "width": rows.table.width,
    }
    if time is not None:
        record["times"] = unit.name if (unit := time_unit(time)) else "plain numbers"
    return json.loads(json.dumps(record, default=int))  # NumPy's integers.


def check_options(record: Any) -> None:
    """Refuse a record from a file, unless each part has the form that the readers rely on."""
    _check_form("reading", record, _RECORD)
    if missing := [key for key in _REQUIRED if key not in record]:
        raise ValueError(f"it is damaged: its entry reading.{missing[0]} is missing")


def _check_form(path: str, value: Any, form: Any) -> None:
    if isinstance(form, dict) and isinstance(value, dict):
        for key, part in value.items():
            _check_form(f"{path}.{key}", part, form.get(key, form.get(..., object)))
    elif isinstance(form, list) and isinstance(value, list):
        for part in value:
            _check_form(path, part, form[0])
    elif isinstance(form, dict | list) or not (
        value in form if isinstance(form, tuple) else isinstance(value, form)
    ):
        raise ValueError(f"it is damaged: its entry {path} holds {shorten(value)}")
