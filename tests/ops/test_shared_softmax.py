"""The softmax over shared negatives, by the CPU's kernel and by the batches that a GPU runs."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops import shared_softmax as module
from pyg_rec.ops.shared_softmax import Groups, shared_softmax
from tests.helpers import assert_same_with_gradients, matrix_of, randn, random_mask, rng


def dense_loss(z_user, z_item, shares, groups, scale):
    logits, loss = scale * z_user @ z_item.T, 0
    for user, row in enumerate(logits):
        negatives = groups.negatives[(user + groups.offset) // groups.size]
        negatives = negatives[shares[user, negatives] == 0]
        loss = (
            loss
            + (shares[user] * ((row[negatives].logsumexp(0) if len(negatives) else 0) - row)).sum()
        )
    return loss


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "batches"])
@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([1, 5, 16, 64]),
    size=st.integers(1, 9),
    count=st.integers(1, 20),
)
def test_loss_and_gradients_match_the_dense_formula(dtype, seed, width, size, count):
    owned = random_mask(23, 12, 0.3, seed)
    owned[0], owned[1] = True, False
    shares = owned * (0.5 + torch.rand(owned.shape, generator=rng(seed))) / 64
    offset = seed % size
    negatives = torch.randint(12, ((22 + offset) // size + 1, count), generator=rng(seed))
    groups = Groups(negatives.sort().values, size, offset)
    z = [
        (randn(rows, width, seed=seed + rows, dtype=dtype) / width**0.5).requires_grad_()
        for rows in owned.shape
    ]
    with patch.multiple(module, _MIN_PASS_LOGITS=1, _PASS_LOGITS_PER_USER=4):  # Several passes.
        actual = shared_softmax(*z, matrix_of(shares), groups, 2.5)
    expected = dense_loss(*z, shares.to(dtype), groups, 2.5)
    assert_same_with_gradients(actual[None], expected[None], z, atol=2e-5, rtol=1e-4)
