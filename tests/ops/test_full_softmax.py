import pytest

from pyg_rec.ops import full_softmax as module
from tests.helpers import assert_same_with_gradients, matrix_of, randn, random_mask


@pytest.mark.parametrize("tile_logits", [1, 40, 10**6])
@pytest.mark.parametrize("scale", [1, 30])
def test_loss_and_gradients_match_the_dense_formula(tile_logits, scale, monkeypatch):
    monkeypatch.setattr(module, "_CPU_TILE_LOGITS", tile_logits)
    weights = random_mask(9, 14) * randn(9, 14).abs()
    weights[3] = 0
    inputs = scale * randn(9, 5, seed=1), randn(14, 5, seed=2), randn(14, seed=3)
    z_user, z_item, bias = (part.requires_grad_() for part in inputs)
    expected = -(weights * (z_user @ z_item.T + bias).log_softmax(1)).sum()
    loss = module.full_softmax(*inputs, matrix_of(weights))
    assert_same_with_gradients(loss[None], expected[None], inputs, atol=1e-4 * scale, rtol=1e-4)
