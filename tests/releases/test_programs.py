"""A release's documentation and examples run on today's package."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyg_rec

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELEASED = "README.md", "docs", "examples", "tests/test_docs.py", "tests/test_examples.py"
# These import private modules, which may have moved, so the release's tests get today's copies.
CURRENT = "setup.cfg", "tests/conftest.py", "tests/helpers.py", "tests/cli/shell.py"
PRINT_DEFAULTS = """
import json, sys
from pyg_rec.recipes.registry import make_recipe, setting_names

recipes = {name: make_recipe(name, {}) for name in sys.argv[1:]}
print(json.dumps({
    f"{name} {key}": repr(getattr(recipe, key))
    for name, recipe in recipes.items()
    for key in setting_names(recipe)
}))
"""


def test_its_docs_and_examples_pass_its_own_tests(release, tmp_path):
    """The folder has no ``pyg_rec``, so the tests can only import today's."""
    for root, names in ((release, RELEASED), (ROOT, CURRENT)):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if (root / name).is_dir() else shutil.copy
            copy(root / name, tmp_path / name)
    paths = [str(Path(pyg_rec.__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    command = sys.executable, "-m", "pytest", "-v", "--tb=short", "-k", "not test_links"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    for name in ("tests/test_docs.py", "tests/test_examples.py"):
        assert any(name in line and "PASSED" in line for line in done.stdout.splitlines())


def test_its_demo_runs(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = runpy.run_path(str(release / "examples" / "demo.py"), run_name="__main__")
    recalls = [
        pyg_rec.evaluate(demo[name], demo["test"], k=20)["recall@20"]
        for name in ("popularity", "lightgcn")
    ]
    assert recalls[0] < recalls[1]


def test_its_recipes_keep_their_default_settings(release):
    """public_surface.txt has only the settings' names, so each package is asked for the values."""
    lines = (release / "tests" / "public_surface.txt").read_text("utf-8").splitlines()
    names = [line.split()[1].rstrip(":") for line in lines if line.startswith("recipe ")]
    command = sys.executable, "-c", PRINT_DEFAULTS, *names
    old, new = (json.loads(subprocess.check_output(command, cwd=root)) for root in (release, ROOT))
    assert old
    assert {key: new.get(key) for key in old} == old
