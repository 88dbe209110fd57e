"""How much memory is free, and the refusal of a job that needs more."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

GIB = 2**30
# A container's own limit, under cgroup v2 and v1. psutil reports the host's memory there.
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def require_memory(needed: int, job: str, advice: str, device: torch.device | str = "cpu") -> None:
    """Refuse a ``job`` that is about to take ``needed`` more bytes than ``device`` can give."""
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        return
    free = free_memory(device)
    if needed > free:
        place = "" if device.type == "cpu" else f" on {device}"
        raise MemoryError(
            f"{job} needs at least {in_gib(needed)}, but {in_gib(free)} is free{place}; {advice}"
        )


def free_memory(device: torch.device | str = "cpu") -> int:
    """The most bytes that this process could still take. In doubt it errs high."""
    if torch.device(device).type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    process, machine = psutil.Process(), psutil.virtual_memory()
    used = process.memory_info()
    if sys.platform != "linux":  # These compress or page out other programs to make room.
        return max(machine.total - used.rss, machine.available)
    bounds = [machine.available + psutil.swap_memory().free]
    address_space, _ = process.rlimit(psutil.RLIMIT_AS)
    if address_space != psutil.RLIM_INFINITY:
        bounds.append(address_space - used.vms)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # No such file, or "max".
            bounds.append(int(path.read_text()) - (used.rss - used.shared))
    return max(min(bounds), 0)


def in_gib(size: int) -> str:
    return f"{size / GIB:,.0f} GiB" if size >= 100 * GIB else f"{size / GIB:.3g} GiB"
