"""A module's weights, as a file holds them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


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
