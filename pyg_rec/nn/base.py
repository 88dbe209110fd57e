"""The optional base classes through which an encoder or a decoder describes itself."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from pyg_rec.storage.values import is_scalar

T = TypeVar("T")


class Encoder(nn.Module):
    """An optional base class for a module with ``z_user, z_item = encoder(graph)``.

    Any module can be trained as an encoder. A subclass of this one that is decorated with
    :func:`pyg_rec.register` is also rebuilt by ``load``, as ``cls(num_users, num_items, **config)``
    or, if its constructor's first argument is named ``graph``, as ``cls(graph, **config)``.

    Attributes:
        num_hops: How many edges away from a node its embedding reads, or ``None`` if that is not
            known. A ``SubgraphSampler`` that reaches less far is refused.
        uses_weights: Whether it reads the graph's ``edge_weight``. If it does not, ``fit`` warns
            that a weighted graph's weights are ignored.
    """

    num_hops: int | None = None
    uses_weights: bool = True

    def config(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments, other than the graph or its size.

        By default, these are the arguments that are kept in attributes of the same names. A value
        may be a number, a string, ``None``, or a list or a dictionary of those.
        """
        names = argument_names(type(self), leading=True)
        given = names[:1] if takes_graph(type(self)) else names[:2]
        return {name: value for name, value in kept_arguments(self).items() if name not in given}

    def node_tables(self) -> dict[str, str]:
        """Return the node type of each parameter that has a row for every node, by its name.

        ``update`` adds rows to the ``"user"`` and ``"item"`` tables, and leaves any other type's
        alone. It recognises a table that is not named here by its number of rows.
        """
        return {}

    def _step_memory(self) -> tuple[int, bool]:
        """Return lower bounds on a step: its [nodes, width] tensors, and if it builds matrices."""
        return 1, False

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "encoder", cls.__name__


class Decoder(nn.Module):
    """An optional base class for a module with ``logits = decoder(z_user, z_item, pairs)``.

    Any module can be trained as a decoder. A subclass of this one that is decorated with
    :func:`pyg_rec.register` is also rebuilt by ``load``, as ``cls(**config)``.
    """

    def config(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments, as :meth:`Encoder.config` does."""
        return kept_arguments(self)

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "decoder", cls.__name__


def tables_within(module: nn.Module) -> dict[str, str]:
    """Return the ``node_tables`` of the encoders that are direct parts of ``module``."""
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


class _Overridable:
    def __init__(self, compute: Callable[[Any], object]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type) -> object:
        return self if instance is None else self._compute(instance)
