"""The Triton kernel for a CSR matrix times a dense float32 matrix.

Rows are very uneven in length, so the unit of work is a piece of a row. Pieces are sorted longest
first, so that each program gets pieces of similar length and the shortest run last. A second launch
adds up the pieces of the rows that were cut. There are no atomics, so the result is deterministic.
The kernel does no bounds checks: ``SparseMatrix`` and its callers check indices.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_rec.ops.matrix import Csr
from pyg_rec.ops.memo import memoized

PIECE_LENGTH = 128
# A program's tile: how many pieces, how many entries of each at a time, and how many columns.
TILE = {"PIECES": 8, "ENTRIES": 8, "COLUMNS": 64}
WARPS = 4


class _Pieces(NamedTuple):
    rows: Tensor
    starts: Tensor
    lengths: Tensor
    slots: Tensor  # Each piece's row in the partial sums, or -1 if the piece is a whole row.


class _Plan(NamedTuple):
    pieces: _Pieces
    cut_rows: _Pieces  # Their entries are the partial sums.
    num_partials: int


class Product:
    """Products of one matrix with contiguous operands of the width and device of ``like``."""

    def __init__(self, csr: Csr, like: Tensor) -> None:
        self._csr = Csr(*(part.contiguous() for part in csr))
        self._plan = memoized(csr.pointers, "pieces", lambda: _plan(csr.pointers))
        self._partials = like.new_empty(self._plan.num_partials, like.size(1))

    def __call__(
        self,
        x: Tensor,
        *,
        alpha: float = 1.0,
        add: Tensor | None = None,
        beta: float = 1.0,
        wanted: Tensor | None = None,
        nonzero: Tensor | None = None,
    ) -> Tensor:
        """``alpha * A @ x + beta * add``.

        Only the rows in the mask ``wanted`` are written. Those of ``x`` outside the mask
        ``nonzero`` count as zeros, and are not read.
        """
        (pointers, columns, values), plan, partials = self._csr, self._plan, self._partials
        out = x.new_empty(pointers.size(0) - 1, x.size(1))
        if out.numel() == 0:
            return out
        ending = float(alpha), add, float(beta), wanted, out, partials, x.size(1)
        with torch.cuda.device_of(x):
            _launch(plan.pieces, columns, values, x, nonzero, *ending)
            if plan.num_partials:
                _launch(plan.cut_rows, None, None, partials, None, *ending)
        return out


def check_kernel(device: torch.device) -> None:
    """Run the kernel once on ``device``, and raise if it fails to compile or gives a wrong sum."""
    count = PIECE_LENGTH + 1  # So that both launches run.
    x = torch.ones(count, TILE["COLUMNS"], dtype=torch.float32, device=device)
    columns = torch.arange(count, dtype=torch.int32, device=device)
    row = Csr(columns[:2] * count, columns, x[:, 0])
    if not (Product(row, x)(x, add=x[:1]) == count + 1).all():
        raise ArithmeticError("a test product gave a wrong result")


def _launch(pieces: _Pieces, *operands: object) -> None:
    count = pieces.rows.size(0)
    grid, tile = _launch_shape(count, operands[-1])
    sum_pieces[grid](*pieces, count, *operands, **tile, num_warps=WARPS)


@lru_cache(maxsize=256)  # Triton's helpers take several microseconds each.
def _launch_shape(count: int, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    tile = TILE | {"COLUMNS": min(TILE["COLUMNS"], triton.next_power_of_2(width))}
    return (triton.cdiv(count, tile["PIECES"]), triton.cdiv(width, tile["COLUMNS"])), tile


def _plan(pointers: Tensor) -> _Plan:
    counts = ((pointers.diff().long() + PIECE_LENGTH - 1) // PIECE_LENGTH).clamp(min=1)
    rows = torch.repeat_interleave(counts)
    within = torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]
    starts = pointers[rows] + within * PIECE_LENGTH
    lengths = (pointers[rows + 1] - starts).clamp(max=PIECE_LENGTH)
    is_partial = counts[rows] > 1
    slots = torch.where(is_partial, is_partial.cumsum(0) - 1, -1)

    def longest_first(*arrays: Tensor) -> _Pieces:
        order = _Pieces(*arrays).lengths.argsort(descending=True, stable=True)
        return _Pieces(*(array[order].to(pointers.dtype) for array in arrays))

    cut = (counts > 1).nonzero().flatten()
    counts = counts[cut]
    return _Plan(
        longest_first(rows, starts, lengths, slots),
        longest_first(cut, counts.cumsum(0) - counts, counts, torch.full_like(cut, -1)),
        int(counts.sum()),
    )


@triton.jit(do_not_specialize=["num_pieces"])
def sum_pieces(  # type: ignore[no-untyped-def]
    rows,
    starts,
    lengths,
    slots,
    num_pieces,
    columns,
    values,
    x,
    nonzero,
    alpha,
    add,
    beta,
    wanted,
    out,
    partials,
    width,
    PIECES: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """With no ``columns`` and ``values``, a piece is a plain sum of consecutive rows of ``x``."""
    piece = tl.program_id(0) * PIECES + tl.arange(0, PIECES)
    lane = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    active = piece < num_pieces
    row = tl.load(rows + piece, active, 0)
    if wanted is not None:
        active &= tl.load(wanted + row) != 0
    start, length = tl.load(starts + piece, active, 0), tl.load(lengths + piece, active, 0)

    total = tl.zeros((PIECES, COLUMNS), tl.float32)
    for done in range(0, tl.max(length), ENTRIES):
        for ahead in tl.static_range(ENTRIES):  # Unrolled, so that several gathers are in flight.
            source, present = start + done + ahead, done + ahead < length
            if columns is not None:
                weight = tl.load(values + source, present, 0.0)[:, None]
                source = tl.load(columns + source, present, 0)
            if nonzero is not None:
                present &= tl.load(nonzero + source, present, 0) != 0
            cells = x + source.to(tl.int64)[:, None] * width + lane
            term = tl.load(cells, present[:, None] & (lane < width), 0.0)
            total += term if columns is None else weight * term

    slot = tl.load(slots + piece, active, -1).to(tl.int64)[:, None]
    inside = active[:, None] & (lane < width)
    tl.store(partials + slot * width + lane, total, inside & (slot >= 0))
    place, whole = row.to(tl.int64)[:, None] * width + lane, inside & (slot < 0)
    total *= alpha
    if add is not None:
        total += beta * tl.load(add + place, whole, 0.0)
    tl.store(out + place, total, whole)
