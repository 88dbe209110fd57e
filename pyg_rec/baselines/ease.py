"""Embarrassingly Shallow Autoencoders for Sparse Data (Steck 2019)."""

from typing import ClassVar

import torch
from torch import Tensor

from pyg_rec._checks import check_number
from pyg_rec._registry import register
from pyg_rec._wording import worded
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import GIB, in_gib, require_memory
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import dense_product
from pyg_rec.scoring.base import Context
from pyg_rec.scoring.ranking import TILE_SCORES
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats

_MAX_DOUBLE_SIDE = 4096  # Up to here, float64 costs too little to matter.
_SQUARES_AT_PEAK = 3
_MAX_LEVERAGE = 1 - 1e-6  # Scores are divided by 1 - leverage, of which float32 keeps no less.


@register
class ItemSideEASE(LinearScorer):
    """With P = (X'X + l2 I)^-1, ``weights`` is B = I - P diag(P)^-1, and a row x scores x B."""

    kind: ClassVar[str] = "item-ease"

    def __init__(self, seen: SparseMatrix, weights: Tensor) -> None:
        super().__init__(seen)
        self.weights, self.num_parameters = weights, weights.numel()

    def state(self) -> Tree:
        return {"weights": self.weights}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "ItemSideEASE":
        shape = (context.seen.shape[1],) * 2
        weights = checked_floats("its weights", state["weights"], shape, torch.float32)
        return cls(context.seen, weights)

    def to(self, device: torch.device) -> "ItemSideEASE":
        return ItemSideEASE(self.seen.to(device), self.weights.to(device))

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return product(rows.to(self.device), self.weights)


@register
class UserSideEASE(LinearScorer):
    """The same scores from ``inverse``, K = (XX' + l2 I)^-1, for graphs with fewer users.

    With ``leverage`` m = diag(X'KX), a row x scores (x X'K X - x * m) / (1 - m).
    """

    kind: ClassVar[str] = "user-ease"

    def __init__(self, seen: SparseMatrix, inverse: Tensor, leverage: Tensor, l2: float) -> None:
        super().__init__(seen)
        self.inverse, self.leverage, self.l2 = inverse, leverage, l2
        self.num_parameters = inverse.numel() + leverage.numel()

    def state(self) -> Tree:
        return {"inverse": self.inverse, "leverage": self.leverage, "l2": float(self.l2)}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "UserSideEASE":
        users, items = context.seen.shape
        check_number("l2", state["l2"])
        inverse = checked_floats("its inverse", state["inverse"], (users, users), torch.float32)
        leverage = checked_floats("its leverage", state["leverage"], (items,), torch.float32)
        return cls(context.seen, inverse, leverage, state["l2"])

    def to(self, device: torch.device) -> "UserSideEASE":
        parts = self.seen.to(device), self.inverse.to(device), self.leverage.to(device)
        return UserSideEASE(*parts, self.l2)

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        rows = rows.to(self.device)
        return self._from_users(dense_product(rows, self.seen.t()) @ self.inverse, rows)

    def _user_scores(self, users: Tensor) -> Tensor:
        users = users.to(self.device)
        mixtures = self.inverse[users] * -self.l2  # XX'K = I - l2 K, with no product at all.
        mixtures[torch.arange(len(users), device=self.device), users] += 1
        return self._from_users(mixtures, self.seen.take_rows(users))

    def _from_users(self, mixtures: Tensor, rows: SparseMatrix) -> Tensor:
        scores = product(self.seen.t(), mixtures.T).T.contiguous()
        positions, items = rows.indices()
        scores[positions, items] -= rows.csr.values * self.leverage[items]
        return scores.div_(1 - self.leverage)


def fit_ease(
    seen: SparseMatrix, l2: float, max_memory: float | None
) -> ItemSideEASE | UserSideEASE:
    """Solve on the smaller side, if that fits in what is free, and in ``max_memory`` GiB."""
    check_number("l2", l2)
    side = min(seen.shape)
    dtype = _precision(side)
    check_ease_memory(seen.shape, max_memory, seen.device)
    if seen.shape[1] == side:
        inverse = _regularised_inverse(seen.t(), l2, dtype)
        weights = inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)
        return ItemSideEASE(seen, weights.float().contiguous())

    inverse = _regularised_inverse(seen, l2, dtype).float().contiguous()
    by_item, leverage = seen.t(), inverse.new_zeros(seen.shape[1])
    for items in _blocks(by_item, side):
        columns = by_item.take_rows(items)
        positions, users = columns.indices()
        terms = product(columns, inverse)[positions, users] * columns.csr.values
        leverage.index_add_(0, items[positions], terms)
    if leverage.max() > _MAX_LEVERAGE:
        raise _unsolvable(l2)
    return UserSideEASE(seen, inverse, leverage, l2)


def ease_bytes(shape: tuple[int, int]) -> int:
    return _SQUARES_AT_PEAK * min(shape) ** 2 * _precision(min(shape)).itemsize


def _precision(side: int) -> torch.dtype:
    return torch.float64 if side <= _MAX_DOUBLE_SIDE else torch.float32


def _regularised_inverse(matrix: SparseMatrix, l2: float, dtype: torch.dtype) -> Tensor:
    """(M M' + l2 I)^-1."""
    side = matrix.shape[0]
    rows, columns = (part.with_values(part.csr.values.to(dtype)) for part in (matrix, matrix.t()))
    gram = rows.csr.values.new_empty(side, side)
    # A GPU makes each block of rows dense before it multiplies.
    for block in _blocks(rows, side if gram.is_cpu else max(matrix.shape)):
        gram[block] = dense_product(rows.take_rows(block), columns)
    gram.diagonal().add_(l2)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise _unsolvable(l2)
    del gram
    return torch.cholesky_inverse(factor)


def _blocks(matrix: SparseMatrix, width: int) -> tuple[Tensor, ...]:
    """Its rows, as many at a time as fill a tile of this ``width``."""
    return torch.arange(matrix.shape[0], device=matrix.device).split(max(TILE_SCORES // width, 1))


def _unsolvable(l2: float) -> ValueError:
    return ValueError(
        f"l2={l2:g} is too small for these weights: EASE's matrix is singular at this precision; "
        "raise l2, or use the logarithm of the interactions' weights"
    )


def check_ease_memory(
    shape: tuple[int, int], max_memory: float | None, device: torch.device
) -> None:
    needed, job = ease_bytes(shape), f"EASE on {shape[0]:,} users and {shape[1]:,} items"
    advice = f"filter with {worded('KCore', '--min-interactions')}, or use itemknn or lightgcn"
    if max_memory is not None:
        check_number("max_memory", max_memory)
        if needed > max_memory * GIB:
            raise MemoryError(
                f"{job} needs {in_gib(needed)}, but max_memory is {max_memory:g} GiB; {advice}"
            )
    require_memory(needed, job, advice, device)
