"""The L2 term's gradient, which bypasses autograd, against autograd's."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from pyg_rec.nn import DotDecoder, Model, Shallow, bpr_loss, l2_loss
from pyg_rec.sampling import Batch
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings
from tests.helpers import LARGER, larger_graph, rng


def freeze(tables):
    tables.user.requires_grad_(False)


def hook(tables):
    tables.item.register_hook(lambda grad: 3 * grad)


def squash(tables):
    parametrize.register_parametrization(tables, "item", nn.Tanh())


@pytest.mark.parametrize("rows", [9, 60, 400])  # Fewer than a table has, and more.
@pytest.mark.parametrize("change", [lambda tables: None, freeze, hook, squash])
def test_the_l2_penalty_and_its_gradients_equal_autograds(change, rows):
    model = Model(Shallow(*LARGER, 4), DotDecoder())
    change(model.encoder)
    users = torch.randint(LARGER[0], (rows,), generator=rng())
    items = torch.randint(LARGER[1], (rows, 2), generator=rng(1))
    z_user, z_item = model.encoder.user[users], model.encoder.item[items]
    scores = (z_user[:, None] * z_item).sum(2)
    expected = bpr_loss(*scores.T) + 0.7 * l2_loss(z_user, z_item, batch_size=rows)
    trained = [part for part in model.parameters() if part.requires_grad]
    slopes = torch.autograd.grad(expected, trained)

    objective = Objective(model, larger_graph(), TrainingSettings(l2=0.7))
    objective.backward(loss := objective(Batch(users, items[:, 0], items[:, 1:])))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(tuple(part.grad for part in trained), slopes)
    assert all(part.grad is None for part in model.parameters() if not part.requires_grad)
