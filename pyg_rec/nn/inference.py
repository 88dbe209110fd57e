"""A ``Model`` outside training: as a ``Scorer``, and run once for its lazy layers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._devices import module_device
from pyg_rec.data.graph import EDGE, ITEM, REV_EDGE, USER, graph_on
from pyg_rec.data.matrices import item_degrees, seen_matrix
from pyg_rec.nn.decoders.ranking import decoder_scorer
from pyg_rec.nn.model import Model, encode, log_degrees, no_dot_product
from pyg_rec.scoring.base import BaseScorer, Embeddings
from pyg_rec.scoring.dot import DotScorer

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def model_scorer(model: Model, graph: HeteroData) -> BaseScorer:
    """A snapshot of ``model`` in eval mode, with its embeddings propagated once, on its device."""
    _check_forward(model)
    graph = _beside(model, graph)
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
    """Call a recipe's ``scorer`` in eval mode and with no gradient, as the usual one works."""
    graph = _beside(model, graph)
    with _inference(model):
        scorer = hook(model, graph)
    if not isinstance(scorer, BaseScorer):
        raise TypeError(f"scorer must return a pyg_rec.recipes.BaseScorer, got {scorer!r:.60}")
    return scorer


def described_nodes(model: Model, graph: HeteroData) -> dict[str, Tensor]:
    """Return, by node type, the nodes with no interactions whose side information is read.

    Any module may be an encoder, so this finds out by trial: it withholds those nodes' ``x`` and
    their other edges, and sees whose embeddings change.
    """
    seen, bare, candidates = seen_matrix(graph), copy.copy(graph), {}
    for side, counts in ((USER, seen.row_lengths()), (ITEM, item_degrees(seen))):
        is_new, has_data = counts == 0, torch.zeros(len(counts), dtype=torch.bool)
        if not is_new.any():
            continue
        x = graph[side].get("x")
        if isinstance(x, Tensor) and x.layout == torch.strided and len(x) == len(counts):
            has_data |= x.reshape(len(x), -1).ne(0).any(1)
            bare[side].x = x.index_fill(0, is_new.nonzero()[:, 0], 0)
        for way, store in bare.edge_items():
            for end in (0, 1):
                if way[2 * end] == side and way not in (EDGE, REV_EDGE) and "edge_index" in store:
                    # The edges go to a known node, since a layer may have a weight for each.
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
        pairs = [[z.cpu().clone() for z in encode(model, _beside(model, g))] for g in (bare, graph)]
    changed = {
        side: ~without.isclose(z).all(1)
        for side, without, z in zip((USER, ITEM), *pairs, strict=True)
    }
    found = {side: (mask & changed[side]).nonzero()[:, 0] for side, mask in candidates.items()}
    return {side: nodes for side, nodes in found.items() if len(nodes)}


def with_popularity(z: Embeddings, graph: HeteroData, weight: float) -> DotScorer:
    """The term is one more column, so the scores stay a dot product."""
    z_user = F.pad(z.users, (0, 1), value=weight)
    return DotScorer(z_user, torch.column_stack([z.items, log_degrees(graph).to(z_user)]))


def materialize(model: Model, graph: HeteroData) -> None:
    """Give lazy layers, such as ``SAGEConv(-1, 64)``, their shapes."""
    _check_forward(model)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        graph = _beside(model, graph)
        with _inference(model):
            model(graph, graph[EDGE].edge_index[:, :1].long())


def _check_forward(model: Model) -> None:
    if type(model).forward is not Model.forward:
        raise TypeError(
            f"{type(model).__name__}.forward would never run, since fit and evaluate call the "
            "encoder and the decoder apart; move its work into one of those"
        )


def _beside(model: Model, graph: HeteroData) -> HeteroData:
    """``graph``, on the device that ``model`` is on."""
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
