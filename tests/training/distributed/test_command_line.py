"""``pyg-rec`` on several ranks, and once under the real ``torchrun``."""

import io
import json
import os
import signal
import time
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest
import torch

import pyg_rec
from pyg_rec.cli.app import main
from pyg_rec.storage.file import read_file
from tests.cli.shell import write_table
from tests.helpers import communities
from tests.training.distributed.ranks import LOOPBACK, PRELOADED, rank


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "orders.csv", communities())


def command(*args):
    """(exit status, standard output, standard error). ``{rank}`` in an argument is filled in."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch("pyg_rec.cli.distributed._WAIT_FOR_RANK_0_SECONDS", 0),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main([str(arg).replace("{rank}", str(rank())) for arg in args])
    return ended.value.code, out.getvalue(), err.getvalue()


def test_only_rank_zero_prints_and_writes(two, table, tmp_path):
    (tmp_path / "0").mkdir()
    files = "--out", tmp_path / "{rank}/shop.rec", "--checkpoint", tmp_path / "{rank}/fit.ckpt"
    (status, out, err), other = two.run(command, "fit", table, "--epochs", 2, "--json", *files)
    assert other == (0, "", "")
    assert status == 0
    assert json.loads(out)["recipe"] == "lightgcn-softmax"
    assert "cannot be distributed, so this fit uses lightgcn-softmax" in err
    assert sorted(os.listdir(tmp_path / "0")) == ["fit.ckpt", "shop.rec"]


def test_an_error_says_which_rank_had_it(two, table):
    (status, _, first), (other_status, _, second) = two.run(command, "info", table)
    assert status == other_status == 1
    assert first == "error: only fit can be distributed; run info without torchrun\n"
    assert second == first.replace("error", "error on rank 1")


# A forked rank must return to torchrun, so this runs the exit handlers without exiting.
RANK_SCRIPT = """
import atexit, os, pathlib, runpy
from unittest.mock import patch

pathlib.Path(__file__).with_name("pid-" + os.environ["RANK"]).write_text(str(os.getpid()))
atexit._clear()
try:
    runpy.run_module("pyg_rec", run_name="__main__")
except SystemExit as stop:
    if stop.code:
        raise
with patch("os._exit"):
    atexit._run_exitfuncs()
"""


def torchrun(folder, *args):
    """Run torchrun here. It forks its ranks, which saves each of them seconds of imports."""
    from torch.distributed import run

    os.environ.update(LOOPBACK)
    for descriptor, name in ((1, "out"), (2, "log")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    (folder / "rank.py").write_text(RANK_SCRIPT)
    flags = ["--nproc-per-node=2", "--max-restarts=1", f"--log-dir={folder}"]
    flags += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    run.main([*flags, "--start-method=fork", "--run-path", *map(str, [folder / "rank.py", *args])])


def test_torchrun_restarts_a_job_whose_rank_was_killed(table, tmp_path):
    checkpoint, log = tmp_path / "fit.ckpt", tmp_path / "log"
    fit = ["fit", table, "--recipe", "lightgcn", "--epochs", "30", "--json", "--quiet"]
    files = ["--checkpoint", checkpoint, "--out", tmp_path / "together.rec"]
    job = PRELOADED.Process(target=torchrun, args=(tmp_path, *fit, *files))
    job.start()
    try:
        while not checkpoint.exists():
            assert job.is_alive(), log.read_text()
            time.sleep(0.005)
        os.kill(int((tmp_path / "pid-1").read_text()), signal.SIGKILL)
        first_epoch = read_file(checkpoint, "checkpoint").content["stages"][0]["history"][0]
        job.join(240)
    finally:
        job.terminate()
    assert job.exitcode == 0, log.read_text()
    out = (tmp_path / "out").read_text()
    errors = [line for line in log.read_text().splitlines() if line.startswith("error")]
    assert len(errors) == 1
    assert errors[0].startswith("error: another rank has stopped")

    _, alone_out, _ = command(*fit, "--out", tmp_path / "alone.rec")
    assert json.loads(out)["metrics"] == pytest.approx(json.loads(alone_out)["metrics"], abs=0.01)
    together, alone = (pyg_rec.load(tmp_path / name) for name in ("together.rec", "alone.rec"))
    assert together.history["seconds"][0] == first_epoch["seconds"]
    torch.testing.assert_close(together.module.state_dict(), alone.module.state_dict())
