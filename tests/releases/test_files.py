"""The files that a release wrote are unchanged, and it does not misread the ones written since.

tests/fixtures/test_formats.py checks that today's package opens them all.
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
# 0.1.0 builds the ranker before it reads the recipe, so it stops at the ranker's new inputs.
OTHER_REFUSALS = {"version-1/two-stage-sequence.rec": "its weights do not fit"}
LOAD_EACH = """
import json, sys
import pyg_rec

def outcome(path):
    try:
        return pyg_rec.load(path).recommend(k=2).score.tolist()
    except ValueError as error:
        return str(error)

print(json.dumps([pyg_rec.__file__, *map(outcome, sys.argv[1:])]))
"""


def stored_files(folder, pattern="*"):
    return {path.relative_to(folder) for path in folder.glob(f"version-*/{pattern}")}


def test_its_fixtures_are_unchanged(release):
    released = release / "tests" / "fixtures"
    names = sorted(stored_files(released))
    assert names
    changed = [n for n in names if (FIXTURES / n).read_bytes() != (released / n).read_bytes()]
    assert not changed, "restore these from git, and make the package read them as they were"


@pytest.mark.slow
def test_it_serves_a_newer_model_correctly_or_refuses_it(release):
    released = release / "tests" / "fixtures"
    names = sorted(stored_files(FIXTURES, "*.rec") - stored_files(released))
    command = sys.executable, "-c", LOAD_EACH, *(FIXTURES / name for name in names)
    package, *outcomes = json.loads(subprocess.check_output(command, cwd=release))
    assert Path(package).resolve().is_relative_to(release.resolve())
    for name, outcome in zip(names, outcomes, strict=True):
        print(name, outcome)
        if not (released / name.parent).exists():
            assert f"in format version {name.parent.name.removeprefix('version-')}" in outcome
        if isinstance(outcome, str):
            assert OTHER_REFUSALS.get(name.as_posix(), "upgrade pyg-rec") in outcome
        else:
            expected = pd.read_csv(FIXTURES / name.with_suffix(".csv")).score.tolist()
            assert outcome == pytest.approx(expected, rel=1e-4, abs=1e-6)
