"""Results that do not depend on the mode that the caller has put torch in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Leave the caller's autocast, under which scores tie and training reads stale weights."""
    if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
        yield  # Quicker, which a single request would notice.
        return
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def training_mode() -> Iterator[None]:
    """Also leave ``no_grad`` and ``inference_mode``."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision():
        yield
