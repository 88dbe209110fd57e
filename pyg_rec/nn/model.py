"""``Model``, which joins an encoder and a decoder, and the helpers that call its parts."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_edge_shape, check_number
from pyg_rec._hints import HeteroData
from pyg_rec.data.graph import ITEM, graph_size, with_edge_index
from pyg_rec.data.matrices import item_degrees, seen_matrix
from pyg_rec.data.subgraphs import is_subgraph
from pyg_rec.nn.decoders.base import PairDecoder, call_decoder, is_plain
from pyg_rec.nn.decoders.dot import DotDecoder
from pyg_rec.nn.encoders.shallow import Pair, distinct_nodes, take_nodes
from pyg_rec.ops.pair_dots import pair_dots


class Model(nn.Module):
    """Score (user, item) pairs with any encoder and any decoder.

    Pass the model to :func:`pyg_rec.fit`, or train it in your own loop.

    Args:
        encoder: A module that is called as ``z_user, z_item = encoder(graph)``. If its ``forward``
            also takes ``nodes=(users, items)``, it is asked for only the rows that a batch needs.
        decoder: A module that is called as ``logits = decoder(z_user, z_item, edge_label_index)``.
        popularity: The weight of a popularity bonus. In eval mode, each item's logits are raised by
            ``popularity * log(1 + n)``, where ``n`` is the item's number of users. This needs a
            :class:`DotDecoder` or a :class:`CosineDecoder`.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.nn import DotDecoder, LightGCN, Model, bpr_loss
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
        >>> model = Model(LightGCN(num_users=2, num_items=3), DotDecoder())
        >>> logits = model(graph, torch.tensor([[0, 0], [1, 2]]))  # User 0, with items 1 and 2.
        >>> logits.shape
        torch.Size([2])
        >>> bpr_loss(logits[:1], logits[1:]).backward()
    """

    def __init__(self, encoder: nn.Module, decoder: nn.Module, *, popularity: float = 0.0) -> None:
        super().__init__()
        for name, part in (("encoder", encoder), ("decoder", decoder)):
            if not isinstance(part, nn.Module):
                raise TypeError(f"{name} must be an instance of torch.nn.Module, got {part!r}")
        check_number("popularity", popularity, zero=True)
        if popularity and not getattr(decoder, "_is_dot_product", False):
            raise no_dot_product(decoder)
        self.encoder, self.decoder, self.popularity = encoder, decoder, popularity

    def reset_parameters(self) -> None:
        """Reset all learnable parameters of the encoder and the decoder."""
        from torch_geometric.nn.inits import reset

        reset(self.encoder)
        reset(self.decoder)

    def forward(self, graph: HeteroData, edge_label_index: Tensor) -> Tensor:
        """Encode the graph, and score the given pairs.

        Args:
            graph: The interaction graph.
            edge_label_index: The pairs, of shape ``[2, pairs]``, with users in row 0.

        Returns:
            The logits, of shape ``[pairs]``.
        """
        check_edge_shape("edge_label_index", edge_label_index)
        logits = score_items(self, graph, edge_label_index[0], edge_label_index[1])
        if self.training or not self.popularity:
            return logits
        return logits + self.popularity * log_degrees(graph).to(logits)[edge_label_index[1]]


def score_items(model: Model, graph: HeteroData, users: Tensor, items: Tensor) -> Tensor:
    """Return the logits of ``users`` [B] with ``items`` [B] or [B, M], shaped as ``items``."""
    decoder = model.decoder
    # A custom decoder may use the indices themselves, so it gets whole tables and global indices.
    if not (isinstance(decoder, PairDecoder) and is_plain(decoder)):
        pairs = pair_index(users, items)
        return call_decoder(decoder, *encode(model, graph), pairs).view(items.shape)
    if type(decoder) is DotDecoder and items.dim() == 2 and items.is_cpu:
        # On a GPU, the host would have to wait for the number of distinct items.
        distinct, slots = distinct_nodes(items, graph_size(graph)[1])
        z_user, z_item = encode(model, graph, (users, distinct))
        decoder._check_width(z_user, z_item, z_user.size(1))
        return pair_dots(z_user, z_item, slots)
    z_user, z_item = encode(model, graph, (users, items.flatten()))
    if items.dim() == 1:
        return decoder.logits(z_user, z_item)
    return decoder.logits(z_user.unsqueeze(1), z_item.unflatten(0, items.shape))


def pair_index(users: Tensor, items: Tensor) -> Tensor:
    """Return the ``edge_label_index`` of ``users`` [B] with their ``items``, [B] or [B, M]."""
    owners = users if items.dim() == 1 else users[:, None].expand_as(items)
    return torch.stack([owners.flatten(), items.flatten()])


def unwrap_compiled(model: Any) -> Any:
    """Return the ``Model`` in ``torch.compile(model)``, compiled in place with the same options.

    Anything else is returned as it is.
    """
    inner = _unwrapped(model)
    if inner is model or not isinstance(inner, Model):
        return model
    inner._compiled_call_impl = model.dynamo_ctx(inner._call_impl)
    return inner


def without_wrappers(model: Model) -> Model:
    """Return a view of the model whose parts are taken out of ``torch.compile``'s wrappers."""
    view = copy.copy(model)
    view._modules = {name: _unwrapped(part) for name, part in model._modules.items()}
    return view


def _unwrapped(module: Any) -> Any:
    return getattr(module, "_modules", {}).get("_orig_mod", module)


def encode(model: Model, graph: HeteroData, nodes: Pair | None = None) -> Pair:
    if nodes is not None and _takes_nodes(type(_unwrapped(model.encoder)).forward):
        return _checked(model.encoder(graph, nodes=nodes), (len(nodes[0]), len(nodes[1])))
    return take_nodes(_checked(model.encoder(graph), graph_size(graph)), nodes)


def log_degrees(graph: HeteroData) -> Tensor:
    if is_subgraph(graph):
        return graph[ITEM].whole_degree.log1p()
    return item_degrees(seen_matrix(with_edge_index(graph))).log1p()


def no_dot_product(decoder: nn.Module) -> ValueError:
    return ValueError(
        f"popularity needs a DotDecoder or a CosineDecoder with no hook, got {decoder!r:.60}; "
        "use one of those decoders, or set popularity=0"
    )


def _takes_nodes(forward: Callable[..., object]) -> bool:
    # inspect.signature is too slow for every step.
    code = getattr(inspect.unwrap(forward), "__code__", None)
    return (
        code is not None
        and "nodes" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )


def _checked(z: object, rows: tuple[int, int]) -> Pair:
    if not (isinstance(z, (tuple, list)) and len(z) == 2):
        raise TypeError(f"an encoder must return (z_user, z_item), got {type(z).__name__}")
    if z[0].dim() != 2 or z[1].dim() != 2 or (z[0].size(0), z[1].size(0)) != rows:
        raise ValueError(
            f"the encoder must return embeddings of shape [{rows[0]}, width] for users and "
            f"[{rows[1]}, width] for items, got {list(z[0].shape)} and {list(z[1].shape)}"
        )
    return z[0], z[1]
