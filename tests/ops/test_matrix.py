import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.matrix import SparseMatrix, _among_keys
from tests.helpers import dense, rng


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 40), st.integers(0, 99))
def test_conversions_transposes_and_row_selections_match_the_dense_matrix(
    height, width, count, seed
):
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


def test_contains_is_false_for_the_padding_index():
    matrix = SparseMatrix.from_entries(torch.tensor([[0], [2]]), None, (2, 3))
    assert not matrix.contains(torch.tensor([1]), torch.tensor([-1]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_pair_keys_do_not_overflow(dtype):
    entries = torch.tensor([[0, 70_000, 99_999], [5, 99_999, 3]], dtype=dtype)
    matrix = SparseMatrix.from_entries(entries.flip(1), None, (100_000, 100_000))
    assert matrix.indices().equal(entries.long())
    assert matrix.contains(*entries).all()
    assert not matrix.contains(*entries.flip(0)).any()


def test_to_moves_the_cached_transpose_and_returns_self_on_the_same_device():
    matrix = SparseMatrix.from_entries(torch.tensor([[0, 1], [2, 0]]), None, (2, 3))
    matrix.t()
    assert matrix.to("cpu") is matrix
    moved = matrix.to("meta")  # Nothing can be sorted there, so t() must have come along.
    assert moved.device.type == moved.t().device.type == "meta"
    assert moved.t().shape == (3, 2)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 40), st.integers(0, 99))
def test_contains_matches_the_dense_matrix_on_the_cpu_and_gpu_paths(height, width, count, seed):
    generator, shape = rng(seed), (height, width)
    entries = torch.stack([torch.randint(size, (count,), generator=generator) for size in shape])
    matrix = SparseMatrix.from_entries(entries, None, shape)
    rows, columns = torch.arange(height)[:, None], torch.arange(-1, width + 1)
    expected = F.pad(dense(entries, shape), (1, 1)) > 0
    assert _among_keys(matrix, rows, columns).equal(expected)
    assert matrix.contains(rows, columns).equal(expected)


def test_contains_refuses_a_row_out_of_range():
    matrix = SparseMatrix.from_entries(torch.tensor([[0], [2]]), None, (2, 3))
    with pytest.raises(IndexError):
        matrix.contains(torch.tensor([2]), torch.tensor([0]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("weighted", [False, True])
def test_a_matrix_on_a_gpu_matches_the_dense_matrix(weighted):
    entries, shape = torch.randint(9, (2, 40), generator=rng()), (10, 12)
    values = torch.randint(1, 5, (40,), generator=rng()).float() if weighted else None
    expected, rows = dense(entries, shape, values).cuda(), torch.tensor([9, 3, 3, 0]).cuda()
    matrix = SparseMatrix.from_entries(entries.cuda(), values.cuda() if weighted else None, shape)
    assert matrix.indices().equal(expected.nonzero().T)
    assert matrix.t().to_torch().to_dense().equal(expected.T)
    assert matrix.take_rows(rows).to_torch().to_dense().equal(expected[rows])
    assert matrix.contains(rows[:, None], torch.arange(12).cuda()).equal(expected[rows] > 0)
