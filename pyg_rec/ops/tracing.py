"""Detect tracing, under which code must use torch's own operators instead of our kernels."""

import torch


def is_traced() -> bool:
    """Return whether ``torch.compile``, ``torch.jit.trace`` or a ``torch.func`` transform runs."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
