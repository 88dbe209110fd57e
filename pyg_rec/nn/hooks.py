"""Whether a module may be fused away, or something is watching it."""

from torch import nn
from torch.nn.modules import module as torch_module
from torch_geometric.nn import MessagePassing

_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MESSAGE_HOOKS = (
    "_message_forward_pre_hooks",
    "_message_forward_hooks",
    "_aggregate_forward_pre_hooks",
    "_aggregate_forward_hooks",
)
_PROPAGATE_HOOKS = (
    "_propagate_forward_pre_hooks",
    "_propagate_forward_hooks",
    "_message_and_aggregate_forward_pre_hooks",
    "_message_and_aggregate_forward_hooks",
)


def messages_are_watched(conv: MessagePassing) -> bool:
    """Whether an explain mask or a hook needs one message for each edge."""
    return bool(conv.explain) or any(getattr(conv, name) for name in _MESSAGE_HOOKS)


def is_watched(module: nn.Module) -> bool:
    """Whether skipping a call of ``module`` would skip a hook or an explain mask."""
    for name in _MODULE_HOOKS:
        if getattr(module, name) or getattr(torch_module, f"_global{name}"):
            return True
    return isinstance(module, MessagePassing) and (
        messages_are_watched(module) or any(getattr(module, name) for name in _PROPAGATE_HOOKS)
    )
