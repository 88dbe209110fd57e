"""What a training step asks of a GPU: how many operators, no waits, and the CPU's gradients."""

import copy
import warnings
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_rec.data import from_edge_index
from pyg_rec.data.graph import graph_on
from pyg_rec.nn import CosineDecoder, DotDecoder, LightGCN, Model, bpr_loss
from pyg_rec.ops import product, shared_softmax
from pyg_rec.ops.diffusion import diffuse
from pyg_rec.sampling import SharedSampler
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training import epoch
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings
from tests.gpu.cases import GPU, assert_near, needs_gpu, no_sync, uneven
from tests.helpers import larger_graph, matrix_of, quiet_fit, randn, rng

pytestmark = needs_gpu


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **(kwargs or {}))


def skewed_graph(num_users, num_items=600):
    """Its popular items have rows that the kernel cuts into pieces."""
    users = torch.arange(num_users).repeat(5)
    items = (torch.rand(len(users), generator=rng()) ** 3 * num_items).long()
    return from_edge_index(torch.stack([users, items]), num_users, num_items)


def operators_in_a_step(graph, recipe, **settings):
    """The most in any but the first, views included. A step that waits for the card raises."""
    plain_step, counts = epoch._step, []

    def counted_step(*arguments):
        if not counts:  # It builds the adjacency.
            counts.append(0)
            return plain_step(*arguments)
        with no_sync(), Counter() as counter:
            loss = plain_step(*arguments)
        counts.append(counter.count)
        return loss

    with patch.object(epoch, "_step", counted_step):
        quiet_fit(graph, recipe, device=GPU, **settings)
    assert len(counts) > 1
    return max(counts)


@pytest.mark.parametrize("num_users", [300, 3000, 12_000])
def test_a_softmax_step_has_at_most_150_operators_however_many_users(num_users, each_path):
    # With no floor to a pass, these graphs take as many passes as the largest would.
    with patch.object(shared_softmax, "_MIN_PASS_LOGITS", 1):
        settings = {"epochs": 3, "embedding_dim": 8, "popularity": 0.5}
        assert operators_in_a_step(skewed_graph(num_users), "lightgcn-softmax", **settings) <= 150


def test_a_step_with_the_users_loss_has_at_most_74_operators(each_path):
    settings = {"loss": lambda pos, neg: bpr_loss(pos, neg), "epochs": 1, "batch_size": 512}
    assert operators_in_a_step(skewed_graph(3000, 4000), "lightgcn", **settings) <= 74


def test_an_epoch_of_shared_negatives_is_drawn_without_waiting():
    graph, sampler, generator = skewed_graph(700), SharedSampler(16), torch.Generator(GPU)
    (first,) = sampler(graph, 10**6, generator)
    with no_sync():
        (second,) = sampler(graph, 10**6, generator)
    assert second.negatives.shape == (3, 16)
    assert not second.negatives.equal(first.negatives)


def shared_case(device, batch_size=10**6):
    torch.manual_seed(0)
    graph, model = skewed_graph(700, 90), Model(LightGCN(700, 90, 12), CosineDecoder(0.2))
    batch = next(iter(SharedSampler(40, popularity=1)(graph, batch_size, rng())))
    batch = SharedBatch(*(part.to(device) for part in vars(batch).values()))
    settings = TrainingSettings(loss="softmax", l2=0.1)
    return Objective(model.to(device), graph_on(graph, device), settings), batch


@pytest.mark.parametrize("batch_size", [10**6, 2000])
def test_a_softmax_step_has_the_cpus_loss_and_gradients(batch_size, each_path):
    results = []
    for device in (GPU, torch.device("cpu")):
        objective, batch = shared_case(device, batch_size)
        objective.backward(loss := objective(batch))
        results.append([loss, *(part.grad for part in objective.model.parameters())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5, check_device=False)


def test_a_softmax_step_can_be_captured_and_replayed_with_new_negatives(each_path):
    (objective, batch), stream = shared_case(GPU), torch.cuda.Stream(GPU)
    parameters, graph = list(objective.model.parameters()), torch.cuda.CUDAGraph()

    def gradients():
        objective.model.zero_grad()
        objective.backward(objective(batch))
        return [part.grad for part in parameters]

    stream.wait_stream(torch.cuda.current_stream(GPU))
    with torch.cuda.stream(stream):
        first = gradients()
        graph.capture_begin()
        replayed = gradients()
        graph.capture_end()
        batch.negatives.copy_(batch.negatives // 2)
        graph.replay()
        torch.testing.assert_close(replayed, gradients(), rtol=1e-3, atol=1e-6)
        assert not replayed[1].allclose(first[1])


@pytest.mark.parametrize("rows", [None, ([0, 7, 7, 19], [3, 299]), (range(200), range(300))])
def test_diffusion_has_the_cpus_values_and_two_derivatives(rows, each_path):
    results = []
    for device in (GPU, "cpu"):
        matrix = matrix_of(uneven(200, 300)).to(device)
        x = [randn(count, 6, seed=count).to(device).requires_grad_() for count in (200, 300)]
        nodes = rows and tuple(torch.tensor(list(side)).to(device) for side in rows)
        users, items = diffuse(matrix, x, (0.1, 0.0, 0.5, 0.4), nodes)
        total = users.mul_(2).square().sum() + items.sin().sum()
        plain = torch.autograd.grad(total, x, retain_graph=True)
        slopes = torch.autograd.grad(total, x, create_graph=True)
        curves = torch.autograd.grad(sum(slope.square().sum() for slope in slopes), x)
        results.append((users, items, plain, slopes, curves))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3, check_device=False)


def test_where_the_kernel_cannot_compile_torch_takes_over_with_one_warning(replays, request):
    pytest.importorskip("triton")
    model = Model(LightGCN(70, 110, 8), DotDecoder())
    settings = {"device": GPU, "epochs": 2, "batch_size": 64, "optimizer": "sgd", "lr": 0.5}
    expected = quiet_fit(larger_graph(), copy.deepcopy(model), **settings)
    product._kernel_works.cache_clear()
    request.addfinalizer(product._kernel_works.cache_clear)
    broken = patch("pyg_rec.ops.gpu_product._launch", side_effect=RuntimeError("no C compiler"))
    with broken as launch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quiet_fit(larger_graph(), model, **settings)
    (warning,) = caught
    assert "no C compiler" in str(warning.message)
    assert launch.call_count == 1
    assert_near(model, expected.module)
