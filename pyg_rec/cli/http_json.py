"""Convert a request's JSON to the arguments of a ``Recommender`` method, and its result to JSON.

The methods check their own arguments. This module only converts ids, and refuses oversized
requests.
"""

import inspect
import json
import math
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, get_args

import pandas as pd

from pyg_rec._checks import check_choice, check_count
from pyg_rec.data.ids import as_ids
from pyg_rec.serving import Recommender
from pyg_rec.serving.requests import IndexKind, UnknownPolicy

Json = dict[str, Any]

MIN_COUNTED_K = 10  # A shorter list takes as long, since every candidate is scored.
MAX_DIVERSE_K = 1000  # The work is quadratic in k.
MAX_ID_LENGTH = 2048  # An unknown id is repeated in each of its rows.
_MAX_EXACT_INTEGER = 2**53  # JavaScript and jq round larger ones.
_ID_TYPES = {str, int, float}
_PER_USER = "items", "exclude", "history"


class TooLargeError(ValueError):
    """A request is past one of the server's limits."""


def _one_id(name: str, value: Any, what: str = "an id") -> Any:
    if type(value) not in _ID_TYPES:
        raise TypeError(f"{what} in {name} must be text or a number, got {_shown(value)}")
    return value


def _ids(name: str, value: Any) -> list[Any]:
    """Return a list even for one id, so that a string is never read as a file name."""
    return [_one_id(name, one) for one in (value if isinstance(value, list) else [value])]


def _ids_or_per_user(name: str, value: Any) -> Any:
    is_rows = isinstance(value, list) and value and isinstance(value[0], dict)
    return _per_user(name, value) if is_rows or isinstance(value, dict) else _ids(name, value)


def _per_user(name: str, value: Any, optional: Collection[str] = ()) -> Any:
    """Return a mapping from users to their items, or a frame of rows."""
    if isinstance(value, dict):
        return {user: _ids(name, items) for user, items in value.items()}
    if not isinstance(value, list):
        raise TypeError(f"{name} must map each user to their items, got {_shown(value)}")
    value = [_without_nulls(row, optional) for row in value]
    ids = {"user", "item"}
    for row in value:
        if not (isinstance(row, dict) and ids <= row.keys() <= {*ids, *optional}):
            others = (
                f", and may have {json.dumps(list(optional))}" if optional else " and no others"
            )
            raise ValueError(
                f'each row of {name} must have the keys ["user", "item"]{others}; got {_shown(row)}'
            )
    if len({"time" in row for row in value}) > 1:
        raise ValueError(
            f"only some rows of {name} have a time; give every row one, or give none and send the "
            "rows from oldest to newest"
        )
    keys = ["user", "item", *(key for key in optional if any(key in row for row in value))]
    columns = {
        key: [_one_id(name, row[key], f"the {key}") if key in row else None for row in value]
        for key in keys
    }
    # pandas would round large integers if one float were among them.
    return pd.DataFrame(columns | {key: as_ids(columns[key]) for key in ("user", "item")})


def _without_nulls(row: Any, optional: Collection[str]) -> Any:
    if not isinstance(row, dict):
        return row
    return {key: cell for key, cell in row.items() if cell is not None or key not in optional}


def _with_defaults(history: pd.DataFrame, model: Recommender) -> pd.DataFrame:
    """A row that lacks a key means what it would mean if all rows lacked it."""
    defaults = {"weight": 1, "event": next(iter(model._state.task.targets), "")}
    for key in defaults.keys() & set(history.columns):
        history[key] = history[key].astype(object).where(history[key].notna(), defaults[key])
    return history


def _shown(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | None) else reprlib.repr(value)


@dataclass(frozen=True)
class Field:
    """An argument: its JSON Schema for the OpenAPI page, and how its value is converted."""

    description: str
    schema: Json
    convert: Callable[[str, Any], Any] = lambda _, value: value


def _array(entry: Json) -> Json:
    return {"type": "array", "items": entry}


def _mapping(entry: Json) -> Json:
    return {"type": "object", "additionalProperties": entry}


_ID: Json = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
_IDS: Json = {"anyOf": [_array(_ID), _ID]}
_COUNT = {"type": "integer", "minimum": 1}
_EVENT_KEYS = {"event": {"type": "string"}, "time": {}, "weight": {"type": "number"}}


def _per_user_forms(**optional: Json) -> list[Json]:
    properties = {"user": _ID, "item": _ID, **optional}
    row = {"type": "object", "properties": properties, "required": ["user", "item"]}
    return [_mapping(_array(_ID)), _array(row)]


_FILTER = {"anyOf": [*_IDS["anyOf"], *_per_user_forms()]}
# An argument that is not named here or in CALLS cannot be given over HTTP.
_SHARED_FIELDS = {
    "k": Field("The maximum number of rows in each list.", _COUNT),
    "among": Field("The only ids that may be listed.", _IDS, _ids),
    "exclude": Field("Ids that must not be listed.", _IDS, _ids),
    "exclude_seen": Field(
        "Whether to leave out the (user, item) pairs that have already interacted. auto does, "
        "unless the model predicts repeat purchases.",
        {"enum": ["auto", True, False]},
    ),
    "unknown": Field(
        "How to treat an unknown id: list popular items, skip it, or return an error.",
        {"enum": list(get_args(UnknownPolicy))},
    ),
    "columns": Field(
        "Columns of the catalogue, or of the table of users for /audience, to add to each row.",
        _array({"type": "string"}),
    ),
}


@dataclass(frozen=True)
class Call:
    """A method of ``Recommender``. ``subjects`` is the argument whose ids each get a list."""

    method: str
    subjects: str | None
    summary: str
    example: Json
    own_fields: Mapping[str, Field]

    @cached_property
    def _fields(self) -> dict[str, Field]:
        known = {**_SHARED_FIELDS, **self.own_fields}
        return {name: known[name] for name in self._defaults if name in known}

    @cached_property
    def _defaults(self) -> Json:
        parameters = inspect.signature(getattr(Recommender, self.method)).parameters
        return {name: parameter.default for name, parameter in parameters.items()}

    @cached_property
    def _required(self) -> list[str]:
        return [name for name in self._fields if self._defaults[name] is inspect.Parameter.empty]

    def schema(self) -> Json:
        properties = {}
        for name, field in self._fields.items():
            properties[name] = field.schema | {"description": field.description}
            if name not in self._required and self._defaults[name] is not None:
                properties[name]["default"] = self._defaults[name]
        return {
            "type": "object",
            "properties": properties,
            "required": self._required,
            "additionalProperties": False,
        }

    def arguments(self, body: Any, model: Recommender, max_rows: int) -> Json:
        """Return the method's keywords, or raise an error that names the field at fault."""
        if not isinstance(body, dict):
            raise TypeError(
                f"the body must be a JSON object such as {json.dumps(self.example)}, "
                f"got {_shown(body)}"
            )
        for name in body:
            check_choice("field", name[:100], self._fields)
        for name in self._required:
            if name not in body:
                raise ValueError(
                    f"the field {name!r} is missing; send a body such as {json.dumps(self.example)}"
                )
        arguments = {
            name: self._fields[name].convert(name, value)
            for name, value in body.items()
            if value is not None or name in self._required  # Clients send unset fields as null.
        }
        if isinstance(history := arguments.get("history"), pd.DataFrame):
            arguments["history"] = _with_defaults(history, model)
        if self.subjects:
            _check_size(self.subjects, self._defaults | arguments, model, max_rows)
        return arguments


CALLS = {
    "/recommend": Call(
        "recommend",
        "users",
        "Recommend the top items for each user",
        {"users": ["c17"], "k": 10},
        {
            "users": Field("The users to recommend to. The default is all users.", _IDS, _ids),
            "items": Field(
                "The only items that may be recommended, for all users or per user.",
                _FILTER,
                _ids_or_per_user,
            ),
            "exclude": Field(
                "Items that must not be recommended, for all users or per user.",
                _FILTER,
                _ids_or_per_user,
            ),
            "history": Field(
                "Each user's interactions since the fit, from oldest to newest.",
                {"anyOf": _per_user_forms(**_EVENT_KEYS)},
                partial(_per_user, optional=_EVENT_KEYS),
            ),
            "max_per": Field(
                "The maximum number of items in a list that share a value, by catalogue column.",
                _mapping(_COUNT),
            ),
            "diversity": Field(
                "How strongly to prefer variety within a list.",
                {"type": "number", "minimum": 0, "maximum": 1},
            ),
            "index": Field(
                "An exact search, or an approximate one with Faiss.",
                {"enum": list(get_args(IndexKind))},
            ),
        },
    ),
    "/similar": Call(
        "similar_items",
        "items",
        "Find the most similar items for each item",
        {"items": ["sku4"], "k": 10},
        {
            "items": Field(
                "The items to find similar ones for. The default is all items.", _IDS, _ids
            )
        },
    ),
    "/explain": Call(
        "explain",
        None,
        "Explain an item's score by the items in a user's history",
        {"user": "c17", "item": "sku4"},
        {
            "user": Field("The user whose history explains the score.", _ID, _one_id),
            "item": Field("The item whose score to explain.", _ID, _one_id),
        },
    ),
    "/audience": Call(
        "audience",
        "items",
        "Find the users who are most likely to want each item",
        {"items": ["sku4"], "k": 100},
        {
            "items": Field("The items to find users for.", _IDS, _ids),
            "unknown": Field(
                "How to treat an unknown item: return an error, or skip it.",
                {"enum": ["error", "skip"]},
            ),
        },
    ),
}


def _check_size(subjects: str, arguments: Json, model: Recommender, max_rows: int) -> None:
    k, ids, history = arguments["k"], arguments[subjects], arguments.get("history")
    check_count("k", k)
    sessions = set(history["user"]) if isinstance(history, pd.DataFrame) else history or ()
    if ids is None:  # Users who have only a history get lists too.
        count = len(model.user_ids if subjects == "users" else model.item_ids) + len(sessions)
        asked = f"{subjects} is not given, which means all {count:,} {subjects}"
    else:
        count, name = max((len(ids), subjects), (len(sessions), "history"))
        asked = f"{name} has {count:,} ids"
    if (rows := max(count, 1) * max(k, MIN_COUNTED_K)) > max_rows:
        raise TooLargeError(
            f"{asked}, and with k={k:,} that counts as {rows:,} rows; the limit is {max_rows:,} "
            f"(--max-rows), so ask for fewer {subjects} or a smaller k"
        )
    if arguments.get("diversity") and k > MAX_DIVERSE_K:
        raise TooLargeError(f"with diversity, k may be at most {MAX_DIVERSE_K:,}, got {k:,}")
    longest = max((len(str(one)) for one in [*(ids or ()), *sessions]), default=0)
    if longest > MAX_ID_LENGTH:
        raise TooLargeError(f"an id has {longest:,} characters; the limit is {MAX_ID_LENGTH:,}")
    # Each repeat of a user would get a copy of their entries, which may be megabytes.
    if ids and any(isinstance(arguments.get(name), dict | pd.DataFrame) for name in _PER_USER):
        [(user, times)] = Counter[Any](ids).most_common(1)
        if times > 1:
            raise ValueError(
                f"users has {user!r} {times:,} times; with a history or a filter for each user, "
                "name each user once"
            )


def decode(body: bytes) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a JSON value")

    try:
        return json.loads(body, parse_constant=refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(content: Mapping[str, Any]) -> bytes:
    text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # Half of a surrogate pair, which an error may quote, becomes JSON's own escape for it.
    return text.encode(errors="backslashreplace")


def frame_content(frame: pd.DataFrame, wide_ids: Collection[str]) -> Json:
    """Return the rows as ``results``, beside the frame's ``attrs``."""
    attrs, frame.attrs = frame.attrs, {}  # pandas would copy them for each column.
    names, columns = [], []
    for name, column in frame.items():
        values = column.tolist()
        if name in wide_ids:
            values = [str(value) if type(value) is int else value for value in values]
        names.append(str(name))
        columns.append(map(_plain, values))
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return {"results": rows} | {name: _plain(value) for name, value in attrs.items()}


def wide_id_columns(model: Recommender) -> frozenset[str]:
    """Return the columns whose integer ids are all written as text, since some are too large."""
    sides = {"user": model.user_ids, "item": model.item_ids, "similar": model.item_ids}
    return frozenset(
        name
        for name, ids in sides.items()
        if ids.dtype.kind == "i" and max(int(ids.max()), -int(ids.min())) >= _MAX_EXACT_INTEGER
    )


def _plain(value: Any) -> Any:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if abs(value) < _MAX_EXACT_INTEGER else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
