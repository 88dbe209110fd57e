"""A fit gives one result, whatever the program around it is doing."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest
import torch

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.sampling import Batch
from tests.helpers import communities, exit_code_in_a_fork, quiet_fit, same_weights, thread_count

GRAPH = communities()


@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu")])
@pytest.mark.parametrize("recipe", ["ngcf", "lightgcn-softmax"])
def test_inference_mode_and_autocast_do_not_change_the_fit(recipe, mode):
    with mode():
        model = quiet_fit(GRAPH.clone(), recipe, epochs=2)
    assert same_weights(model.module, quiet_fit(GRAPH, recipe, epochs=2).module)


def test_a_model_built_in_inference_mode_is_refused():
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        quiet_fit(GRAPH, Model(Shallow(90, 60), DotDecoder()), epochs=1)


def test_concurrent_fits_and_loads_in_threads_are_reproducible(tmp_path):
    def fit(seed, callback=None):
        return quiet_fit(GRAPH, "ngcf", seed=seed, epochs=3, batch_size=256, callback=callback)

    def meet_and_load(*_):
        each_epoch.wait()
        pyg_rec.load(tmp_path / "a")

    each_epoch, alone, state = Barrier(2, timeout=30), [fit(0), fit(1)], torch.get_rng_state()
    alone[0].save(tmp_path / "a")
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(partial(fit, callback=meet_and_load), range(2)))
    assert all(same_weights(a.module, b.module) for a, b in zip(alone, together, strict=True))
    assert torch.get_rng_state().equal(state)


def test_the_seed_also_fixes_a_sampler_that_ignores_its_generator():
    def sampler(graph, *_):
        return [Batch(*graph[EDGE].edge_index, torch.randint(60, (graph[EDGE].num_edges,)))]

    state, first = torch.get_rng_state(), quiet_fit(GRAPH, "mf", epochs=1, sampler=sampler)
    assert torch.get_rng_state().equal(state)
    torch.rand(1)
    assert same_weights(first.module, quiet_fit(GRAPH, "mf", epochs=1, sampler=sampler).module)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_after_a_threaded_fit_can_fit():
    def fit():  # Wide enough that torch's own operations are threaded.
        return quiet_fit(GRAPH, "mf", epochs=1, embedding_dim=512, batch_size=720).recommend()

    def in_child():
        assert fit().equals(expected)

    with thread_count(2):
        expected = fit()
        assert exit_code_in_a_fork(in_child) == 0


@pytest.mark.parametrize("recipe", ["ngcf", "neumf", "lightgcn-softmax"])
def test_a_model_can_be_pickled_after_it_has_served(recipe):
    model = quiet_fit(GRAPH, recipe, epochs=1)
    lists = model.recommend_from_history({"guest": [1]})
    assert pickle.loads(pickle.dumps(model)).recommend_from_history({"guest": [1]}).equals(lists)
