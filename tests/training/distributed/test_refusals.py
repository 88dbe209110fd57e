"""A job that cannot work says why, on every rank, and leaves the ranks in step."""

import re

import pytest
import torch

from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.sampling import NegativeSampler
from tests.helpers import communities, quiet_fit
from tests.training.distributed.jobs import fitted
from tests.training.distributed.ranks import rank


def assert_all_raise(outcomes, kind, pattern):
    for outcome in outcomes:
        assert isinstance(outcome, kind), outcome
        assert re.search(pattern, str(outcome)), outcome


def test_a_recipe_that_cannot_be_distributed_says_so(two):
    outcomes = two.outcomes(quiet_fit, communities(), "ease")
    assert_all_raise(outcomes, ValueError, "ease cannot be distributed.* lightgcn")


def all_weights(model, graph, batch):
    return model.encoder.user.sum()


def test_an_objective_is_refused(two):
    model = Model(Shallow(90, 60, 8), DotDecoder())
    outcomes = two.outcomes(quiet_fit, communities(), model, objective=all_weights, epochs=1)
    assert_all_raise(outcomes, ValueError, "objective.* cannot be d")


def test_distributed_true_needs_torchrun():
    with pytest.raises(ValueError, match="distributed=True needs a launcher: torchrun"):
        fitted("mf", epochs=1, distributed=True)
    with pytest.raises(TypeError, match="distributed must be True, False or None, got 'gloo'"):
        fitted("mf", epochs=1, distributed="gloo")


def own_generator(graph, batch_size, generator):
    return NegativeSampler()(graph, batch_size, torch.Generator().manual_seed(rank()))


def fit_where_ranks_differ(what):
    edges = communities()[EDGE].edge_index
    graph = from_edge_index(edges[:, rank() :] if what == "training data" else edges, 90, 60)
    keywords = {
        "seed": {"seed": rank()},
        "setting lr": {"lr": 0.1 + rank()},
        "first batch": {"sampler": own_generator},
    }
    quiet_fit(graph, "mf", epochs=1, **keywords.get(what, {}))


@pytest.mark.parametrize("what", ["training data", "seed", "setting lr", "first batch"])
def test_ranks_with_different_data_or_settings_raise(what, two):
    outcomes = two.outcomes(fit_where_ranks_differ, what)
    assert_all_raise(outcomes, ValueError, f"ranks 0 and 1 differ in their {what} ")


def checkpoint_on_rank_zero_alone(path):
    fitted("mf", epochs=1, checkpoint=None if rank() else path)


def test_ranks_that_make_different_calls_raise(two, tmp_path):
    outcomes = two.outcomes(checkpoint_on_rank_zero_alone, tmp_path / "fit.ckpt")
    assert_all_raise(outcomes, ValueError, "rank 0 is opening a checkpoint and rank 1 is training")


def diverging():
    model = Model(Shallow(90, 60, 8), DotDecoder())
    with pytest.raises(FloatingPointError, match="the loss became"):
        quiet_fit(communities(), model, optimizer="sgd", lr=1e30, epochs=5)
    return model.encoder.user.shape


def test_a_fit_that_diverges_fails_on_all_ranks_and_gives_the_model_its_shape_back(two):
    assert two.run(diverging) == [(90, 8)] * 2
