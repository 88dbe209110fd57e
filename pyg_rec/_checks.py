"""Argument checks, so that every error names the argument and its value in one way."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real

import torch
from torch import Tensor

MAX_WEIGHT = 1e30


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")


def check_counts(name: str, values: Collection[object], minimum: int = 1) -> None:
    if not values:
        raise ValueError(f"{name} is empty; give at least one value")
    for value in values:
        check_count(name, value, minimum)


def check_number(name: str, value: object, *, zero: bool = False, below: float = math.inf) -> None:
    """Require a positive number under ``below``; ``zero`` also allows 0."""
    if isinstance(value, Real) and (0 < float(value) < below or (zero and value == 0)):
        return
    bounds = "at least 0" if zero else "above 0"
    if below < math.inf:
        bounds += f" and below {below:g}"
    raise ValueError(f"{name} must be a finite number {bounds}, got {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    close = get_close_matches(str(value).lower(), choices, n=1)
    hint = f"did you mean {close[0]!r}? The choices are" if close else "the choices are"
    raise ValueError(f"unknown {name} {value!r}; {hint} {', '.join(choices)}")


def check_indices(name: str, indices: Tensor, size: int) -> None:
    if indices.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must hold int32 or int64 indices, got {indices.dtype}")
    if indices.numel() == 0:
        return
    low, high = (int(bound) for bound in torch.aminmax(indices))
    if low < 0 or high >= size:
        raise ValueError(
            f"{name} holds the index {low if low < 0 else high}, which is out of range "
            f"for {size} nodes"
        )


def check_edge_shape(name: str, edge_index: object) -> None:
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(edge_index).__name__}")
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(f"{name} must have shape [2, edges], got {list(edge_index.shape)}")


def check_edges(name: str, edge_index: Tensor, size: tuple[int, int]) -> None:
    check_edge_shape(name, edge_index)
    check_indices(f"{name}[0]", edge_index[0], size[0])
    check_indices(f"{name}[1]", edge_index[1], size[1])


def check_weights(name: str, weights: Tensor, num_edges: int) -> None:
    """Require weights that a degree can be computed from."""
    if weights.shape != (num_edges,):
        raise ValueError(f"{name} must have shape [{num_edges}], got {list(weights.shape)}")
    bad = ~(weights.isfinite() & (weights >= 0))
    if bad.any():
        at = int(bad.nonzero()[0])
        raise ValueError(f"{name} must be finite and not negative, got {weights[at]:g} at {at}")
    if num_edges and (largest := weights.max().item()) >= MAX_WEIGHT:
        raise ValueError(
            f"{name} holds {largest:g}, and sums of weights from {MAX_WEIGHT:g} up can overflow; "
            "scale them down, or use their logarithm"
        )
