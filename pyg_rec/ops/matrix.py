"""A constant sparse matrix that caches its transpose, which the backward pass multiplies by."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_rec.ops.adj_t import plain_tensor
from pyg_rec.ops.cpu_product import transpose_rows
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.search import search_rows
from pyg_rec.ops.sorting import pair_keys, sort_keys

with warnings.catch_warnings():
    # torch says once in a process that CSR is in beta; our users did not choose CSR.
    warnings.simplefilter("ignore")
    torch.zeros(1, 1).to_sparse_csr()


class Csr(NamedTuple):
    pointers: Tensor
    columns: Tensor
    values: Tensor

    def numpy(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.pointers.numpy(), self.columns.numpy(), self.values.numpy()

    def to(self, device: torch.device | str) -> "Csr":
        return Csr(*(tensor.to(device) for tensor in self))


class SparseMatrix:
    """CSR with sorted, distinct columns in each row. Its indices are taken to be in range."""

    def __init__(self, csr: Csr, shape: tuple[int, int], transposed: Csr | None = None) -> None:
        self.csr, self.shape, self._transposed = csr, shape, transposed

    @classmethod
    def from_entries(
        cls, indices: Tensor | tuple[Tensor, Tensor], values: Tensor | None, shape: tuple[int, int]
    ) -> Self:
        """Build from (row, column) pairs in any order. Repeats are summed; ``None`` means ones."""
        indices = plain_tensor(indices)  # An EdgeIndex's rows fail in arithmetic when empty.
        keys, values = _in_order(pair_keys(indices[0], indices[1], shape[1]), values)
        if (keys[1:] == keys[:-1]).any():
            keys, slots = keys.unique_consecutive(return_inverse=True)
            values = values.new_zeros(len(keys)).index_add_(0, slots, values)
        dtype = torch.int32 if max(*shape, len(keys)) < 2**31 else torch.int64
        row_keys = torch.arange(shape[0] + 1, device=keys.device) * shape[1]
        pointers = torch.searchsorted(keys, row_keys).to(dtype)
        columns = on_huge_pages(torch.empty_like(keys, dtype=dtype))
        return cls(Csr(pointers, columns.copy_(keys.remainder_(max(shape[1], 1))), values), shape)

    @property
    def num_entries(self) -> int:
        return len(self.csr.columns)

    @property
    def device(self) -> torch.device:
        return self.csr.values.device

    def to(self, device: torch.device | str) -> "SparseMatrix":
        """Return a copy on ``device``, with any cached transpose, or ``self`` if it is there."""
        csr = self.csr.to(device)
        if csr.values is self.csr.values:
            return self
        if self._transposed is self.csr:  # A symmetric matrix is stored once.
            return SparseMatrix(csr, self.shape, csr)
        transposed = None if self._transposed is None else self._transposed.to(device)
        return SparseMatrix(csr, self.shape, transposed)

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return SparseMatrix(self.csr._replace(values=values), self.shape)

    def row_lengths(self) -> Tensor:
        return self.csr.pointers.diff().long()

    def indices(self) -> Tensor:
        """The (row, column) of each entry."""
        rows = torch.repeat_interleave(self.row_lengths(), output_size=self.num_entries)
        return torch.stack([rows, self.csr.columns.long()])

    def contains(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Whether there is an entry at each (row, column); the two broadcast."""
        rows, columns = torch.broadcast_tensors(rows.long(), columns.long())
        if self.num_entries == 0:
            return torch.zeros_like(rows, dtype=torch.bool)
        if not self.csr.values.is_cpu:
            return _among_keys(self, rows, columns)
        pointers, own_columns, _ = self.csr
        starts = pointers[:-1][rows]  # Raises if a row is out of range. The kernel does not check.
        after = search_rows(own_columns, pointers, rows, columns)
        return (after > starts) & (own_columns[after - 1] == columns)

    def has_entries_of(self, other: "SparseMatrix") -> bool:
        """Whether the two have entries in the same places, whatever their values."""
        pairs = zip(self.csr[:2], other.csr[:2], strict=True)
        return all(own.long().equal(theirs.long()) for own, theirs in pairs)

    def take_rows(self, rows: Tensor) -> "SparseMatrix":
        pointers, columns, values = self.csr
        starts = pointers[rows].long()
        lengths = pointers[rows + 1] - starts
        new_pointers = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        entries = torch.repeat_interleave(starts - new_pointers[:-1], lengths)
        entries += torch.arange(len(entries), device=entries.device)
        csr = Csr(new_pointers.to(pointers.dtype), columns[entries], values[entries])
        return SparseMatrix(csr, (len(rows), self.shape[1]))

    def t(self) -> "SparseMatrix":
        shape = self.shape[1], self.shape[0]
        if self._transposed is None and self.csr.values.is_cpu:
            self._transposed = self.rows_transposed(torch.arange(self.shape[0])).csr
        elif self._transposed is None:
            self._transposed = self.from_entries(self.indices().flip(0), self.csr.values, shape).csr
        return SparseMatrix(self._transposed, shape, self.csr)

    def rows_transposed(self, rows: Tensor) -> "SparseMatrix":
        """``self[rows].T``, on the CPU, for distinct ``rows``."""
        arrays = transpose_rows(self.csr.numpy(), rows.contiguous().numpy(), self.shape[1])
        return SparseMatrix(Csr(*map(torch.from_numpy, arrays)), (self.shape[1], len(rows)))

    def to_scipy(self) -> csr_array:
        pointers, columns, values = self.csr.numpy()
        return csr_array((values, columns, pointers), self.shape)

    def to_torch(self, *, own_memory: bool = False) -> Tensor:
        """Return a torch CSR tensor. Converting it back is free until it is written to.

        By default the tensor shares this matrix's memory, so pass ``own_memory`` if users get it.
        """
        with torch.inference_mode(False):
            pointers, columns, values = map(Tensor.clone, self.csr) if own_memory else self.csr
            tensor = torch.sparse_csr_tensor(
                pointers, columns, values, self.shape, check_invariants=False
            )
        memoized(tensor, "matrix", lambda: self)
        return tensor


def _among_keys(matrix: SparseMatrix, rows: Tensor, columns: Tensor) -> Tensor:
    """Implement ``contains`` on any device, by one binary search over all entries."""
    width = matrix.shape[1]
    entries, asked = matrix.indices(), rows * width + columns
    keys = pair_keys(entries[0], entries[1], width)
    slots = torch.searchsorted(keys, asked.contiguous()).clamp_(max=len(keys) - 1)
    return (keys[slots] == asked) & (columns >= 0) & (columns < width)


def _in_order(keys: Tensor, values: Tensor | None) -> tuple[Tensor, Tensor]:
    """A stable sort by ``keys``, which it may overwrite."""
    if not keys.is_cpu:
        keys, order = keys.sort(stable=True)
    elif values is None:
        keys.numpy().sort()
    else:
        keys, order = map(torch.from_numpy, sort_keys(keys.numpy()))
    if values is None:
        return keys, on_huge_pages(torch.empty_like(keys, dtype=torch.float32)).fill_(1)
    ordered = on_huge_pages(values.new_empty(len(keys)))
    return keys, torch.index_select(values.detach(), 0, order, out=ordered)
