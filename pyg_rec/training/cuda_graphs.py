"""Training steps that are captured once as a CUDA graph, and replayed with no Python overhead."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from pyg_rec.data.graph import EDGE
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    GMFDecoder,
    LightGCN,
    MeanGNN,
    MLPDecoder,
    Model,
    NeuMFDecoder,
    Shallow,
)
from pyg_rec.nn.decoders.tower import Tower
from pyg_rec.nn.hooks import is_watched
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.sampler import NegativeSampler
from pyg_rec.training.l2_penalty import has_gradient_hooks
from pyg_rec.training.objective import Objective


def can_replay(objective: Objective) -> bool:
    """Whether the step runs none of the user's code, and its shapes stay the same.

    A replay repeats the kernels and not the Python around them, so it would silently freeze a
    counter or a random choice in the user's code.
    """
    settings, model = objective.settings, objective.model
    sampler = settings.batch_sampler()
    return (
        type(objective) is Objective
        and settings.loss_name is not None
        and settings.optimizer in ("adam", "sgd")
        and not settings.weight_decay
        and settings.objective is None
        and settings.extra_loss is None
        and type(sampler) is NegativeSampler
        and sampler.by != "pair"
        and not getattr(objective.graph[EDGE].get("edge_weight"), "requires_grad", False)
        and all(map(_is_unmodified, model.modules()))
        and len({parameter.dtype for parameter in model.parameters()}) == 1
        and not any(map(_has_hook_or_live_graph, model.parameters()))
    )


@cache
def _replayable() -> set[type]:
    from torch_geometric.nn import HeteroConv, SumAggregation
    from torch_geometric.nn.module_dict import ModuleDict

    from pyg_rec.nn.conv import LightGCNConv, NGCFConv

    return {
        *(Model, Shallow, LightGCN, NGCF, MeanGNN),
        *(DotDecoder, GMFDecoder, MLPDecoder, NeuMFDecoder),
        *(LightGCNConv, NGCFConv, Tower, HeteroConv, ModuleDict, SumAggregation),
        *(nn.Linear, nn.ModuleList),
    }


def _is_unmodified(module: nn.Module) -> bool:
    return (
        type(module) in _replayable()
        and not is_watched(module)
        and getattr(module, "fuse", True)
        and not vars(module).keys() & {"forward", "logits", "_compiled_call_impl"}
    )


def _has_hook_or_live_graph(parameter: Tensor) -> bool:
    """A live autograd graph ties the parameter's gradient to another CUDA stream."""
    if not parameter.requires_grad:
        return False
    if has_gradient_hooks(parameter):
        return True
    # The node that accumulates its gradient outlives this line only if something else holds it.
    _node_metadata(parameter)[__name__] = True
    return __name__ in _node_metadata(parameter)


def _node_metadata(parameter: Tensor) -> Any:
    return get_gradient_edge(parameter).node.metadata


class Replayer:
    """Each epoch is captured anew, so it sees a new rate and whatever a callback has changed."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None

    def losses(self, step: Callable[[Batch], Tensor], batches: Iterable[Batch]) -> Iterator[Tensor]:
        """As ``map(step, batches)``."""
        inputs, replay = None, None
        for batch in batches:
            tensors = [batch.users, batch.positives, batch.negatives]
            if inputs is None:
                inputs = [tensor.clone() for tensor in tensors]
                with self._side_stream():  # Lazy set-up must happen before a capture.
                    loss = step(batch)
                yield loss
            elif batch.users.shape != inputs[0].shape:
                yield step(batch)
            else:
                replay = replay or self._captured(step, Batch(*inputs))
                torch._foreach_copy_(inputs, tensors)  # One launch, where copy_ would take three.
                yield replay()

    def _captured(self, step: Callable[[Batch], Tensor], batch: Batch) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph would empty the allocator's cache, which takes as long as many steps.
        with self._side_stream():
            pool = None if self._graph is None else self._graph.pool()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                loss = step(batch)
            finally:
                graph.capture_end()
        self._graph = graph

        def replay() -> Tensor:
            graph.replay()
            return loss.clone()

        return replay

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured."""
        main = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)
