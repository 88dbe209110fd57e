import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.matrix import SparseMatrix
from tests.helpers import dense, rng


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 40), st.integers(0, 99))
def test_every_view_agrees_with_the_dense_matrix(height, width, count, seed):
    generator, shape = rng(seed), (height, width)
    entries = torch.stack([torch.randint(size, (count,), generator=generator) for size in shape])
    values = torch.randint(1, 5, (count,), generator=generator).float()
    rows = torch.randperm(height, generator=generator)[: seed % (height + 1)]
    matrix, expected = (
        SparseMatrix.from_entries(entries, values, shape),
        dense(entries, shape, values),
    )

    assert matrix.to_torch().to_dense().equal(expected)
    assert matrix.to_scipy().toarray().tolist() == expected.tolist()
    assert matrix.indices().equal(expected.nonzero().T)
    assert matrix.t().to_torch().to_dense().equal(expected.T)
    assert matrix.t().t().to_torch().to_dense().equal(expected)
    assert matrix.take_rows(rows.repeat(2)).to_torch().to_dense().equal(expected[rows.repeat(2)])
    assert matrix.rows_transposed(rows).to_torch().to_dense().equal(expected[rows].T)
    assert matrix.contains(torch.arange(height)[:, None], torch.arange(width)).equal(expected > 0)


def test_padding_is_not_the_last_column_of_the_row_above():
    matrix = SparseMatrix.from_entries(torch.tensor([[0], [2]]), None, (2, 3))
    assert not matrix.contains(torch.tensor([1]), torch.tensor([-1]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_pair_keys_do_not_overflow(dtype):
    entries = torch.tensor([[0, 70_000, 99_999], [5, 99_999, 3]], dtype=dtype)
    matrix = SparseMatrix.from_entries(entries.flip(1), None, (100_000, 100_000))
    assert matrix.indices().equal(entries.long())
    assert matrix.contains(*entries).all()
    assert not matrix.contains(*entries.flip(0)).any()


def test_moving_carries_the_transpose_and_staying_is_free():
    matrix = SparseMatrix.from_entries(torch.tensor([[0, 1], [2, 0]]), None, (2, 3))
    matrix.t()
    assert matrix.to("cpu") is matrix
    moved = matrix.to("meta")  # Nothing can be sorted there, so t() must have come along.
    assert moved.device.type == moved.t().device.type == "meta"
    assert moved.t().shape == (3, 2)
