"""Measure free memory, and refuse a job that needs more."""

import sys

import psutil
import torch

from pyg_rec.ops.cgroups import memory_room

GIB = 2**30


def require_memory(needed: int, job: str, advice: str, device: torch.device | str = "cpu") -> None:
    """Refuse a ``job`` that will take ``needed`` bytes, if ``device`` has fewer free.

    ``needed`` should be an underestimate, since the user cannot override a refusal.
    """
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
    """Return the most bytes that this process could still allocate. In doubt, overestimate."""
    if torch.device(device).type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    process, machine = psutil.Process(), psutil.virtual_memory()
    used = process.memory_info()
    if sys.platform != "linux":  # These compress or page out other programs to make room.
        return max(machine.total - used.rss, machine.available)
    bounds = [machine.available + psutil.swap_memory().free, *memory_room()]
    address_space, _ = process.rlimit(psutil.RLIMIT_AS)
    if address_space != psutil.RLIM_INFINITY:
        bounds.append(address_space - used.vms)
    return max(min(bounds), 0)


def in_gib(size: int) -> str:
    return f"{size / GIB:,.0f} GiB" if size >= 100 * GIB else f"{size / GIB:.3g} GiB"
