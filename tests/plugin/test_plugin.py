"""A package that is installed beside this one, and found through its entry point."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from pyg_rec import _registry
from tests.cli.shell import run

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
def site(tmp_path_factory):
    """The folder into which pip has installed the plug-in."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("package"), folder / "source")
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    install = sys.executable, "-m", "pip", "install", "-q", *offline
    subprocess.run([*install, "--target", folder / "site", source], check=True)
    return str(folder / "site")


def test_plugin_recipes_pass_the_suites_that_run_over_every_recipe(site):
    paths = [site, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    options = "-v", "--tb=short", "-p", "no:cacheprovider", "-k", "plugin-"
    command = sys.executable, "-m", "pytest", *options, *(f"tests/{suite}" for suite in SUITES)
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for suite in SUITES:
        for recipe in ("plugin-smoothing", "plugin-cooccurrence"):
            assert re.search(rf"{suite}::.*{recipe}.* PASSED", done.stdout), (suite, recipe)


@pytest.mark.usefixtures("own_registry")
def test_commands_find_an_installed_plugin_without_the_plugin_flag(
    site, tmp_path, monkeypatch, capsys
):
    def run_as_a_new_process(*arguments):
        """The plug-in is neither imported nor registered, and no entry point has been read."""
        _registry._CLASSES["recipe"].pop("plugin-smoothing", None)
        monkeypatch.setattr(_registry, "_load_plugins", cache(_registry._load_plugins.__wrapped__))
        status, out, err = run(capsys, *arguments)
        assert status == 0, err
        assert sys.modules.pop("example_plugin").__file__.startswith(site)
        return out

    monkeypatch.syspath_prepend(site)
    path = tmp_path / "model.rec"
    settings = "--recipe", "plugin-smoothing", "--epochs", 1, "--set", "share=0.25"
    run_as_a_new_process("fit", "synthetic", *settings, "--out", path)
    assert len(run_as_a_new_process("recommend", path, "--user", 0, "-k", 3).splitlines()) == 4
