"""The command line under ``torchrun``, where only rank 0 prints."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from pyg_rec._launch import RankLostError, launched_rank, launched_size
from pyg_rec.cli.messages import tell

_WAIT_FOR_RANK_0_SECONDS = 5


def check_command(name: str | None) -> None:
    if launched_size() > 1 and name != "fit":
        raise ValueError(f"only fit can be distributed; run {name} without torchrun")


@contextmanager
def silent_unless_rank_0() -> Iterator[None]:
    if launched_rank() == 0:
        yield
        return
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield


def tell_error(text: str, error: Exception) -> None:
    """Print an error once if all ranks share it, and also any error of a single rank.

    torchrun ends the other ranks as soon as one fails. So a rank that is still running after a wait
    has an error that rank 0 did not have.
    """
    rank = launched_rank()
    if rank and not isinstance(error, RankLostError):
        time.sleep(_WAIT_FOR_RANK_0_SECONDS)
    tell(f"error on rank {rank}: {text}" if rank else f"error: {text}")


@contextmanager
def explaining_termination() -> Iterator[None]:
    """Turn torchrun's SIGTERM into an error, since it may arrive before a lost rank is noticed."""
    if launched_size() < 2:
        yield
        return

    def stop(*_: object) -> None:
        raise RankLostError("another rank has stopped, or the job was terminated")

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except RankLostError:
        before = signal.SIG_IGN  # Ignore further signals, so that the error can be printed.
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
