"""What ``torchrun`` tells a process about itself. The command line reads it without torch."""

import os


class RankLostError(ConnectionError):
    """A process of a distributed job has stopped, so the others cannot continue."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}, so the job ends here; if the fit has a checkpoint, start the job "
            "again to resume"
        )


def launched_rank() -> int:
    return int(os.environ.get("RANK", 0)) if launched_size() else 0


def launched_size() -> int:
    """How many processes were started together, or 0 if no launcher started this one."""
    return int(os.environ.get("WORLD_SIZE", 0)) if "RANK" in os.environ else 0


def local_rank() -> int:
    """Return this process's number among the processes on its machine."""
    return int(os.environ.get("LOCAL_RANK", 0))
