import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.ridge import solve_rows_
from tests.helpers import matrix_of, randn, random_mask


def problem(seed, width, dtype):
    """The last row has no entry."""
    weights = random_mask(20, 15, 0.3, seed) * (randn(20, 15, seed=seed).abs() + 0.1)
    weights[-1] = 0
    matrix = matrix_of(weights)
    table, diagonal = randn(15, width, seed=1), randn(width, seed=2).abs() + 1
    matrix = matrix.with_values(matrix.csr.values.to(dtype))
    return weights.to(dtype), matrix, table.to(dtype), diagonal.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(st.integers(0, 99), st.sampled_from([1, 5, 16, 35]))
def test_enough_steps_solve_each_rows_equations(dtype, seed, width):
    weights, matrix, table, diagonal = problem(seed, width, dtype)
    systems = torch.einsum("uj,ja,jb->uab", weights, table, table) + diagonal.diag()
    expected = torch.linalg.solve(systems, (weights + (weights > 0)) @ table)
    solved = solve_rows_(randn(20, width, dtype=dtype), matrix, table, diagonal, 100)
    torch.testing.assert_close(solved, expected, atol=2e-4, rtol=1e-3)
    assert not solved[-1].any()


@pytest.mark.parametrize("steps", [1, 3])
def test_the_kernel_takes_the_same_steps_as_torchs_operators(steps):
    kernel, plain = (
        solve_rows_(randn(20, 9).to(dtype), *problem(0, 9, dtype)[1:], steps)
        for dtype in (torch.float32, torch.float64)
    )
    torch.testing.assert_close(kernel, plain.float(), atol=1e-4, rtol=1e-3)


def test_a_table_of_the_wrong_shape_is_refused():
    _, matrix, table, diagonal = problem(0, 4, torch.float32)
    with pytest.raises(ValueError, match=r"do not fit a table of \[14, 4\]"):
        solve_rows_(torch.zeros(20, 4), matrix, table[1:], diagonal, 3)
