"""The minimal interface for ranking and evaluation: a size and scores."""

import warnings
from typing import Any, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor

from pyg_rec._devices import CPU


@runtime_checkable
class Scorer(Protocol):
    """Scores a block of users against all items or some. It works on indices, never ids.

    A scorer that can run on a GPU also has a ``device``, and a ``to(device)`` that returns a copy.
    It takes indices on the CPU or on that device, and returns scores on that device.

    A scorer that gives 0 where it knows nothing sets ``zero_is_no_evidence``, and those places in
    its lists are filled with popular items.
    """

    @property
    def size(self) -> tuple[int, int]:
        """(users, items)."""

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        """[B, all items] for ``users`` [B], or [B, M] for each user's own ``items`` [B, M]."""


S = TypeVar("S", bound=Scorer)


def device_of(scorer: Scorer) -> torch.device:
    return torch.device(getattr(scorer, "device", CPU))


def scorer_on(scorer: S, device: torch.device) -> S:
    """``scorer`` on ``device``, if it can run there."""
    movable: Any = scorer
    if hasattr(scorer, "device") and hasattr(scorer, "to") and device_of(scorer) != device:
        return movable.to(device)
    return scorer


def scorer_on_or_warn(scorer: S, device: torch.device) -> S:
    """Move ``scorer`` to a ``device`` that the user asked for, or warn that it cannot run there."""
    moved = scorer_on(scorer, device)
    if (actual := device_of(moved)).type != device.type:
        warnings.warn(
            f"this model cannot score on the device {str(device)!r}, so it stays on {actual}",
            stacklevel=3,
        )
    return moved
