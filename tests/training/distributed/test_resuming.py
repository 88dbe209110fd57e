"""A checkpoint outlives its job, and does not depend on the number of ranks."""

import os
import signal
from functools import partial

import pytest

from pyg_rec.nn import DotDecoder, LightGCN, Model
from tests.training.distributed.jobs import SOFTMAX_BY_SGD, assert_all_equal, fitted
from tests.training.distributed.ranks import Ranks, rank


class CutShortError(Exception):
    pass


def only_epochs(first, last, model, record):
    """The callback runs before its epoch is saved."""
    assert record["epoch"] >= first, "the fit did not resume"
    if record["epoch"] > last:
        raise CutShortError


def own_model():
    return Model(LightGCN(90, 60, 6, 1), DotDecoder())


@pytest.mark.parametrize("recipe", ["lightgcn-softmax", "neumf", own_model])
def test_a_checkpoint_passes_from_two_ranks_to_one_to_four(recipe, two, four, tmp_path):
    settings = {"epochs": 4, "validated": True, "lr": 0.01, "patience": 4}
    settings |= SOFTMAX_BY_SGD if recipe == "lightgcn-softmax" else {}
    resumed = partial(fitted, recipe, checkpoint=tmp_path / "fit.ckpt", **settings)
    outcomes = two.outcomes(resumed, callback=partial(only_epochs, 1, 1))
    assert [type(outcome) for outcome in outcomes] == [CutShortError] * 2
    with pytest.raises(CutShortError):
        resumed(callback=partial(only_epochs, 2, 2))
    alone = fitted(recipe, **settings)
    assert_all_equal(four.run(resumed, callback=partial(only_epochs, 3, 4)), alone)
    assert_all_equal(two.run(resumed, callback=partial(only_epochs, 5, 5)), alone)


def with_a_disk_on_rank_zero_alone(folder, **keywords):
    path = folder / ("nowhere/fit.ckpt" if rank() else "fit.ckpt")
    return fitted("mf", checkpoint=path, **keywords)


def test_only_rank_zero_reads_the_checkpoint_and_all_ranks_raise_its_errors(two, tmp_path):
    two.run(with_a_disk_on_rank_zero_alone, tmp_path, epochs=1)
    assert os.listdir(tmp_path) == ["fit.ckpt"]
    for outcome in two.outcomes(with_a_disk_on_rank_zero_alone, tmp_path, epochs=1, seed=1):
        assert isinstance(outcome, ValueError)
        assert "another fit, whose seed was 0 and not 1" in str(outcome)


class DyingLoss:
    """Kills a rank in the second epoch, between a step's forward and backward passes."""

    def __init__(self, victim):
        self.victim, self.steps = victim, 0

    def __call__(self, pos, neg):
        self.steps += 1
        if self.steps == 7 and rank() == self.victim:
            os.kill(os.getpid(), signal.SIGKILL)
        return (neg[:, 0] - pos).sigmoid().mean()


@pytest.mark.parametrize(("recipe", "victim"), [("lightgcn", 1), ("gmf", 0)])
def test_a_killed_rank_ends_the_job_which_resumes(recipe, victim, four, tmp_path):
    resumed = partial(fitted, recipe, epochs=3, checkpoint=tmp_path / "fit.ckpt")
    doomed = Ranks(2)
    outcomes = doomed.outcomes(resumed, loss=DyingLoss(victim))
    doomed.close()
    assert outcomes[victim] is None
    assert isinstance(outcomes[1 - victim], ConnectionError)
    assert str(outcomes[1 - victim]).startswith("another rank has stopped")

    together = four.run(resumed, loss=DyingLoss(None), callback=partial(only_epochs, 2, 3))
    assert_all_equal(together, fitted(recipe, epochs=3, loss=DyingLoss(None)))
