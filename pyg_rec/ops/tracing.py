"""Whether torch is following the code, and so needs it in torch's own operators."""

import torch


def is_traced() -> bool:
    """By ``torch.compile``, ``torch.jit.trace``, or a transform of ``torch.func``."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
