"""Where work runs: the CPU, or one CUDA GPU."""

import os
from contextlib import suppress
from itertools import chain

import torch
from torch import nn

CPU = torch.device("cpu")
DeviceName = str | torch.device


def checked_device(name: DeviceName) -> torch.device:
    """Check a device, and name it as its tensors do, so that two names for it compare equal."""
    device = None
    if isinstance(name, str | torch.device):
        with suppress(RuntimeError):
            device = torch.device(name)
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda', or one GPU such as 'cuda:1', got {name!r}")
    if device.type == "cpu":
        return CPU
    count = torch.cuda.device_count()
    if count == 0:
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise ValueError(
            f"device '{device}' is not available: torch {torch.__version__} {cause}; use 'cpu'"
        )
    if (device.index or 0) >= count:
        raise ValueError(f"device '{device}' is not available: the last GPU is 'cuda:{count - 1}'")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def fast_gpu_path() -> bool:
    """Whether to use our own GPU kernel, and to replay steps as CUDA graphs."""
    return os.environ.get("PYG_REC_FAST_GPU", "").lower() not in ("0", "false", "no", "off")


def module_device(module: nn.Module, default: torch.device = CPU) -> torch.device:
    return next((tensor.device for tensor in chain(module.parameters(), module.buffers())), default)
