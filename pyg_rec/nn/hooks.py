"""Detect hooks and explain masks, which a fused shortcut would skip.

A module that has either is called "watched". These checks run for every layer at every step, so
they spell out each kind of hook instead of looping over names.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import nn
from torch.nn.modules import module as torch_module

if TYPE_CHECKING:
    from torch_geometric.nn import MessagePassing


def messages_are_watched(conv: MessagePassing) -> bool:
    """Whether an explain mask or a hook needs one message for each edge."""
    return bool(
        conv.explain
        or conv._message_forward_pre_hooks
        or conv._message_forward_hooks
        or conv._aggregate_forward_pre_hooks
        or conv._aggregate_forward_hooks
    )


def is_watched(module: nn.Module) -> bool:
    """Whether skipping a call of ``module`` would skip a hook or an explain mask."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
        or (_passes_messages(module) and _propagation_is_watched(module))
    )


def _passes_messages(module: nn.Module) -> bool:
    return hasattr(type(module), "register_message_forward_hook")


def _propagation_is_watched(conv: MessagePassing) -> bool:
    return bool(
        messages_are_watched(conv)
        or conv._propagate_forward_pre_hooks
        or conv._propagate_forward_hooks
        or conv._message_and_aggregate_forward_pre_hooks
        or conv._message_and_aggregate_forward_hooks
    )
