"""Estimate the memory that training needs, before any is allocated. See docs/scale.md.

Every term errs low, so that only a job that cannot fit is refused.
"""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING

import torch
from torch import nn

from pyg_rec._devices import CPU
from pyg_rec._wording import argument, worded
from pyg_rec.data.graph import EDGE, ITEM, USER, edge_bytes, graph_size
from pyg_rec.nn.base import Encoder, declared_tables
from pyg_rec.nn.model import Model
from pyg_rec.ops.memory import in_gib, require_memory
from pyg_rec.recipes.holdout import VALIDATION_SHARE
from pyg_rec.sampling.base import SamplerMemory
from pyg_rec.training.distributed.columns import columns_are_apart
from pyg_rec.training.loop import Run
from pyg_rec.training.settings import TrainingSettings

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_MATRIX_BYTES = 8  # For each edge: a column and a value.
_ADVICE = {
    "weights": "narrow the vectors (embedding_dim), filter with {k}, or use more machines",
    "layers": "lower num_layers or embedding_dim, or use a SubgraphSampler",
    "edges": "filter with {k}, or keep only the latest interactions",
    "the validation split": "pass {epochs} or {val}, so that no split is needed",
    "a batch": "lower batch_size or the number of negatives",
}

Needs = Counter[str]  # Bytes, by the keys of _ADVICE.


def check_training_memory(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> None:
    """Raise ``MemoryError``, on every rank, if training cannot fit. ``model`` may be on meta."""
    users, items = graph_size(graph)
    job = f"training on {users:,} users, {items:,} items and {graph[EDGE].num_edges:,} interactions"
    needs = training_needs(model, graph, settings, run)
    refusal = None
    try:
        for device, parts in needs.items():
            _require(parts, job, device, run)
    except MemoryError as error:
        refusal = error
    refusals = [refusal] if run.group is None else run.group.all_gather(refusal)
    if first := next(filter(None, refusals), None):
        raise first


def training_needs(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> dict[torch.device, Needs]:
    """Return the bytes that one process needs on each device, beyond the graph and seen pairs."""
    weights = [weight for weight in model.parameters() if not nn.parameter.is_lazy(weight)]
    trained = sum(weight.nbytes for weight in weights if weight.requires_grad)
    arriving = sum(weight.nbytes for weight in weights if weight.device != run.device)
    tables = declared_tables(model.encoder).items()
    table_bytes = sum(table.nbytes for table, node_type in tables if node_type in (USER, ITEM))
    splits, sampler = run.validation is None and settings.epochs is None, settings.batch_sampler()
    num_edges = int(graph[EDGE].num_edges * (1 - VALIDATION_SHARE * splits))
    encoder = model.encoder if isinstance(model.encoder, Encoder) else Encoder()
    tables_in_a_step, propagates = encoder._step_memory()
    sampling = SamplerMemory.of(sampler, settings.batch_limit, num_edges)

    keeps_best = (splits or run.validation is not None) and settings.epochs != 1
    at_once = tables_in_a_step if sampling.full_pass else 1
    if sampling.whole_users:
        keeps_best &= settings.patience is not None  # An annealed run keeps its last weights.
        if settings.batch_limit >= num_edges:  # The loss holds two gradients for every node.
            at_once = max(at_once, 3 if propagates else 2)
    state = trained * (2 * (settings.optimizer in ("adam", "adamw")) + keeps_best)
    passing = max(at_once * table_bytes - trained, 0)
    needs = Counter(weights=arriving + state + trained, layers=passing)  # With the gradient.
    if run.group is not None and columns_are_apart(model, graph, settings, run.group):
        # The whole model, and the vectors that it gives, come together on every rank at the end.
        share = (needs.total() + trained - arriving) // run.group.size
        at_the_end = (1 + max(tables_in_a_step, 1)) * table_bytes
        needs = Counter(weights=max(share, at_the_end) - trained + arriving)

    needs["edges"] = num_edges * 2 * _MATRIX_BYTES if sampling.full_pass and propagates else 0
    needs["edges"] += sampling.edge_bytes
    needs["a batch"] = sampling.batch_bytes

    on_host = needs if run.device == CPU else Counter()
    graph_bytes = edge_bytes(graph) * num_edges // graph[EDGE].num_edges
    if splits:
        on_host["the validation split"] = graph_bytes + num_edges * _MATRIX_BYTES
    if run.device != CPU:
        needs["edges"] += graph_bytes
        on_host["weights"] = sum(weight.nbytes for weight in weights if weight.is_meta)
    return {run.device: needs, CPU: on_host}


def _require(parts: Needs, job: str, device: torch.device, run: Run) -> None:
    if not parts.total():
        return
    neighbors = 1 if run.group is None else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    sharing = neighbors if device == CPU else 1
    if sharing > 1:
        job += f", in {sharing} processes on one machine,"
    largest = [(name, size) for name, size in parts.most_common() if 10 * size >= parts.total()]
    names = {name: argument(name) for name in ("epochs", "val")}
    names["k"] = worded("KCore", "--min-interactions")
    advice = "; ".join(
        f"{in_gib(size * sharing)} is for {name}: {_ADVICE[name].format(**names)}"
        for name, size in largest
    )
    require_memory(parts.total() * sharing, job, advice, device)
