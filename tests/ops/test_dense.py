"""The CPU kernels for tall dense matrices, and for nearest columns."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.cpu_dense import addmm_, transpose
from pyg_rec.ops.neighbors import nearest_columns
from tests.helpers import matrix_of, randn, random_mask


@given(st.integers(0, 200), st.integers(0, 40), st.sampled_from([7, 16, 48, 64, 80, 144]))
def test_dense_product_and_transpose_match_torch(rows, depth, width):
    out, left, right = randn(rows, width), randn(rows, depth, seed=1), randn(width, depth, seed=2).T
    expected = out + left @ right
    torch.testing.assert_close(addmm_(out, left, right), expected, atol=1e-4, rtol=1e-4)
    assert transpose(left, torch.empty(depth, rows)).equal(left.T)


def test_a_product_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"cannot add \[4, 3\] @ \[3, 16\] to \[5, 16\]"):
        addmm_(randn(5, 16), randn(4, 3), randn(3, 16))


@given(st.integers(0, 999), st.sampled_from([1, 2, 30]), st.integers(1, 25))
def test_nearest_columns_have_the_largest_cosines_even_with_ties(seed, rows, k):
    values = random_mask(rows, 20, 0.5, seed).float()
    norms = values.norm(dim=0)
    cosines = (values.T @ values / (norms[:, None] * norms + 1)).fill_diagonal_(0)
    found = nearest_columns(matrix_of(values), k, 1.0)
    dense, kept = found.to_torch().to_dense(), min(k, 20)
    torch.testing.assert_close(dense, cosines * (dense > 0))
    torch.testing.assert_close(dense.topk(kept).values, cosines.topk(kept).values)
    assert found.row_lengths().equal((cosines > 0).sum(1).clamp(max=k))
