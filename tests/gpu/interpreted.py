"""The Triton kernel on CPU tensors. ``test_kernel.py`` runs these with ``TRITON_INTERPRET=1``."""

from unittest.mock import patch

import pytest
import torch

from pyg_rec.ops import diffusion, gpu_product, product
from tests.gpu.cases import uneven
from tests.helpers import matrix_of, randn, rng


@pytest.fixture(autouse=True)
def _short_pieces(monkeypatch):
    monkeypatch.setattr(gpu_product, "PIECE_LENGTH", 12)


def multiply(csr, x, **keywords):
    return gpu_product.Product(csr, x)(x, **keywords)


def test_the_kernel_passes_its_own_check():
    gpu_product.check_kernel(torch.device("cpu"))
    wrong = patch.object(gpu_product, "_launch", lambda *operands: operands[-3].zero_())
    with wrong, pytest.raises(ArithmeticError):
        gpu_product.check_kernel(torch.device("cpu"))


@pytest.mark.parametrize("width", [1, 24, 64, 70])
def test_the_kernel_equals_the_cpu_product(width):
    matrix, x, add = matrix_of(uneven(21, 150)), randn(150, width), randn(21, width, seed=1)
    expected = product.product(matrix, x, alpha=0.5, add=add, beta=-2)
    torch.testing.assert_close(multiply(matrix.csr, x, alpha=0.5, add=add, beta=-2), expected)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (3, 4)])
def test_a_matrix_with_no_entry_gives_zeros(shape):
    out = multiply(matrix_of(torch.zeros(shape)).csr, randn(shape[1], 5))
    assert out.equal(torch.zeros(shape[0], 5))


def test_64_bit_indices_work():
    values, x = uneven(9, 40), randn(40, 4)
    csr = matrix_of(values).csr
    csr = csr._replace(pointers=csr.pointers.long(), columns=csr.columns.long())
    torch.testing.assert_close(multiply(csr, x), values @ x)


def test_masked_rows_are_not_read():
    values, x = uneven(21, 60), randn(60, 8)
    wanted, nonzero = torch.arange(21) % 3 == 0, torch.arange(60) % 4 != 1
    poisoned = x.masked_fill(~nonzero[:, None], torch.nan)
    out = multiply(matrix_of(values).csr, poisoned, wanted=wanted, nonzero=nonzero)
    torch.testing.assert_close(out[wanted], (values @ (x * nonzero[:, None]))[wanted])


def test_long_rows_are_cut_into_pieces_that_cover_every_entry_once():
    matrix = matrix_of(uneven(40, 300))
    rows, starts, lengths, _ = gpu_product._plan(matrix.csr.pointers).pieces
    assert lengths[0] == gpu_product.PIECE_LENGTH
    assert (lengths.diff() <= 0).all()
    entries = torch.cat([torch.arange(a, a + n) for a, n in zip(starts, lengths, strict=True)])
    assert entries.sort().values.equal(torch.arange(matrix.num_entries))
    assert rows.repeat_interleave(lengths).long().equal(matrix.indices()[0, entries])


@pytest.mark.parametrize("alpha", [(0.3, 0.7), (0.1, 0.0, 0.5, 0.4)])
def test_a_batchs_diffusion_and_its_gradients_equal_the_cpus(monkeypatch, alpha):
    matrix = matrix_of(uneven(20, 30) / 4)
    x = randn(20, 4).requires_grad_(), randn(30, 4, seed=1).requires_grad_()
    rows = torch.tensor([0, 7, 7, 19]), torch.randint(30, (6,), generator=rng())
    expected = diffusion.diffuse(matrix, x, alpha, rows)
    slopes = torch.autograd.grad(expected[0].square().sum() + expected[1].sum(), x)

    monkeypatch.setattr(product, "is_tuned_on_gpu", lambda *_: True)
    monkeypatch.setattr(product, "run_kernel", None)
    actual = diffusion._SquareDiffusion.apply(*x, matrix, alpha, rows)
    torch.testing.assert_close(actual, expected)
    total = actual[0].square().sum() + actual[1].sum()
    torch.testing.assert_close(torch.autograd.grad(total, x), slopes)
