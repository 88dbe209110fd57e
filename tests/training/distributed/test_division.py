"""What each rank holds, sends and sees."""

from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch import nn

from pyg_rec.data import from_edge_index
from pyg_rec.nn import DotDecoder, LightGCN, Model, Shallow
from pyg_rec.training import loop
from pyg_rec.training.checkpoint import Stage
from tests.helpers import planted, quiet_fit
from tests.training.distributed.jobs import assert_all_equal, fitted
from tests.training.distributed.ranks import rank


def held_and_sent(recipe, **keywords):
    with (
        patch.object(loop, "Stage", wraps=Stage) as stage,
        patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums,
        patch.object(dist, "broadcast", wraps=dist.broadcast) as copies,
    ):
        fitted(recipe, **keywords)
    states = stage.call_args.args[1].state.values()
    held = {state[name].shape for state in states for name in ("exp_avg", "exp_avg_sq")}
    return held, [call.args[0].numel() for call in sums.call_args_list], copies.call_count


@pytest.mark.parametrize("recipe", ["lightgcn", "mf"])
def test_a_rank_holds_its_own_columns_and_sends_only_scores(recipe, four):
    one_epoch = four.run(held_and_sent, recipe, embedding_dim=10, epochs=1)
    two_epochs = four.run(held_and_sent, recipe, embedding_dim=10, epochs=2)
    for width, (held, sums, copies), once in zip((2, 3, 2, 3), two_epochs, one_epoch, strict=True):
        assert held == {(90, width), (60, width)}
        assert sums == [2 * 128, 1] * 10  # Each step's scores, and its L2 term.
        assert copies == once[2]


def test_with_shared_negatives_a_rank_holds_its_own_columns_too(two):
    for held, *_ in two.run(held_and_sent, "lightgcn-softmax", embedding_dim=10, epochs=1):
        assert held == {(90, 5), (60, 5)}


class CountingRows(Shallow):
    def forward(self, graph, nodes=None):
        if self.training:
            self.rows = len(nodes[0])
        return super().forward(graph, nodes)


def rows_scored():
    model = Model(CountingRows(90, 60, 4), DotDecoder())
    quiet_fit(planted()[0], model, epochs=1, batch_size=102)
    return model.encoder.rows


def test_a_replica_scores_its_share_of_the_batch(four):
    assert four.run(rows_scored) == [25, 26, 25, 26]


def halve_and_stop(model, record):
    table = model.encoder.embedding.user
    record["norm"] = float(table.detach().norm())
    table.detach().mul_(0.5)
    return record["epoch"] == 2


def test_a_callback_sees_and_changes_the_whole_model(two):
    keywords = {"epochs": 5, "callback": halve_and_stop}
    alone = fitted("lightgcn", **keywords)
    assert alone["epochs"] == 2
    assert_all_equal(two.run(fitted, "lightgcn", **keywords), alone)


def stopped_by_the_last_rank():
    callback = (lambda model, record: True) if rank() == 1 else None
    return fitted("mf", epochs=5, callback=callback)["epochs"]


def test_one_ranks_callback_stops_all(two):
    assert two.run(stopped_by_the_last_rank) == [1, 1]


def trained_in_place():
    model = Model(LightGCN(90, 60, 8, 1), DotDecoder())
    table = model.encoder.embedding.item
    before = table.detach().clone()
    quiet_fit(planted()[0], model, epochs=1)
    return model.encoder.embedding.item is table and not torch.equal(table, before)


def test_a_custom_model_is_trained_in_place(two):
    assert two.run(trained_in_place) == [True, True]


def refuse(model, record):
    raise LookupError


def weights_after_a_callback_fails():
    torch.manual_seed(0)
    model = Model(Shallow(90, 60, 8), DotDecoder())
    with pytest.raises(LookupError):
        quiet_fit(planted()[0], model, epochs=2, callback=refuse)
    return model.state_dict()


def test_a_callback_that_raises_leaves_the_model_with_all_columns(two):
    alone = weights_after_a_callback_fails()
    torch.testing.assert_close(two.run(weights_after_a_callback_fails), [alone, alone])


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, z_user, z_item, pairs):
        return self.norm(z_user[pairs[0]] * z_item[pairs[1]]).sum(1)


def normed():
    return Model(Shallow(90, 60, 4), Normed())


def test_running_statistics_end_the_same_on_all_ranks(two):
    first, second = two.run(fitted, normed, epochs=1)
    assert first["weights"]["decoder.norm.running_mean"].any()
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def validated_on_one_user():
    val = from_edge_index(torch.tensor([[1], [2]]), 3, 3)
    train = from_edge_index(torch.tensor([[0, 1, 2], [0, 1, 2]]), 3, 3)
    return quiet_fit(train, "mf", val=val, epochs=1).history["ndcg@20"].item()


def test_a_rank_may_have_no_validation_user(two):
    assert two.run(validated_on_one_user) == [pytest.approx(validated_on_one_user())] * 2


def each_alone():
    return fitted("mf", epochs=1, seed=rank(), distributed=False)


def test_distributed_false_fits_a_separate_model_on_each_rank(two):
    for seed, outcome in enumerate(two.run(each_alone)):
        torch.testing.assert_close(outcome, fitted("mf", epochs=1, seed=seed))
