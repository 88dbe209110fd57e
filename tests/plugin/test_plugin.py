"""A package that is installed beside this one, and found through its entry point."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The suites that run over every recipe.
SUITES = (
    "recipes/test_behaviour.py",
    "serving/test_every_recipe.py",
    "serving/test_fallback.py",
    "serving/test_ownership.py",
    "serving/test_saving.py",
    "api/test_arguments.py",
    "api/test_tune.py",
)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("package"), folder / "source")
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    install = sys.executable, "-m", "pip", "install", "-q", *offline
    subprocess.run([*install, "--target", folder / "site", source], check=True)
    paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def run(*arguments):
        command = sys.executable, "-m", *map(str, arguments)
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_plugin_recipes_pass_the_suites_that_run_over_every_recipe(python):
    suites = (f"tests/{suite}" for suite in SUITES)
    report = python(
        "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", "-k", "plugin-", *suites
    )
    for suite in SUITES:
        for recipe in ("plugin-smoothing", "plugin-cooccurrence"):
            assert re.search(rf"{suite}::.*{recipe}.* PASSED", report), (suite, recipe)


def test_commands_find_an_installed_plugin_without_the_plugin_flag(python, tmp_path):
    path = tmp_path / "model.rec"
    settings = "--recipe", "plugin-smoothing", "--epochs", 1, "--set", "share=0.25"
    python("pyg_rec", "fit", "synthetic", *settings, "--out", path)
    assert len(python("pyg_rec", "recommend", path, "--user", 0, "-k", 3).splitlines()) == 4
