"""Read a Linux container's memory and CPU limits. psutil and torch see only the whole machine."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By cgroup version: the limit, the usage, and the prefix of hierarchical statistics.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
# By cgroup version: the files that together hold the quota and its period.
_CPU_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def memory_room() -> Iterator[int]:
    """Yield the free bytes under the memory limit of this process's cgroup, and of each parent."""
    for version, folder in _groups("memory"):
        limit, usage, prefix = _MEMORY_FILES[version]
        with suppress(OSError, ValueError):  # A container hides the group, or it says "max".
            room = int((folder / limit).read_text()) - int((folder / usage).read_text())
            stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # Usage counts cached files, which the kernel drops before it kills anything.
            cached = (stats.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
            yield room + sum(map(int, cached))


def cpu_quota() -> int | None:
    """Return how many whole cores the tightest CPU quota allows (at least 1), if there is one."""
    cores = []
    for version, folder in _groups("cpu"):
        with suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _CPU_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                cores.append(max(math.floor(quota / period), 1))
    return min(cores, default=None)


def _groups(controller: str) -> Iterator[tuple[int, Path]]:
    """Yield the version and the folder of this process's cgroup, and of each of its parents."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            version, root = (1, _CGROUPS / controller) if controllers else (2, _CGROUPS)
            group = Path(path.lstrip("/"))
            yield from ((version, root / part) for part in (group, *group.parents))
