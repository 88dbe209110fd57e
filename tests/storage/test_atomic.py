import os
import resource
import signal
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from pyg_rec.storage import atomic
from pyg_rec.storage.atomic import atomic_write, check_output_path
from pyg_rec.storage.file import write_file


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_text("whole")
    return tmp_path / "old"


def test_a_full_disk_leaves_the_old_file_and_nothing_else(old):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*old"):
            write_file(old, "model", {"table": torch.ones(10_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert old.read_text() == "whole"
    assert list(old.parent.iterdir()) == [old]


def test_a_kill_leaves_the_old_file_and_a_draft_that_the_next_write_removes(old):
    script = (
        "import os, sys; from pyg_rec.storage.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as draft: draft.write_text('ha'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == -signal.SIGKILL
    assert old.read_text() == "whole"
    assert len(list(old.parent.iterdir())) == 2
    write_file(old, "model", {})
    assert list(old.parent.iterdir()) == [old]


def test_a_running_writers_draft_is_not_removed(old):
    with atomic_write(old) as draft:
        draft.write_text("last")
        write_file(old, "model", {})
    assert old.read_text() == "last"


def test_a_read_only_file_is_not_replaced(old, monkeypatch):
    old.chmod(0o444)
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "access", lambda path, _: path.stat().st_mode & stat.S_IWUSR)
    with pytest.raises(PermissionError, match="it is read-only"):
        write_file(old, "model", {})


def test_permissions_are_those_of_an_ordinary_write(old):
    old.chmod(0o604)
    umask = os.umask(0o027)
    try:
        for path in (old, old.with_name("new")):
            write_file(path, "model", {})
    finally:
        os.umask(umask)
    assert stat.S_IMODE(old.stat().st_mode) == 0o604
    assert stat.S_IMODE(old.with_name("new").stat().st_mode) == 0o640


def test_writing_to_a_symlink_replaces_its_target(old):
    link = old.with_name("link")
    link.symlink_to(old)
    with atomic_write(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert old.read_text() == "new"


def test_paths_that_cannot_be_replaced_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", f"{tmp_path}/new/"):
        with pytest.raises(ValueError, match="name a file"):
            check_output_path(path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        check_output_path(tmp_path / "absent" / "a")


@pytest.mark.parametrize(("platform", "is_private"), [("linux", True), ("win32", False)])
def test_the_draft_folder_is_private_except_on_windows(old, monkeypatch, platform, is_private):
    """There Python gives a folder of mode 0o700 an ACL that the finished file would keep."""
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=platform))
    umask = os.umask(0o022)
    try:
        with atomic_write(old) as draft:
            assert (stat.S_IMODE(draft.parent.stat().st_mode) == 0o700) == is_private
    finally:
        os.umask(umask)
