"""The ``Scorer`` protocol, and its commonest case."""

import copy
import warnings
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec.ops.topk import Catalogue


@runtime_checkable
class Scorer(Protocol):
    """Scores a block of users against all items or some. It works on indices, never ids.

    One that can run on a GPU also has a ``device``, and a ``to(device)`` that returns a copy. It
    takes indices on the CPU or on that device, and gives scores on that device.

    One that scores 0 where it knows nothing says so with ``zero_is_no_evidence``, and is served
    with popular items in those places.
    """

    @property
    def size(self) -> tuple[int, int]:
        """(users, items)."""

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        """[B, all items] for ``users`` [B], or [B, M] for each user's own ``items`` [B, M]."""


def device_of(scorer: Scorer) -> torch.device:
    return torch.device(getattr(scorer, "device", CPU))


def scorer_on(scorer: Scorer, device: torch.device) -> Scorer:
    """``scorer`` on ``device``, if it can run there."""
    movable: Any = scorer
    if hasattr(scorer, "device") and hasattr(scorer, "to") and device_of(scorer) != device:
        return movable.to(device)
    return scorer


def scorer_on_or_warn(scorer: Scorer, device: torch.device) -> Scorer:
    """For a ``device`` that the user asked for."""
    moved = scorer_on(scorer, device)
    if (actual := device_of(moved)).type != device.type:
        warnings.warn(
            f"this model cannot score on the device {str(device)!r}, so it stays on {actual}",
            stacklevel=3,
        )
    return moved


class DotScorer:
    """The dot product of fixed user and item vectors."""

    def __init__(self, z_user: Tensor, z_item: Tensor) -> None:
        if z_user.size(1) != z_item.size(1):
            raise ValueError(
                f"a dot product needs one width, got {z_user.size(1)} for users "
                f"and {z_item.size(1)} for items"
            )
        self.z_user, self.z_item = z_user, z_item

    @property
    def size(self) -> tuple[int, int]:
        return len(self.z_user), len(self.z_item)

    @property
    def device(self) -> torch.device:
        return self.z_item.device

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        vars(moved).pop("catalogue", None)
        moved.z_user, moved.z_item = self.z_user.to(device), self.z_item.to(device)
        return moved

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.z_item)

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self.z_user[users] @ self.z_item.T
        return torch.linalg.vecdot(self.z_user[users].unsqueeze(1), self.z_item[items])
