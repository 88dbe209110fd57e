"""The Triton kernel for a CSR matrix times a dense float32 matrix.

Rows are very uneven in length, so the unit of work is a piece of a row. Pieces go longest first,
which gives a program several of like length and leaves the shortest for the end. A second launch
adds up the pieces of the rows that were cut. There are no atomics, so the result is always the
same. Nothing here checks a bound: ``SparseMatrix`` and its callers do.
"""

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
    slots: Tensor  # The row of the partial sums that each goes to, or -1 if it is a whole row.


class _Plan(NamedTuple):
    pieces: _Pieces
    cut_rows: _Pieces  # Their entries are the partial sums.
    num_partials: int


def pull(
    csr: Csr,
    x: Tensor,
    alpha: float,
    add: Tensor | None,
    beta: float,
    wanted: Tensor | None = None,
    nonzero: Tensor | None = None,
) -> Tensor:
    """``alpha * A @ x + beta * add``, for contiguous operands.

    Only the rows in the mask ``wanted`` are written. Those of ``x`` outside the mask ``nonzero``
    count as zeros, and are not read.
    """
    out = x.new_empty(len(csr.pointers) - 1, x.size(1))
    if out.numel() == 0:
        return out
    plan = memoized(csr.pointers, "pieces", lambda: _plan(csr.pointers))
    partials = x.new_empty(plan.num_partials, x.size(1))
    ending = float(alpha), add, float(beta), wanted, out, partials, x.size(1)
    with torch.cuda.device_of(x):
        _launch(plan.pieces, csr.columns, csr.values, x, nonzero, *ending)
        if plan.num_partials:
            _launch(plan.cut_rows, None, None, partials, None, *ending)
    return out


def _launch(pieces: _Pieces, *operands: object) -> None:
    count, width = len(pieces.rows), operands[-1]
    tile = TILE | {"COLUMNS": min(TILE["COLUMNS"], triton.next_power_of_2(width))}
    grid = triton.cdiv(count, tile["PIECES"]), triton.cdiv(width, tile["COLUMNS"])
    sum_pieces[grid](*pieces, count, *operands, **tile, num_warps=WARPS)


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
