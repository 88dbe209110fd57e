"""How a process comes to be in a group."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from pyg_rec.training.distributed.process_group import _new_name, join_group
from tests.training.distributed.jobs import assert_all_equal, fitted
from tests.training.distributed.ranks import Ranks


def in_the_callers_group():
    dist.init_process_group("gloo")
    outcome = fitted("lightgcn", epochs=1, distributed=True)
    dist.barrier()  # It is still the caller's to use.
    return outcome


def test_fit_uses_a_process_group_that_the_caller_initialised():
    ranks = Ranks(1)
    outcomes = ranks.outcomes(in_the_callers_group)
    ranks.close()
    assert_all_equal(outcomes, fitted("lightgcn", epochs=1))


def names_of_two_starts():
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore("test", store)
    return [_new_name(store, rank, size) for _ in range(2)]


def test_ranks_agree_on_a_new_store_prefix_at_each_restart(four):
    first, *others = four.run(names_of_two_starts)
    assert first[0] != first[1]
    assert others == [first] * 3


def backend_and_fit(recipe, **keywords):
    outcome = fitted(recipe, distributed=True, **keywords)
    return dist.get_backend_config(join_group(True, "cuda").handle), outcome


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_one_rank_trains_and_resumes_on_nccl(tmp_path):
    ranks = Ranks(1)
    try:
        for recipe in ("lightgcn", "neumf", "lightgcn-softmax"):
            keywords = {"epochs": 2, "patience": 2, "lr": 1e-3, "validated": True, "device": "cuda"}
            alone = fitted(recipe, **keywords)
            for _ in ("afresh", "resumed"):
                path = tmp_path / recipe
                ((backend, together),) = ranks.run(
                    backend_and_fit, recipe, checkpoint=path, **keywords
                )
                assert "cuda:nccl" in backend
                torch.testing.assert_close(together["scores"], alone["scores"], rtol=0, atol=1e-3)
    finally:
        ranks.close()


WITHOUT_DISTRIBUTED = """
import os, sys, types
import pytest, torch, torch_geometric, torch._dynamo

torch.distributed = sys.modules["torch.distributed"] = types.ModuleType("torch.distributed")
torch.distributed.is_available = lambda: False
import pyg_rec

graph = pyg_rec.data.from_edge_index(torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]]))
pyg_rec.fit(graph, "popularity").save(sys.argv[1])
assert pyg_rec.load(sys.argv[1]).recommend(0)["item"].tolist() == [2]
os.environ.update(RANK="0", WORLD_SIZE="2")
with pytest.raises(ValueError, match="has no torch.distributed"):
    pyg_rec.fit(graph, "mf")
"""


def test_a_torch_without_distributed_fits_and_loads(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_DISTRIBUTED, tmp_path / "model.rec"], check=True)
