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
    """Print an error that all ranks share once, and one rank's own error too.

    torchrun ends the others as soon as one fails. So a rank that is still there after a wait has
    an error that rank 0 did not have.
    """
    rank = launched_rank()
    if rank and not isinstance(error, RankLostError):
        time.sleep(_WAIT_FOR_RANK_0_SECONDS)
    tell(f"error on rank {rank}: {text}" if rank else f"error: {text}")


@contextmanager
def explaining_termination() -> Iterator[None]:
    """When a rank dies, torchrun's signal may reach the others before they miss it."""
    if launched_size() < 2:
        yield
        return

    def stop(*_: object) -> None:
        raise RankLostError("another rank has stopped, or the job was told to")

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except RankLostError:
        before = signal.SIG_IGN  # The process is ending, and should get to say why.
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
