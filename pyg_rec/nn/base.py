"""Optional base classes that let ``load`` rebuild an encoder or a decoder from a model file."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from pyg_rec.storage.values import is_scalar

T = TypeVar("T")


class Encoder(nn.Module):
    """Compute user and item embeddings from a graph, as ``z_user, z_item = encoder(graph)``.

    This base class is optional: any module with that call can be trained as an encoder. A subclass
    that is decorated with :func:`pyg_rec.register` is also rebuilt by ``load``, as
    ``cls(num_users, num_items, **config)``. If the constructor's first argument is named ``graph``,
    it is rebuilt as ``cls(graph, **config)``.

    Attributes:
        num_hops: How many hops of neighbours a node's embedding depends on, or ``None`` if that is
            not known. ``fit`` refuses a ``SubgraphSampler`` that samples fewer hops.
        uses_weights: Whether the encoder reads the graph's ``edge_weight``. If it does not,
            ``fit`` warns that a weighted graph's weights are ignored.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.nn import Encoder, Shallow
        >>> class Bounded(Encoder):
        ...     num_hops = 0
        ...
        ...     def __init__(self, num_users, num_items, width=8):
        ...         super().__init__()
        ...         self.width, self.embedding = width, Shallow(num_users, num_items, width)
        ...
        ...     def forward(self, graph):
        ...         return tuple(z.tanh() for z in self.embedding(graph))
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
        >>> encoder = Bounded(2, 3, width=4)
        >>> [z.shape for z in encoder(graph)]
        [torch.Size([2, 4]), torch.Size([3, 4])]
        >>> encoder.config()
        {'width': 4}
    """

    num_hops: int | None = None
    uses_weights: bool = True

    def config(self) -> dict[str, Any]:
        """Return the keyword arguments with which ``load`` rebuilds this encoder.

        By default, these are the constructor's arguments that the encoder stores in attributes of
        the same names. If you override this method, each value must be a number, a string,
        ``None``, or a list or a dict of those.

        Returns:
            The arguments by name, without the graph and the numbers of users and items.

        Example:
            >>> from pyg_rec.nn import Shallow
            >>> Shallow(2, 3, embedding_dim=8).config()
            {'init_std': 0.1, 'embedding_dim': 8}
        """
        names = argument_names(type(self), leading=True)
        given = names[:1] if takes_graph(type(self)) else names[:2]
        return {name: value for name, value in kept_arguments(self).items() if name not in given}

    def node_tables(self) -> dict[str, str]:
        """Name the parameters that have one row for each node, such as embedding tables.

        ``update`` adds a row to these tables for each new node. It recognises a table of users or
        items that is not named here by its number of rows, so override this method where that
        number is ambiguous. Also name a table of another node type, such as ``"item_category"``,
        unless a factory or a recipe builds the model. Its new rows start at the mean of the others.

        Returns:
            A dict from each parameter's name, as in ``named_parameters()``, to its node type.

        Example:
            >>> from pyg_rec.nn import LightGCN
            >>> LightGCN(2, 3).node_tables()
            {'embedding.user': 'user', 'embedding.item': 'item'}
        """
        return {}

    def _step_memory(self) -> tuple[int, bool]:
        """Describe the least memory that a training step needs.

        Returns how many [nodes, width] tensors it holds, and whether it builds adjacency matrices.
        """
        return 1, False

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "encoder", cls.__name__


class Decoder(nn.Module):
    """Score pairs from embeddings, as ``logits = decoder(z_user, z_item, edge_label_index)``.

    This base class is optional: any module with that call can be trained as a decoder. A subclass
    that is decorated with :func:`pyg_rec.register` is also rebuilt by ``load``, as
    ``cls(**config)``.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import Decoder
        >>> class Distance(Decoder):
        ...     def forward(self, z_user, z_item, edge_label_index):
        ...         users, items = edge_label_index
        ...         return -(z_user[users] - z_item[items]).norm(dim=1)
        >>> z_user, z_item = torch.zeros(1, 2), torch.tensor([[3.0, 4.0], [0.0, 1.0]])
        >>> Distance()(z_user, z_item, torch.tensor([[0, 0], [0, 1]]))
        tensor([-5., -1.])
    """

    def config(self) -> dict[str, Any]:
        """Return the keyword arguments with which ``load`` rebuilds this decoder.

        By default, these are the constructor's arguments that the decoder stores in attributes of
        the same names. If you override this method, each value must be a number, a string,
        ``None``, or a list or a dict of those.

        Returns:
            The arguments by name.

        Example:
            >>> from pyg_rec.nn import CosineDecoder
            >>> CosineDecoder(temperature=0.2).config()
            {'temperature': 0.2}
        """
        return kept_arguments(self)

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "decoder", cls.__name__


def tables_within(module: nn.Module) -> dict[str, str]:
    """Return the ``node_tables`` of the encoders that are direct children of ``module``."""
    return {
        f"{prefix}.{name}": node_type
        for prefix, part in module.named_children()
        if isinstance(part, Encoder)
        for name, node_type in part.node_tables().items()
    }


def declared_tables(module: nn.Module) -> dict[Tensor, str]:
    """Return the node type of each table that any encoder in ``module`` names."""
    tables = {}
    for encoder in (part for part in module.modules() if isinstance(part, Encoder)):
        for name, node_type in encoder.node_tables().items():
            if not isinstance(table := _attribute(encoder, name), Tensor):
                raise ValueError(
                    f"{type(encoder).__name__}.node_tables() must name its parameters as "
                    f"named_parameters() does, got {name!r}"
                )
            tables[table] = node_type
    return tables


def _attribute(owner: object, path: str) -> object:
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def argument_names(cls: type[nn.Module], *, leading: bool = False) -> list[str]:
    """Return the names of the constructor's arguments, or of its ``leading`` positional ones."""
    arguments = inspect.getfullargspec(inspect.unwrap(cls.__init__))
    return arguments.args[1:] + ([] if leading else arguments.kwonlyargs)


def takes_graph(cls: type[nn.Module]) -> bool:
    return argument_names(cls, leading=True)[:1] == ["graph"]


def kept_arguments(module: nn.Module) -> dict[str, Any]:
    """Return the constructor's arguments that ``module`` has as plain attributes."""
    found = {name: getattr(module, name, module) for name in argument_names(type(module))}
    return {name: value for name, value in found.items() if is_plain_data(value)}


def is_plain_data(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain_data(part) for key, part in value.items())
    return all(map(is_plain_data, value)) if isinstance(value, list | tuple) else is_scalar(value)


def is_ours(code: object) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] == "pyg_rec"


def overridable(compute: Callable[[Any], T]) -> T:
    """Make a property that a subclass's constructor can still assign to."""
    return cast(T, _Overridable(compute))


class _Overridable(cached_property[Any]):
    """It caches nothing. The base class makes documentation tools list it as an attribute."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self.func(instance)
