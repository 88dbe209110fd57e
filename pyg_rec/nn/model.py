"""An encoder and a decoder."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn.inits import reset

from pyg_rec._checks import check_edge_shape
from pyg_rec._devices import module_device
from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.data.placing import graph_on
from pyg_rec.nn.decoders.base import PairDecoder, call_decoder, decoder_scorer, is_plain
from pyg_rec.nn.decoders.dot import DotDecoder
from pyg_rec.nn.encoders.shallow import Pair, distinct_nodes, take_nodes
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.scoring.scorer import Scorer


class Model(nn.Module):
    """Scores pairs with any encoder and any decoder.

    Args:
        encoder: A module with ``z_user, z_item = encoder(graph)``. If its ``forward`` also takes
            ``nodes=(users, items)``, it is asked for a batch's rows alone.
        decoder: A module with ``logits = decoder(z_user, z_item, edge_label_index)``.
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        for name, part in (("encoder", encoder), ("decoder", decoder)):
            if not isinstance(part, nn.Module):
                raise TypeError(f"{name} must be an instance of torch.nn.Module, got {part!r}")
        self.encoder, self.decoder = encoder, decoder

    def reset_parameters(self) -> None:
        reset(self.encoder)
        reset(self.decoder)

    def forward(self, graph: HeteroData, edge_label_index: Tensor) -> Tensor:
        """One logit for each (user, item) column of ``edge_label_index``."""
        check_edge_shape("edge_label_index", edge_label_index)
        return score_items(self, graph, edge_label_index[0], edge_label_index[1])


def score_items(model: Model, graph: HeteroData, users: Tensor, items: Tensor) -> Tensor:
    """Logits in the shape of ``items``: [B] or [B, M], for ``users`` [B]."""
    decoder = model.decoder
    # Another decoder may read the indices themselves, so it gets whole tables and true indices.
    if not (isinstance(decoder, PairDecoder) and is_plain(decoder)):
        owners = users if items.dim() == 1 else users[:, None].expand_as(items)
        pairs = torch.stack([owners.flatten(), items.flatten()])
        return call_decoder(decoder, *encode(model, graph), pairs).view(items.shape)
    if type(decoder) is DotDecoder and items.dim() == 2 and items.is_cpu:
        # On a GPU, the host would have to wait for the number of distinct items.
        distinct, slots = distinct_nodes(items, graph_size(graph)[1])
        z_user, z_item = encode(model, graph, (users, distinct))
        decoder._check_width(z_user, z_item, z_user.size(1))
        return pair_dots(z_user, z_item, slots)
    z_user, z_item = encode(model, graph, (users, items.flatten()))
    if items.dim() == 1:
        return decoder.score(z_user, z_item)
    return decoder.score(z_user.unsqueeze(1), z_item.unflatten(0, items.shape))


def encode(model: Model, graph: HeteroData, nodes: Pair | None = None) -> Pair:
    if nodes is not None and _takes_nodes(type(model.encoder).forward):
        return _checked(model.encoder(graph, nodes=nodes), (len(nodes[0]), len(nodes[1])))
    return take_nodes(_checked(model.encoder(graph), graph_size(graph)), nodes)


def model_scorer(model: Model, graph: HeteroData) -> Scorer:
    """A snapshot of ``model`` in eval mode, with its embeddings propagated once, on its device."""
    graph = beside(model, graph)
    with _inference(model):
        z_user, z_item = (z.detach().clone() for z in encode(model, graph))
        return decoder_scorer(model.decoder, z_user, z_item)


def materialize(model: Model, graph: HeteroData) -> None:
    """Give lazy layers, such as ``SAGEConv(-1, 64)``, their shapes."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        graph = beside(model, graph)
        with _inference(model):
            model(graph, graph[EDGE].edge_index[:, :1].long())


def beside(model: Model, graph: HeteroData) -> HeteroData:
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


def _takes_nodes(forward: Callable[..., object]) -> bool:
    # inspect.signature is too slow for every step.
    code = getattr(inspect.unwrap(forward), "__code__", None)
    return (
        code is not None
        and "nodes" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )


def _checked(z: object, rows: tuple[int, int]) -> Pair:
    if not (isinstance(z, tuple | list) and len(z) == 2):
        raise TypeError(f"an encoder must return (z_user, z_item), got {type(z).__name__}")
    if z[0].dim() != 2 or z[1].dim() != 2 or (z[0].size(0), z[1].size(0)) != rows:
        raise ValueError(
            f"the encoder must return [{rows[0]}, width] for users and [{rows[1]}, width] for "
            f"items, got {list(z[0].shape)} and {list(z[1].shape)}"
        )
    return z[0], z[1]
