"""Dropout for whole embedding tables."""

import torch
from torch import Tensor

from pyg_rec.ops.tracing import is_traced

_LEVELS = 1 << 16


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Apply ``F.dropout``, with ``p`` rounded to 16 bits.

    On the CPU, torch draws one random number for each element, which takes longer than a layer's
    sparse product. This function draws one for every four elements.
    """
    if not training or p == 0:
        return x
    if not x.is_cpu or is_traced():
        return torch.nn.functional.dropout(x, p)
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    keep = bits.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return x * keep.to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped))
