"""How much memory is free, and the refusal of a job that needs more."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

GIB = 2**30
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller (none under v2): the limit, the usage, and the prefix of hierarchical statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(needed: int, job: str, advice: str, device: torch.device | str = "cpu") -> None:
    """Refuse a ``job`` that will take ``needed`` bytes, if ``device`` has fewer free.

    ``needed`` should err low: there is no way round a refusal.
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
    """The most bytes that this process could still take. In doubt it errs high."""
    if torch.device(device).type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    process, machine = psutil.Process(), psutil.virtual_memory()
    used = process.memory_info()
    if sys.platform != "linux":  # These compress or page out other programs to make room.
        return max(machine.total - used.rss, machine.available)
    bounds = [machine.available + psutil.swap_memory().free, *_cgroup_room()]
    address_space, _ = process.rlimit(psutil.RLIMIT_AS)
    if address_space != psutil.RLIM_INFINITY:
        bounds.append(address_space - used.vms)
    return max(min(bounds), 0)


def _cgroup_room() -> Iterator[int]:
    """What is left under each limit above this process. psutil sees only the whole machine."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, prefix = _CGROUP_FILES[controller]
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controller / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # A container hides the group, or it says "max".
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Usage counts cached files, which the kernel drops before it kills anything.
                cached = (stats.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield room + sum(map(int, cached))


def in_gib(size: int) -> str:
    return f"{size / GIB:,.0f} GiB" if size >= 100 * GIB else f"{size / GIB:.3g} GiB"
