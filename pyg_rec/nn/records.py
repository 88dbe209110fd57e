"""A ``Model``: how to build its encoder and its decoder, and its weights."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_number
from pyg_rec.nn import (
    NGCF,
    CosineDecoder,
    DotDecoder,
    GMFDecoder,
    LightGCN,
    MeanGNN,
    MLPDecoder,
    Model,
    NeuMFDecoder,
    NGCFConv,
    Shallow,
)
from pyg_rec.nn.hooks import is_watched
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.storage.weights import load_weights, weights_of

_ROLES = ("encoder", "decoder")


def _attributes(*names: str) -> Callable[[Any], Tree]:
    return lambda part: {name: getattr(part, name) for name in names}


def _shallow(encoder: Shallow) -> Tree:
    return {"embedding_dim": encoder.user.size(1), "init_std": encoder.init_std}


def _stack(encoder: LightGCN | MeanGNN | NGCF) -> Tree:
    return _shallow(encoder.embedding) | {"num_layers": len(encoder.convs)}


def _lightgcn(encoder: LightGCN) -> Tree:
    return _stack(encoder) | {"learned_alpha": isinstance(encoder.alpha, nn.Parameter)}


def _ngcf(encoder: NGCF) -> Tree:
    arguments = _attributes("normalize_output", "message_dropout", "node_dropout")(encoder)
    for conv in encoder.modules():
        if isinstance(conv, NGCFConv):
            arguments |= {"negative_slope": conv.negative_slope, "bias": conv.lin1.bias is not None}
    return _stack(encoder) | arguments


# Each class under its name in a file, with the way to read its arguments back from an instance.
_PARTS: dict[str, dict[str, tuple[type[nn.Module], Callable[[Any], Tree]]]] = {
    "encoder": {
        "Shallow": (Shallow, _shallow),
        "LightGCN": (LightGCN, _lightgcn),
        "MeanGNN": (MeanGNN, _stack),
        "NGCF": (NGCF, _ngcf),
    },
    "decoder": {
        "DotDecoder": (DotDecoder, _attributes()),
        "CosineDecoder": (CosineDecoder, _attributes("temperature")),
        "GMFDecoder": (GMFDecoder, _attributes("embedding_dim")),
        "MLPDecoder": (MLPDecoder, _attributes("embedding_dim", "hidden_dims")),
        "NeuMFDecoder": (NeuMFDecoder, _attributes("gmf_dim", "mlp_dim", "hidden_dims")),
    },
}


def module_record(model: Model) -> Tree:
    return {
        **architecture_record(model),
        "popularity": float(model.popularity),
        "weights": weights_of(model),
        "trainable": {name: weight.requires_grad for name, weight in model.named_parameters()},
    }


def architecture_record(model: Model) -> Tree:
    return {role: part_record(role, getattr(model, role)) for role in _ROLES}


def restore_module(record: Tree, size: tuple[int, int], supplied: Model | None) -> Model:
    """The ``supplied`` model with the file's weights, or else as much as can be built."""
    popularity = record["popularity"]
    check_number("popularity", popularity, zero=True)
    if supplied is not None:
        load_weights(supplied, record["weights"])
        supplied.popularity = popularity
        return supplied.eval()
    parts = []
    for role in _ROLES:
        weights = _under(role, record["weights"])
        if "own" in record[role]:
            part: nn.Module = MissingModule(
                role, record[role]["own"], weights, _under(role, record["trainable"])
            )
        else:
            part = restore_part(role, record[role], size, weights)
        parts.append(part)
    model = Model(*parts)
    model.popularity = popularity
    for name, weight in model.named_parameters():
        weight.requires_grad_(record["trainable"][name])
    return model.eval()


def part_record(role: str, part: nn.Module) -> Tree:
    if isinstance(part, MissingModule):
        return {"own": part.name}
    for name, (kind, arguments_of) in _PARTS[role].items():
        if type(part) is not kind:
            continue
        with suppress(AttributeError):  # A layer that held an argument may have been replaced.
            arguments = {key: plain(value) for key, value in arguments_of(part).items()}
            record = {"type": name, "arguments": arguments}
            if _outline(_empty_part(role, record, (1, 1))) == _outline(part):
                return record
    return {"own": name_of(part)}


def _outline(part: nn.Module) -> list[object]:
    """What differs if one of our modules had a layer replaced, reconfigured or hooked."""
    layers = [
        (name, type(layer), _options(layer), is_watched(layer))
        for name, layer in part.named_modules()
    ]
    return [*layers, *(name for name, _ in part.named_parameters()), *part.state_dict()]


def _options(layer: nn.Module) -> Tree:
    return {
        name: value
        for name, value in vars(layer).items()
        if is_scalar(value) and not name.startswith("_") and name != "training"
    }


def restore_part(role: str, record: Tree, size: tuple[int, int], weights: Tree) -> nn.Module:
    """One of our own encoders or decoders, whose weights keep their type."""
    # Every layer has a weight, or a place in alpha. Each takes time to build, even when empty.
    if record["arguments"].get("num_layers", 0) > max(len(weights), len(weights.get("alpha", ()))):
        raise ValueError(f"its {role} has more layers than weights")
    part = _empty_part(role, record, size)
    load_weights(part, weights, assign=True)
    return part


def _empty_part(role: str, record: Tree, size: tuple[int, int]) -> nn.Module:
    """Shapes alone, which take no memory and draw no random number."""
    if record["type"] not in _PARTS[role]:
        raise ValueError(
            f"it has the {role} {record['type']!r}, which this release lacks; upgrade pyg-rec"
        )
    kind, arguments = _PARTS[role][record["type"]][0], dict(record["arguments"])
    if arguments.pop("learned_alpha", False):
        count = arguments["num_layers"] + 1
        arguments["alpha"] = nn.Parameter(torch.full((count,), 1 / count))
    with torch.device("meta"):
        return kind(*size, **arguments) if role == "encoder" else kind(**arguments)


def _under(role: str, by_name: Tree) -> Tree:
    prefix = f"{role}."
    return {n.removeprefix(prefix): v for n, v in by_name.items() if n.startswith(prefix)}


def name_of(code: object) -> str:
    """For messages and comparisons alone. It is never imported."""
    code = getattr(code, "func", code)
    return getattr(code, "__qualname__", type(code).__qualname__)


def not_supplied(role: str, name: str, keyword: str) -> ImportError:
    return ImportError(
        f"this needs the model's own {role}, {name}, and a model file holds no code; "
        f"supply it in Python with pyg_rec.load(path, {keyword}=...)"
    )


@dataclass(frozen=True)
class MissingFunction:
    setting: str
    name: str

    def __call__(self, *_: Any) -> NoReturn:
        raise not_supplied(self.setting, self.name, self.setting)


class MissingModule(nn.Module):
    """Keeps the weights of an encoder or a decoder, so that saving again loses nothing."""

    def __init__(
        self, role: str, name: str, weights: dict[str, Tensor], parameters: Collection[str]
    ) -> None:
        super().__init__()
        self.role, self.name = role, name
        for path, weight in weights.items():
            *parents, leaf = path.split(".")
            owner: nn.Module = self
            for parent in parents:
                if parent not in owner._modules:
                    owner._modules[parent] = nn.Module()
                owner = owner._modules[parent]  # type: ignore[assignment]
            if path in parameters:
                owner._parameters[leaf] = nn.Parameter(weight, requires_grad=False)
            else:
                owner._buffers[leaf] = weight

    def forward(self, *_: Any) -> NoReturn:
        raise not_supplied(self.role, self.name, "module")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"
