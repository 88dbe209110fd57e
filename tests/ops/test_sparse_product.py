from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops import sparse_product, threads
from pyg_rec.ops.sparse_product import dense_product, product_of_rows
from tests.helpers import matrix_of, randn, random_mask, thread_count


def sparse(rows, columns, seed):
    return random_mask(rows, columns, 0.2, seed) * randn(rows, columns, seed=seed)


@pytest.mark.parametrize("cost", [0, 10**9], ids=["scattered", "made dense"])
@given(st.integers(0, 99), st.integers(0, 40), st.integers(1, 30), st.integers(1, 30))
def test_sparse_times_sparse_matches_the_dense_product(cost, seed, count, width, height):
    rows, matrix = sparse(count, width, seed), sparse(height, width, seed + 1)
    with (
        patch.object(sparse_product, "_SCATTER_COST", cost),
        patch.object(threads, "_MIN_THREADED_WORK", 0),
        thread_count(3),
    ):
        out = product_of_rows(matrix_of(matrix), matrix_of(rows))
        torch.testing.assert_close(out, matrix @ rows.T)
        torch.testing.assert_close(dense_product(matrix_of(rows), matrix_of(matrix.T)), out.T)


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match=r"cannot multiply \[3, 4\] by \[5, 2\]"):
        dense_product(matrix_of(sparse(3, 4, 0)), matrix_of(sparse(5, 2, 0)))
