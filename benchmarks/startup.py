"""The CPU time of one ``pyg-rec recommend`` for one user, against an earlier commit.

Each commit serves a file that it fitted itself, to the same data with the same recipe. They take
turns, after one run each that fills the caches of bytecode and kernels.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import pyg_rec
from benchmarks.commands import FIRST_RELEASE, ROOT, checkout
from benchmarks.common import arguments, report, tiny_graph


def cpu_seconds(tree: Path, *words: str | Path) -> float:
    """Run a command. ``python -m`` takes the package from the folder that it runs in."""
    command = [sys.executable, "-m", "pyg_rec", *words]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def recommend(tree: Path, file: Path, user: object) -> float:
    return cpu_seconds(tree, "recommend", file, "--user", str(user))


def compare(earlier: Path, data: str, recipe: str, folder: Path, rounds: int) -> dict[str, object]:
    sides = {"then": (earlier, folder / "then.rec"), "now": (ROOT, folder / "now.rec")}
    row: dict[str, object] = {}
    for side, (tree, file) in sides.items():
        file.unlink(missing_ok=True)
        cpu_seconds(tree, "fit", data, "--recipe", recipe, "--out", file)
        model = pyg_rec.load(file)
        row[f"model, {side}"], user = model.recipe.name, model.user_ids[0]
        recommend(tree, file, user)
    turns = [{side: recommend(*sides[side], user) for side in sides} for _ in range(rounds)]
    seconds = pd.DataFrame(turns)
    ratios = seconds.now / seconds.then
    row |= seconds.median().add_prefix("CPU seconds, ").to_dict()
    return row | {"now / then": ratios.median(), "least": ratios.min(), "most": ratios.max()}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("recipes", nargs="*", default=["auto", "lightgcn-softmax"])
    parser.add_argument("--data", default="ml-latest-small", help="a dataset's name")
    parser.add_argument("--against", default=FIRST_RELEASE, help="a commit")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.quick:  # Alone, since a shallow clone has no other commit.
            model = pyg_rec.fit(tiny_graph(), "popularity", progress=False)
            model.save(file := Path(folder, "now.rec"))
            rows = {"popularity": {"CPU seconds, now": recommend(ROOT, file, model.user_ids[0])}}
        else:
            with checkout(args.against) as earlier:
                rows = {
                    recipe: compare(earlier, args.data, recipe, Path(folder), args.rounds)
                    for recipe in args.recipes
                }
    report(args.out, "startup", pd.DataFrame.from_dict(rows, orient="index"))


if __name__ == "__main__":
    main()
