"""Run a ``Model`` outside training: turn it into a scorer, or initialise its lazy layers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._devices import module_device
from pyg_rec._random import seeded
from pyg_rec.data.graph import EDGE, ITEM, REV_EDGE, USER, graph_on
from pyg_rec.data.matrices import item_degrees, seen_matrix
from pyg_rec.nn.decoders.ranking import decoder_scorer
from pyg_rec.nn.model import Model, encode, log_degrees, no_dot_product
from pyg_rec.scoring.base import BaseScorer, Embeddings
from pyg_rec.scoring.dot import DotScorer

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def model_scorer(model: Model, graph: HeteroData) -> BaseScorer:
    """Return a scorer on the model's device: a snapshot of its embeddings in eval mode."""
    _check_forward(model)
    graph = _on_model_device(model, graph)
    with _inference(model):
        z_user, z_item = (z.detach().clone() for z in encode(model, graph))
        scorer = decoder_scorer(model.decoder, z_user, z_item)
    if not model.popularity:
        return scorer
    embeddings = scorer.embeddings()
    if embeddings is None or embeddings.score != "dot product":
        raise no_dot_product(model.decoder)
    return with_popularity(embeddings, graph, model.popularity)


def call_scorer_hook(
    hook: Callable[[Model, HeteroData], BaseScorer], model: Model, graph: HeteroData
) -> BaseScorer:
    """Call a recipe's ``scorer`` method in eval mode and under ``no_grad``."""
    graph = _on_model_device(model, graph)
    with _inference(model):
        scorer = hook(model, graph)
    if not isinstance(scorer, BaseScorer):
        raise TypeError(
            f"a recipe's scorer must return a pyg_rec.recipes.BaseScorer, got {scorer!r:.60}; "
            "for embeddings, return DotScorer(z_user, z_item)"
        )
    return scorer


def described_nodes(model: Model, graph: HeteroData) -> dict[str, Tensor]:
    """Return, by node type, the cold-start nodes whose embeddings depend on side information.

    Any module may be an encoder, so this is found by experiment: remove the features ``x`` and the
    other edges of the nodes with no interactions, and see whose embeddings change.
    """
    seen, masked, candidates = seen_matrix(graph), copy.copy(graph), {}
    for side, counts in ((USER, seen.row_lengths()), (ITEM, item_degrees(seen))):
        is_new, has_data = counts == 0, torch.zeros(len(counts), dtype=torch.bool)
        if not is_new.any():
            continue
        x = graph[side].get("x")
        if isinstance(x, Tensor) and x.layout == torch.strided and len(x) == len(counts):
            has_data |= x.reshape(len(x), -1).ne(0).any(1)
            masked[side].x = x.index_fill(0, is_new.nonzero()[:, 0], 0)
        for edge_type, store in masked.edge_items():
            for end in (0, 1):
                if (
                    edge_type[2 * end] == side
                    and edge_type not in (EDGE, REV_EDGE)
                    and "edge_index" in store
                ):
                    # Redirect the edges and keep their number: a layer may have a weight for each.
                    edges = torch.stack([*store.edge_index])
                    has_data[edges[end]] = True
                    edges[end].masked_fill_(is_new[edges[end]], int(counts.argmax()))
                    store.edge_index = edges
        if (has_data & is_new).any():
            candidates[side] = has_data & is_new
    if not candidates:
        return {}
    with _inference(model):
        # Copied, since an encoder may write each result over the last.
        pairs = [
            [z.cpu().clone() for z in encode(model, _on_model_device(model, g))]
            for g in (masked, graph)
        ]
    changed = {
        side: ~without.isclose(z).all(1)
        for side, without, z in zip((USER, ITEM), *pairs, strict=True)
    }
    found = {side: (mask & changed[side]).nonzero()[:, 0] for side, mask in candidates.items()}
    return {side: nodes for side, nodes in found.items() if len(nodes)}


def changes_with_features(model: Model, graph: HeteroData, side: str, x: Tensor) -> bool:
    """Return whether any embedding changes if the features of ``side`` are replaced by ``x``."""
    other, results = copy.copy(graph), []
    other[side].x = x
    for one in (other, graph):
        with _inference(model), seeded(0, module_device(model)):
            results.append([z.clone() for z in encode(model, _on_model_device(model, one))])
    return not all(a.allclose(b, equal_nan=True) for a, b in zip(*results, strict=True))


def with_popularity(z: Embeddings, graph: HeteroData, weight: float) -> DotScorer:
    """Add the popularity term as one more column, so that the scores stay a dot product."""
    z_user = F.pad(z.users, (0, 1), value=weight)
    return DotScorer(z_user, torch.column_stack([z.items, log_degrees(graph).to(z_user)]))


def materialize(model: Model, graph: HeteroData) -> None:
    """Give lazy layers, such as ``SAGEConv(-1, 64)``, their shapes."""
    _check_forward(model)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        graph = _on_model_device(model, graph)
        with _inference(model):
            model(graph, graph[EDGE].edge_index[:, :1].long())


def _check_forward(model: Model) -> None:
    if type(model).forward is not Model.forward:
        raise TypeError(
            f"{type(model).__name__}.forward would never run, since fit and evaluate call the "
            "encoder and the decoder separately; move that code into the encoder or the decoder"
        )


def _on_model_device(model: Model, graph: HeteroData) -> HeteroData:
    return graph_on(graph, module_device(model, graph[EDGE].edge_index.device))


@contextmanager
def _inference(model: Model) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training
