import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from pyg_rec.ops import cgroups as limits
from pyg_rec.ops.memory import GIB, free_memory, require_memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits are read on Linux alone")
V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
V2 = "memory.max", "memory.current", ""


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine with 64 GiB free, and a function that gives it a group with a limit."""
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))

    def add(path, names, limit, used, cached=0):
        folder = tmp_path / path
        folder.mkdir(parents=True, exist_ok=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text(f"{used}\n")
        stats = f"anon 5\n{names[2]}active_file {cached}\n{names[2]}inactive_file {cached}\n"
        (folder / "memory.stat").write_text(stats)

    return add


@on_linux
@pytest.mark.parametrize(
    ("line", "root", "names", "none"),
    [("0::/job/step", ".", V2, "max"), ("4:memory:/job/step", "memory", V1, 2**63 - 4096)],
)
def test_free_memory_respects_the_tightest_cgroup_limit(cgroups, line, root, names, none):
    assert free_memory() == 64 * GIB
    limits._MEMBERSHIP.write_text(f"9:name=systemd:/\n2:cpu,cpuacct:/job\n{line}\n")
    cgroups(f"{root}/job/step", names, none, GIB)
    cgroups(f"{root}/other", names, GIB, 0)
    assert free_memory() == 64 * GIB
    cgroups(f"{root}/job", names, 16 * GIB, 10 * GIB, cached=GIB)
    assert free_memory() == 8 * GIB
    cgroups(f"{root}/job/step", names, 4 * GIB, 5 * GIB)
    assert free_memory() == 0


@on_linux
def test_the_root_cgroup_limit_applies_inside_a_container(cgroups):
    limits._MEMBERSHIP.write_text("4:memory:/docker/1f2e\n")
    cgroups("memory", V1, 3 * GIB, GIB)
    assert free_memory() == 2 * GIB


@on_linux
def test_free_memory_respects_the_address_space_limit(cgroups, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (10 * GIB, 10 * GIB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(vms=7 * GIB))
    assert free_memory() == 3 * GIB


def test_free_gpu_memory_includes_the_unused_torch_cache(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * GIB, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 5 * GIB)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 4 * GIB)
    require_memory(3 * GIB, "this", "do less", "cuda:1")
    message = "^this needs at least 3.5 GiB, but 3 GiB is free on cuda:1; do less$"
    with pytest.raises(MemoryError, match=message):
        require_memory(int(3.5 * GIB), "this", "do less", "cuda:1")


def test_require_memory_allows_a_megabyte_and_refuses_a_petabyte():
    require_memory(2**20, "this", "do less")
    with pytest.raises(MemoryError, match="at least 1,048,576 GiB"):
        require_memory(2**50, "this", "do less")
