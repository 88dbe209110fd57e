import math

import pytest
import torch
import torch.nn.functional as F

from pyg_rec.nn import DotDecoder, binary_loss, bpr_loss, l2_loss, softmax_loss, warp_loss
from tests.helpers import assert_same_with_gradients, randn

POS, NEG = torch.tensor([1.0, 4.0]), torch.tensor([-1.0, 2.0])
RANKING = [bpr_loss, softmax_loss, warp_loss]


def test_binary_and_bpr_losses_match_known_values():
    none = POS[:0]
    terms = [binary_loss(POS[:1], none), binary_loss(none, NEG[:1])]
    terms += [binary_loss(POS[1:], none), binary_loss(none, NEG[1:])]
    assert torch.stack(terms).tolist() == pytest.approx([0.313, 0.313, 0.018, 2.127], abs=1e-3)
    assert binary_loss(POS, NEG).item() == pytest.approx(1.386, abs=1e-3)
    for user in (slice(1), slice(1, 2)):
        assert bpr_loss(POS[user], NEG[user]).item() == pytest.approx(0.127, abs=1e-3)


def test_shifting_one_users_scores_changes_only_the_binary_loss():
    shift, neg = torch.tensor([0.0, -3.0]), NEG + 1.5
    for loss in RANKING:
        torch.testing.assert_close(loss(POS + shift, neg + shift), loss(POS, neg))
    assert abs(binary_loss(POS + shift, neg + shift) - binary_loss(POS, neg)) > 0.5


def test_bpr_gradient_matches_the_closed_form():
    user, items = randn(1, 4).requires_grad_(), randn(2, 4, seed=1).requires_grad_()
    bpr_loss(*DotDecoder()(user, items, torch.tensor([[0, 0], [0, 1]])).split(1)).backward()
    u, (p, n) = user.detach()[0], items.detach()
    pull = torch.sigmoid(-u @ (p - n))
    torch.testing.assert_close(user.grad[0], -pull * (p - n))
    torch.testing.assert_close(items.grad, torch.stack([-pull * u, pull * u]))


def test_losses_match_torch_functional():
    scores = randn(6, 5).requires_grad_()
    pos, neg, labels = scores[:, 0], scores[:, 1:], torch.eye(1, 5).expand(6, 5)
    for actual, expected in [
        (bpr_loss(pos, neg), -F.logsigmoid(pos[:, None] - neg).mean()),
        (binary_loss(pos, neg), -F.logsigmoid(pos).mean() - F.logsigmoid(-neg).mean()),
        (binary_loss(pos, neg, pooled=True), F.binary_cross_entropy_with_logits(scores, labels)),
        (softmax_loss(pos, neg, temperature=0.2), F.cross_entropy(scores / 0.2, labels)),
    ]:
        assert_same_with_gradients(actual.view(1), expected.view(1), [scores])


def test_warp_weights_the_first_violation_by_its_rank():
    pos, neg = torch.tensor([2.0, 9.0]), torch.tensor([[0.0, 1.5, 4.0, -1.0], [0.0] * 4])
    assert warp_loss(pos, neg).item() == pytest.approx(0.5 * math.log(1 + 2) / 2)
    assert warp_loss(pos, neg, num_items=101).item() == pytest.approx(0.5 * math.log(1 + 50) / 2)


@pytest.mark.parametrize("loss", [*RANKING, binary_loss])
class TestEveryLoss:
    def test_a_repeated_batch_has_the_same_loss(self, loss):
        pos, neg = randn(5), randn(5, 3, seed=1)
        torch.testing.assert_close(loss(pos.repeat(2), neg.repeat(2, 1)), loss(pos, neg))
        torch.testing.assert_close(loss(pos, neg[:, 0]), loss(pos, neg[:, :1]))

    def test_extreme_scores_stay_finite(self, loss):
        scores = torch.tensor([[1e4, -1e4], [-1e4, 1e4]], requires_grad=True)
        value = loss(*scores)
        assert 1e3 < value < 1e5
        assert torch.autograd.grad(value, scores)[0].isfinite().all()

    def test_a_nan_score_gives_a_nan_loss(self, loss):
        assert loss(POS, torch.tensor([[5.0, torch.nan], [0.0, 0.0]])).isnan()

    def test_negatives_masked_with_minus_infinity_have_no_gradient(self, loss):
        neg = torch.tensor([[3.0, -torch.inf], [-torch.inf, -torch.inf]], requires_grad=True)
        (grad,) = torch.autograd.grad(loss(POS, neg), neg)
        assert grad[0, 0] > 0
        assert grad.flatten()[1:].tolist() == [0, 0, 0]


def test_l2_is_half_the_squares_over_the_batch_size():
    users, items = torch.ones(2, 3), torch.full((4, 3), 2.0)
    assert l2_loss(users, items) == (6 + 48) / 2 / 2
    assert l2_loss(users, items, batch_size=9) == 3


@pytest.mark.parametrize("loss", RANKING)
@pytest.mark.parametrize(
    "shapes", [((3,), (4,)), ((3, 1), (3, 1)), ((0,), (0,)), ((3,), (3, 2, 2))]
)
def test_wrong_shapes_are_refused(loss, shapes):
    with pytest.raises(ValueError, match=r"pos must have shape \[B\]"):
        loss(*map(torch.zeros, shapes))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: softmax_loss(POS, NEG, temperature=0), "temperature"),
        (lambda: warp_loss(POS, NEG, num_items=0), "num_items"),
        (lambda: warp_loss(POS, NEG, margin=-1), "margin"),
        (lambda: l2_loss(), "at least one"),
        (lambda: l2_loss(POS, batch_size=-1), "batch_size"),
    ],
)
def test_invalid_loss_options_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
