"""Convert a ``Model`` to plain data and back.

A record holds the class name and the constructor's arguments of the encoder and the decoder, and
their weights. A part that cannot be rebuilt is recorded by name only, under the key "own".
"""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_number
from pyg_rec._random import seeded
from pyg_rec._registry import find, look_up, registered_name
from pyg_rec.data.graph import graph_size
from pyg_rec.nn.base import argument_names, is_ours, takes_graph
from pyg_rec.nn.layer_records import (
    NOT_REBUILT,
    empty_weights,
    outline,
    restore_value,
    value_record,
)
from pyg_rec.nn.model import Model, without_wrappers
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.weights import load_attributes, load_weights, tensor_attributes, weights_of

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_ROLES = ("encoder", "decoder")
# Every release knows these encoders. Any other is also recorded as "own", so that its file can
# still serve recommendations where the class is not registered.
_FIRST_ENCODERS = ("Shallow", "LightGCN", "MeanGNN", "NGCF")
_WEIGHTLESS_LAYERS = 100


def module_record(model: Model, graph: HeteroData) -> Tree:
    model = without_wrappers(model)
    return {
        **{role: part_record(role, getattr(model, role), graph) for role in _ROLES},
        "popularity": float(model.popularity),
        "weights": weights_of(model),
        "trainable": {name: weight.requires_grad for name, weight in model.named_parameters()},
        **attributes_record(model),
    }


def attributes_record(module: nn.Module) -> Tree:
    """Record a module's tensor attributes, including those loaded for a ``MissingModule``."""
    attributes = vars(module).get("_stored_attributes") or tensor_attributes(module)
    return {"attributes": attributes} if attributes else {}


def architecture_record(model: Model, graph: HeteroData) -> Tree:
    """Return what identifies the model in a checkpoint."""
    record = {role: part_record(role, getattr(model, role), graph) for role in _ROLES}
    if {"own", "type"} <= (encoder := record["encoder"]).keys():
        # An older checkpoint has the name alone, and is compared only by the keys that it has.
        record |= {"encoder": {"own": encoder["own"]}, "encoder's config": encoder["arguments"]}
    return record


def restore_module(record: Tree, graph: HeteroData, supplied: Model | None) -> Model:
    """Return the ``supplied`` model with the file's weights, or else as much as can be built."""
    popularity = record["popularity"]
    check_number("popularity", popularity, zero=True)
    if supplied is not None:
        # An older file has the name of torch.compile's wrapper in its weights' names.
        weights = {re.sub(r"^(\w+)\._orig_mod", r"\1", n): w for n, w in record["weights"].items()}
        load_weights(without_wrappers(supplied), weights)
        load_attributes(without_wrappers(supplied), record.get("attributes", {}))
        supplied.popularity = popularity
        return supplied.eval()
    model = Model(*(_part_or_stand_in(role, record, graph) for role in _ROLES))
    model.popularity = popularity
    others = {n: w for n, w in record["weights"].items() if n.partition(".")[0] not in _ROLES}
    _hold_weights(model, others, record["trainable"])
    load_attributes(model, attributes := record.get("attributes", {}))
    if attributes.keys() - tensor_attributes(model).keys():
        vars(model)["_stored_attributes"] = attributes
    for name, weight in model.named_parameters():
        weight.requires_grad_(record["trainable"][name])
    return model.eval()


def part_record(role: str, part: Any, graph: HeteroData | None = None) -> Tree:
    """Record an encoder or a decoder. An encoder needs its ``graph``.

    The record has the class and its arguments if a trial shows that those rebuild ``part``.
    Otherwise it has only the name.
    """
    if isinstance(part, MissingModule):
        return part.record
    own, name = {"own": name_of(part)}, registered_name(role, part)
    if name is None:
        return own
    try:
        record: Tree = {"type": name, "arguments": _arguments_record(part)}
        weights = empty_weights(part) if is_ours(type(part)) else weights_of(part)
        actual = outline(part)
        rebuilt = outline(_build(type(part), role, record["arguments"], graph, weights))
        if differing := [key for key in actual | rebuilt if actual.get(key) != rebuilt.get(key)]:
            raise ValueError(f"the rebuilt {differing[0]} differs from the original")
    except NOT_REBUILT as error:
        if not is_ours(type(part)):  # A modified built-in part counts as custom code.
            warnings.warn(
                f"{name} cannot be rebuilt from its config(): {error}; make config() return all "
                "of the constructor's arguments, or pass the model as load(path, module=...)",
                stacklevel=1,
            )
        return own
    return record | own if role == "encoder" and name not in _FIRST_ENCODERS else record


def restore_part(role: str, record: Tree, size: Any, weights: Tree) -> nn.Module:
    """Build a registered encoder or decoder. For an encoder, ``size`` is its graph."""
    return _build(look_up(role, record["type"]), role, record["arguments"], size, weights)


def _part_or_stand_in(role: str, module: Tree, graph: HeteroData) -> nn.Module:
    record, weights = module[role], _under(role, module["weights"])
    if "own" not in record:
        return restore_part(role, record, graph, weights)
    if "type" in record and find(role, record["type"]):
        try:
            return restore_part(role, record, graph, weights)
        except NOT_REBUILT as error:  # Its class, or PyG, has changed. Serving needs neither.
            warnings.warn(
                f"the {role} {record['own']} could not be rebuilt: {error}. The model can still "
                "recommend; to update it, pass the model as load(path, module=...)",
                stacklevel=1,
            )
    return MissingModule(role, record, weights, _under(role, module["trainable"]))


def _arguments_record(part: Any) -> Tree:
    arguments = dict(part.config())
    if inspect.getfullargspec(type(part).__init__).varkw is None:
        # A subclass may inherit config(), and fix some of its parent's arguments.
        taken = argument_names(type(part))
        arguments = {name: value for name, value in arguments.items() if name in taken}
    if isinstance(arguments.get("alpha"), Tensor):  # LightGCN stores alpha with its weights.
        arguments["learned_alpha"] = isinstance(arguments.pop("alpha"), nn.Parameter)
    return value_record(arguments)


def _build(cls: Any, role: str, record: Tree, graph: Any, weights: Tree) -> nn.Module:
    """Build a part with these weights and their dtype, without changing the random state."""
    arguments = dict(record)
    # Even empty layers take time to build, so a damaged file must not ask for millions.
    most_layers = max(len(weights), weights.get("alpha", torch.empty(0)).numel())
    if is_ours(cls) and arguments.get("num_layers", 0) > most_layers + _WEIGHTLESS_LAYERS:
        raise ValueError(f"its {role} has more layers than weights")
    learned = {}
    if "alpha" in weights and arguments.pop("learned_alpha", False):
        shape = weights["alpha"].shape
        learned["alpha"] = nn.Parameter(torch.full(shape, 1 / shape.numel()))
    leading = () if role == "decoder" else (graph,) if takes_graph(cls) else graph_size(graph)
    if is_ours(cls):
        with torch.device("meta"):  # Meta tensors have shapes and take no memory.
            part = cls(*leading, **restore_value(arguments), **learned)
        load_weights(part, weights, assign=True)
        return part
    # A custom constructor may compute with real tensors, or tie weights that assign would untie.
    with seeded(0):
        part = cls(*leading, **restore_value(arguments), **learned)
    if len(dtypes := {one.dtype for one in weights.values() if one.is_floating_point()}) == 1:
        part.to(*dtypes)
    load_weights(part, weights)
    return part


def _under(role: str, by_name: Tree) -> Tree:
    prefix = f"{role}."
    return {n.removeprefix(prefix): v for n, v in by_name.items() if n.startswith(prefix)}


def name_of(code: object) -> str:
    """Return a name for messages and comparisons. It is never imported."""
    code = getattr(code, "func", code)
    return getattr(code, "__qualname__", type(code).__qualname__)


def not_supplied(role: str, name: str, keyword: str) -> ImportError:
    return ImportError(
        f"this operation needs the model's own {role}, {name}, but a model file holds no code; "
        f"supply it in Python with pyg_rec.load(path, {keyword}=...)"
    )


@dataclass(frozen=True)
class MissingFunction:
    setting: str
    name: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise not_supplied(self.setting, self.name, self.setting)


class MissingModule(nn.Module):
    """A placeholder for a part whose code is missing. It keeps the weights for the next save."""

    def __init__(
        self, role: str, record: Tree, weights: dict[str, Tensor], parameters: Collection[str]
    ) -> None:
        super().__init__()
        self.role, self.record, self.name = role, record, record["own"]
        _hold_weights(self, weights, parameters)

    def forward(self, *_: Any) -> NoReturn:
        raise not_supplied(self.role, self.name, "module")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


def _hold_weights(module: nn.Module, weights: Tree, parameters: Collection[str]) -> None:
    """Store weights under their dotted names, adding an empty module for each missing parent."""
    for path, weight in weights.items():
        *parents, leaf = path.split(".")
        owner: Any = module
        for parent in parents:
            owner = owner._modules.setdefault(parent, nn.Module())
        if path in parameters:
            owner._parameters[leaf] = nn.Parameter(weight, requires_grad=False)
        else:
            owner._buffers[leaf] = weight
