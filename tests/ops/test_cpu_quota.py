import sys

import psutil
import pytest
import torch

from pyg_rec.ops import cgroups, threads
from tests.helpers import thread_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="quotas are read on Linux alone")
HOST_CORES = 6


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A function that puts this process in a group, and writes the groups' files."""
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: HOST_CORES * (1 + logical))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(2 * HOST_CORES))
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return enter


def threads_after_import(before):
    with thread_count(before):
        threads._keep_to_cpu_quota()
        return torch.get_num_threads()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, HOST_CORES),
        ("0::/", {"cpu.max": "800000 100000"}, HOST_CORES),
        ("0::/pod/job", {"pod/cpu.max": "30000 10000", "pod/job/cpu.max": "400000 100000"}, 3),
        (
            "2:cpu,cpuacct:/job",
            {"cpu/cpu.cfs_quota_us": 400, "cpu/cpu.cfs_period_us": 100},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, HOST_CORES),
    ],
)
def test_threads_are_limited_to_the_tightest_quota(container, membership, files, expected):
    container(membership, files)
    assert threads_after_import(HOST_CORES) == expected


def test_a_thread_count_that_the_user_set_is_kept(container, monkeypatch):
    container("0::/", {"cpu.max": "200000 100000"})
    assert threads_after_import(5) == 5
    monkeypatch.setenv("OMP_NUM_THREADS", str(HOST_CORES))
    assert threads_after_import(HOST_CORES) == HOST_CORES
