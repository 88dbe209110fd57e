"""A caller's ids and options, checked and turned into indices."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec._checks import check_choice, check_count
from pyg_rec.data.graph import ITEM, Task
from pyg_rec.data.ids import TEXT, IdMap, as_ids
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.serving.frames import id_array
from pyg_rec.serving.per_user import is_per_user, user_items

if TYPE_CHECKING:
    from pyg_rec.serving.state import ModelState

UnknownPolicy = Literal["popular", "skip", "error"]
IndexKind = Literal["exact", "faiss"]
ExcludeSeen: TypeAlias = bool | Literal["auto"]
# Item ids that apply to all users, or separate ids for each user.
ItemFilter: TypeAlias = Iterable[Any] | Mapping[Any, Iterable[Any]] | pd.DataFrame
ColumnNames: TypeAlias = str | Iterable[str]
_TABLE_FILE = re.compile(
    r"(?i)\.([ct]sv|txt|dat|parquet|pq|feather|arrow|xls.?|ods|jsonl?|gz|zip)$"
)
_FILTERS = {
    True: ("items", "the lists are empty", "allowed"),
    False: ("exclude", "nothing is blocked", "excluded"),
}


@dataclass(frozen=True)
class Options:
    """The arguments shared by the methods that return lists."""

    k: int
    only: ItemFilter | None = None
    never: ItemFilter | None = None
    exclude_seen: ExcludeSeen = "auto"
    unknown: UnknownPolicy = "popular"
    diversity: float = 0.0
    index: IndexKind = "exact"
    max_per: Mapping[str, int] | None = None
    columns: ColumnNames | None = None

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_choice("unknown", self.unknown, ("popular", "skip", "error"))
        check_choice("index", self.index, ("exact", "faiss"))
        if (
            not isinstance(self.exclude_seen, Integral | np.bool_ | None)
            and self.exclude_seen != "auto"
        ):
            raise TypeError(
                f"exclude_seen must be True or False, got {self.exclude_seen!r}; to block "
                "particular ids, pass them as exclude"
            )
        if self.exclude_seen is None:
            warnings.warn(
                "exclude_seen=None counts as False, so the user's own items may be listed; pass "
                'False for that, or "auto" for the default',
                stacklevel=5,
            )
        if not (isinstance(self.diversity, Real) and 0 <= self.diversity <= 1):
            raise ValueError(f"diversity must be a number from 0 to 1, got {self.diversity!r}")

    def hides_seen(self, task: Task) -> bool:
        return not task.repeats if self.exclude_seen == "auto" else bool(self.exclude_seen)


class Filters(NamedTuple):
    """The fields of ``Rules`` of the same names, and how many of the given items are unknown."""

    allowed: Tensor | None = None
    blocked: SparseMatrix | None = None
    candidates: SparseMatrix | None = None
    num_unknown: int = 0


def filters_of(
    options: Options, state: "ModelState", users: Any = None, side: str = ITEM
) -> Filters:
    """Convert the allow-list and the block-list, which hold ids of ``side``, to indices.

    ``users`` are the ids that get lists. Without them, a filter cannot be per user.
    """
    allowed, matrices, unknown, items = None, {}, 0, state.items if side == ITEM else state.users
    for ids, allows in ((options.only, True), (options.never, False)):
        if ids is None:
            continue
        name, result, kind = _FILTERS[allows]
        if users is not None and is_per_user(ids):
            pairs = user_items(ids, name, saved_names(state))
            indices = items.indices(pairs.items).numpy()
            matrices[allows] = pairs.matrix(users, indices, len(items))
            if matrices[allows].num_entries == 0 and _are_all_unknown(pairs.users, state, users):
                warnings.warn(
                    f"{result}, since the model knows none of the {len(pairs.users):,} users in "
                    f"{name}; its ids look like {state.users.ids[:1].tolist()[0]!r}, so check how "
                    "yours are spelled",
                    stacklevel=6,
                )
        else:
            indices = items.indices(ids).numpy()
            allowed = np.full(len(items), not allows) if allowed is None else allowed
            allowed[indices[indices >= 0]] = allows
        unknown += int((indices < 0).sum())
        if len(indices) and indices.max() < 0:
            cause = _file_as_id(ids) or (
                f"the model knows none of the {len(indices):,} {kind} {side}s; its ids look like "
                f"{items.ids[:1].tolist()[0]!r}, so check how yours are spelled"
            )
            warnings.warn(f"{result}, since {cause}", stacklevel=5 if users is None else 6)
    mask = None if allowed is None else torch.from_numpy(allowed)
    return Filters(mask, matrices.get(False), matrices.get(True), unknown)


def _file_as_id(unknown: Any) -> str | None:
    """Return what went wrong, if an unknown id seems to be the name of a file of ids."""
    if isinstance(unknown, PathLike) or (isinstance(unknown, str) and _TABLE_FILE.search(unknown)):
        return (
            f"{str(unknown)!r} is taken as one id, and is not read as a file; pass the file's ids "
            "instead, such as a column of pandas.read_csv(path, dtype=str)"
        )
    return None


def saved_names(state: "ModelState") -> dict[str, str]:
    """Return the name that each role's column had in the model's own table."""
    return {} if state.read_options is None else state.read_options["names"]


def _are_all_unknown(users: pd.Index, state: "ModelState", asked: Any) -> bool:
    known = state.users, IdMap(pd.unique(asked))
    return len(users) > 0 and all(ids.indices(users).max() < 0 for ids in known)


def look_up(known: IdMap, asked: Any) -> tuple[Any, np.ndarray]:
    """Return the ids to show, spelled as the model's if it knows them all, and their indices."""
    own = id_array(known.ids)
    if asked is None:
        return own, np.arange(len(known))
    asked = list(asked) if isinstance(asked, Iterator) else asked
    indices = known.indices(asked).numpy()
    if indices.min(initial=0) >= 0:
        return own.take(indices), indices
    if cause := _file_as_id(asked):
        warnings.warn(cause, stacklevel=5)
    asked = as_ids(asked)
    return id_array(asked if known.ids.dtype == np.int64 else asked.astype(TEXT)), indices


def indices_of(known: IdMap, ids: Any, kind: str, *, required: bool) -> Tensor:
    if ids is None:
        raise ValueError(f"the {kind} is None; give an id")
    labels, indices = look_up(known, ids)
    if required and (indices < 0).any():
        raise KeyError(
            f"the model does not know the {kind} {first(labels, indices < 0)!r}; check the id, or "
            "add it to the model with update"
        )
    return torch.from_numpy(indices)


def one_index(known: IdMap, one_id: Any, kind: str) -> int:
    indices = indices_of(known, one_id, kind, required=True)
    if len(indices) != 1:
        raise ValueError(f"{kind} must be one id, got {len(indices)}; ask for each in turn")
    return int(indices)


def first(ids: Any, mask: np.ndarray) -> Any:
    return ids[mask][:1].tolist()[0]
