import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.rows import take_rows
from tests.helpers import assert_same_with_gradients, randn, rng

LOOSE = {"atol": 1e-4, "rtol": 1e-4}


@given(st.integers(0, 150), st.integers(1, 6), st.integers(1, 20), st.integers(1, 70))
def test_pair_dots_are_entries_of_the_dense_product(num_queries, each, num_rows, width):
    queries = randn(num_queries, width).requires_grad_()
    table = randn(width, num_rows, seed=1).T.requires_grad_()
    rows = torch.randint(num_rows, (num_queries, each), generator=rng())
    expected = (queries @ table.T).gather(1, rows)
    assert_same_with_gradients(pair_dots(queries, table, rows), expected, [queries, table], **LOOSE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("count", [5, 2000])
def test_take_rows_matches_indexing_up_to_the_second_derivative(dtype, index_dtype, count):
    table = randn(300, 7, dtype=dtype).requires_grad_()
    rows = torch.randint(300, (count,), generator=rng(), dtype=index_dtype)
    results = take_rows(table, rows), table[rows]
    assert_same_with_gradients(*results, [table], **LOOSE)
    slopes = [torch.autograd.grad(out.pow(3).sum(), table, create_graph=True) for out in results]
    assert_same_with_gradients(*slopes, [table], **LOOSE)
