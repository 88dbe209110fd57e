"""Whole ``pyg-rec fit`` commands, imports included, against an earlier commit of this repository.

The two take turns, after one short fit each that compiles their kernels.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from benchmarks.common import arguments, report

ROOT = Path(__file__).parents[1]
COMMANDS = ["ml-latest-small", "gowalla --recipe two-stage"]
FIRST_RELEASE = "d3b56e0"


@contextmanager
def checkout(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def fit(tree: Path, command: str) -> dict[str, float]:
    """``python -m`` takes the package from the folder that it runs in."""
    words = [sys.executable, "-m", "pyg_rec", "fit", *shlex.split(command), "--json"]
    start = time.perf_counter()
    done = subprocess.run(words, cwd=tree, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "ndcg@20": json.loads(done.stdout)["metrics"]["ndcg@20"]}


def compare(earlier: Path, command: str, rounds: int) -> dict[str, float]:
    pairs = [(fit(earlier, command), fit(ROOT, command)) for _ in range(rounds)]
    then, now = (pd.DataFrame(side) for side in zip(*pairs, strict=True))
    ratios = then.seconds / now.seconds
    return {
        **then.median().add_suffix(", then"),
        **now.median().add_suffix(", now"),
        "times as fast": ratios.median(),
        "least": ratios.min(),
        "most": ratios.max(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("commands", nargs="*", default=COMMANDS, help="what follows `pyg-rec fit`")
    parser.add_argument("--against", default=FIRST_RELEASE, help="a commit")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.quick:  # Against itself, since a shallow clone has no other commit.
        rows = {"synthetic": compare(ROOT, "synthetic --recipe popularity", 1)}
    else:
        with checkout(args.against) as earlier:
            for tree in (earlier, ROOT):
                fit(tree, "synthetic --epochs 2")
            rows = {name: compare(earlier, name, args.rounds) for name in args.commands}
    report(args.out, "commands", pd.DataFrame.from_dict(rows, orient="index"))


if __name__ == "__main__":
    main()
