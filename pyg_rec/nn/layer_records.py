"""Convert an encoder's arguments to plain data and back, including PyG's and torch's layers.

A layer's name in a file only selects among the classes listed here, and is never imported.
"""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from pyg_rec.nn.base import argument_names, is_plain_data, kept_arguments
from pyg_rec.nn.hooks import is_watched
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.storage.weights import load_weights, weights_of

_FUNCTIONS = {
    name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh")
} | {f"torch_{name}": getattr(torch, name) for name in ("relu", "sigmoid", "tanh")}
_HETERO_AGGRS = "sum", "mean", "min", "max", "cat", None  # HeteroConv calls torch's of that name.

# The errors that a constructor may raise when it is given wrong arguments.
NOT_REBUILT = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@cache
def _layers() -> dict[str, Any]:
    """Return the layer classes that a model file may name.

    Each conv accepts bipartite input. No class has an argument through which a damaged file could
    cause a long loop.
    """
    import torch_geometric.nn as pyg

    from pyg_rec.nn.conv import LightGCNConv, NGCFConv

    classes = (
        *(pyg.SAGEConv, pyg.GraphConv, pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv),
        *(pyg.ResGatedGraphConv, pyg.GeneralConv, pyg.LEConv, pyg.SimpleConv, pyg.GINConv),
        *(pyg.EdgeConv, pyg.HeteroConv, LightGCNConv, NGCFConv),
        *(nn.Sequential, nn.Linear, nn.Dropout, nn.Identity, nn.ReLU, nn.LeakyReLU, nn.PReLU),
        *(nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.Sigmoid, nn.Tanh),
    )
    return {cls.__name__: cls for cls in classes}


def value_record(value: Any) -> Any:
    """Return an argument as plain data, or raise ``ValueError`` if a file cannot hold it."""
    if is_scalar(value):
        return plain(value)
    if isinstance(value, list | tuple):
        return [value_record(part) for part in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: value_record(part) for key, part in value.items()}
    if _layers().get(type(value).__name__) is type(value):
        return _layer_record(value)
    for name, function in _FUNCTIONS.items():
        if value is function:
            return {"$function": name}
    raise ValueError(f"a model file cannot hold an argument of type {type(value).__name__}")


def restore_value(record: Any) -> Any:
    if isinstance(record, list):
        return [restore_value(part) for part in record]
    if not isinstance(record, dict):
        return record
    if "$function" in record:
        return _select(_FUNCTIONS, record["$function"])
    if "$layer" in record:
        return _layer(_select(_layers(), record["$layer"]), restore_value(record["arguments"]))
    return {key: restore_value(part) for key, part in record.items()}


def outline(module: nn.Module) -> dict[str, object]:
    """Summarise a module, to detect a layer that was replaced, reconfigured, tied or hooked."""
    layers = {
        f"layer {name or type(module).__name__}": (type(layer), _options(layer), is_watched(layer))
        for name, layer in module.named_modules()
    }
    trained = dict(module.named_parameters())
    weights = {
        f"weight {name}": (weight.shape, weight.dtype, name in trained)
        for name, weight in weights_of(module).items()
    }
    return {**layers, **weights}


def empty_weights(module: nn.Module) -> Tree:
    """Return meta tensors with the weights' shapes and dtypes. They take no memory."""
    return {
        name: torch.empty(weight.shape, dtype=weight.dtype, device="meta")
        for name, weight in weights_of(module).items()
    }


def _options(layer: nn.Module) -> Tree:
    return {
        name: value_record(value) if is_plain_data(value) else value
        for name, value in vars(layer).items()
        if (is_plain_data(value) or inspect.isroutine(value))
        and not name.startswith("_")
        and name != "training"
    }


def _layer_record(layer: nn.Module) -> Tree:
    for arguments in _possible_arguments(layer):
        record = {"$layer": type(layer).__name__, "arguments": value_record(arguments)}
        with suppress(*NOT_REBUILT):
            with torch.device("meta"):
                rebuilt = restore_value(record)
            load_weights(rebuilt, empty_weights(layer), assign=True)  # Initialises lazy layers.
            if outline(rebuilt) == outline(layer):
                return record
    raise ValueError(
        f"its {type(layer).__name__} layer cannot be rebuilt from its constructor's arguments; "
        "it may have a hook, shared weights or a changed attribute"
    )


def _possible_arguments(layer: Any) -> Iterator[Tree]:
    """Yield each set of arguments that may have built ``layer``.

    Few layers store a flag such as ``bias``, so both values of such a flag are tried.
    """
    import torch_geometric.nn as pyg

    if type(layer) is nn.Sequential:
        yield {"layers": list(layer)}
    elif type(layer) is pyg.HeteroConv:
        yield {"convs": list(layer.convs.items()), "aggr": layer.aggr}
    else:
        names = argument_names(type(layer))
        known = kept_arguments(layer) | {k: v for k, v in layer.named_children() if k in names}
        if isinstance(layer, pyg.MessagePassing):
            known["aggr"] = layer.aggr
        flags = {
            name: (argument.default, not argument.default)
            for name, argument in inspect.signature(type(layer).__init__).parameters.items()
            if isinstance(argument.default, bool) and not isinstance(known.get(name), bool)
        }
        for values in product(*flags.values()):
            yield known | dict(zip(flags, values, strict=True))


def _layer(cls: Any, arguments: Tree) -> nn.Module:
    import torch_geometric.nn as pyg

    if cls is nn.Sequential:
        return cls(*arguments["layers"])
    if unknown := arguments.keys() - {*argument_names(cls), "aggr"} | arguments.keys() & {"device"}:
        raise ValueError(f"its {cls.__name__} has the unknown argument {min(unknown)!r}")
    if cls is not pyg.HeteroConv:
        return cls(**arguments)
    if arguments["aggr"] not in _HETERO_AGGRS:
        raise ValueError(f"its HeteroConv has the unknown aggr {arguments['aggr']!r}")
    convs = {tuple(edge_type): conv for edge_type, conv in arguments["convs"]}
    with warnings.catch_warnings():  # PyG gave this warning when the user built the layer.
        warnings.filterwarnings("ignore", "There exist node types")
        return cls(convs, arguments["aggr"])


def _select(choices: Mapping[str, Any], name: str) -> Any:
    if name not in choices:
        raise ValueError(
            f"the file names the layer {name!r}, which this release does not know; upgrade pyg-rec"
        )
    return choices[name]
