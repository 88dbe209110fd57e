"""A module's weights, as a file holds them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_LIBRARIES = ("torch", "torch_geometric", "pyg_rec")


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    return storable(module.state_dict())


def storable(state: Mapping[str, object]) -> dict[str, Tensor]:
    """The dense tensors. Sparse buffers and other state are left to the module's constructor."""
    return {
        name: value
        for name, value in state.items()
        if isinstance(value, Tensor) and value.layout == torch.strided
    }


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], *, assign: bool = False) -> None:
    state = module.state_dict()
    for name in storable(state):
        del state[name]
    try:
        module.load_state_dict({**state, **weights}, assign=assign)
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"its weights do not fit the module. {cause}") from error


def own_modules(module: nn.Module) -> dict[str, nn.Module]:
    """Return the parts of ``module`` whose classes are the user's, by their paths."""
    return {
        path: part for path, part in module.named_modules() if not is_from_a_library(type(part))
    }


def is_from_a_library(code: object) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] in _LIBRARIES


def tensor_attributes(module: nn.Module) -> dict[str, Tensor]:
    """Return what the user's modules keep outside their ``state_dict``, such as a projection."""
    found = {
        f"{path}.{name}".lstrip("."): value
        for path, part in own_modules(module).items()
        for name, value in vars(part).items()
        if isinstance(value, Tensor) and value.is_floating_point() and value.grad_fn is None
    }
    return storable(found)


def load_attributes(module: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Restore tensor attributes, since a constructor may draw different ones at random."""
    for name, built in tensor_attributes(module).items():
        if name in stored and stored[name].shape == built.shape:
            path, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(path), leaf, stored[name].to(built))
