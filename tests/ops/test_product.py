import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.diffusion import diffuse
from pyg_rec.ops.product import product, spmm
from tests.helpers import assert_same_with_gradients, matrix_of, randn, random_mask, rng

LOOSE = {"atol": 1e-4, "rtol": 1e-4}


def sparse_values(height, width, seed=0):
    return randn(height, width, seed=seed) * random_mask(height, width, 0.2, seed)


def polynomial(values, x, alpha):
    height, width = values.shape
    square = torch.block_diag(values, values.T).roll(height, dims=1)
    assert square.shape == (height + width,) * 2
    powers = (weight * square.matrix_power(depth) for depth, weight in enumerate(alpha))
    return (sum(powers) @ torch.cat(x)).split([height, width])


def test_spmm_matches_the_dense_product_at_every_width_up_to_134():
    values = sparse_values(70, 23)
    matrix = matrix_of(values)
    for width in range(135):
        x = randn(23, width).requires_grad_()
        assert_same_with_gradients(spmm(matrix, x), values @ x, [x], **LOOSE)


@given(st.integers(1, 150), st.integers(1, 20), st.integers(1, 70), st.integers(0, 99))
def test_selected_rows_match_the_full_product(height, inner, width, seed):
    values = sparse_values(height, inner, seed)
    rows = torch.randperm(height, generator=rng(seed))[: seed % (height + 1)]
    x, add = randn(inner, width).requires_grad_(), randn(height, width, seed=1)
    matrix = matrix_of(values)
    assert_same_with_gradients(spmm(matrix, x, rows), (values @ x)[rows], [x], **LOOSE)
    fused = product(matrix, x, alpha=0.3, add=add, beta=-2.0, rows=rows)
    torch.testing.assert_close(fused, (0.3 * values @ x - 2 * add)[rows], **LOOSE)


@pytest.mark.parametrize(
    "x", [randn(5, 9).T, randn(9, 10)[:, ::2], randn(1, 5).expand(9, 5), randn(10, 5)[1:]]
)
def test_spmm_accepts_non_contiguous_input(x):
    values = sparse_values(6, 9)
    torch.testing.assert_close(spmm(matrix_of(values), x), values @ x)


def test_nan_reaches_only_the_rows_that_read_it():
    x = torch.tensor([[torch.nan], [2.0]])
    out = spmm(matrix_of(torch.tensor([[1.0, 0], [0, 3], [0, 0]])), x)
    torch.testing.assert_close(out, torch.tensor([[torch.nan], [6], [0]]), equal_nan=True)


def test_operands_of_the_wrong_shape_are_refused():
    matrix = matrix_of(sparse_values(6, 9))
    with pytest.raises(ValueError, match=r"\[9, width\]"):
        spmm(matrix, randn(6, 4))
    with pytest.raises(ValueError, match="cannot add"):
        product(matrix, randn(9, 4), add=randn(6, 3))


@given(
    st.lists(st.sampled_from([0.0, 0.25, -1.0, 1.0]), min_size=2, max_size=5),
    st.none() | st.tuples(st.integers(0, 8), st.integers(0, 20)),
    st.integers(0, 99),
)
def test_diffusion_matches_the_dense_polynomial_up_to_the_second_derivative(alpha, counts, seed):
    values = sparse_values(20, 33, seed) / 2
    x = randn(20, 5).requires_grad_(), randn(33, 5, seed=1).requires_grad_()
    expected, rows = polynomial(values, x, alpha), None
    if counts is not None:
        sides = zip(values.shape, counts, strict=True)
        rows = tuple(torch.randint(size, (count,), generator=rng(seed)) for size, count in sides)
        expected = expected[0][rows[0]], expected[1][rows[1]]
    actual = diffuse(matrix_of(values), x, alpha, rows)
    assert_same_with_gradients(actual, expected, x, **LOOSE)

    def slopes(z):
        return torch.autograd.grad(sum(side.square().sum() for side in z), x, create_graph=True)

    assert_same_with_gradients(slopes(actual), slopes(expected), x, **LOOSE)
