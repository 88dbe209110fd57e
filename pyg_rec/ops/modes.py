"""Context managers that make results independent of the caller's autocast and grad modes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off autocast, under which scores tie and training reads stale cached weights."""
    if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
        yield  # Entering autocast would add noticeably to the latency of a single request.
        return
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def training_mode() -> Iterator[None]:
    """Turn off autocast, ``no_grad`` and ``inference_mode``."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision():
        yield
