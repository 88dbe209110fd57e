"""Install the package as a user does, outside the checkout: ``make test-installs``.

The wheel goes into a new environment with torch and nothing else. Each further environment sees
that one's packages and adds its own, so torch is installed once and no extra sees another's.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.test_packaging import EXTRAS, ROOT, names

pytestmark = pytest.mark.slow

FEATURES = Path(__file__).with_name("features.py")
# With PYTHONPATH, the checkout or the add-ons could stand in for what is installed.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}


def run(*words, cwd=None, timeout=None):
    options = {"cwd": cwd, "env": ENVIRONMENT, "timeout": timeout}
    return subprocess.check_output(list(map(str, words)), text=True, **options)


class Environment:
    def __init__(self, folder, base=None):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder, self.python = folder, folder / "bin" / "python"
        (self.packages,) = folder.glob("lib/*/site-packages")
        if base is not None:
            (self.packages / "base.pth").write_text(f"{base.packages}\n")

    def install(self, *words):
        """Python compiles the few modules that it imports, which is quicker than pip's all."""
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "-q", "--no-compile", *words, cwd=self.folder)

    def run_features(self, *words):
        (work := self.folder / "-".join(words)).mkdir()
        return run(self.python, FEATURES, *words, cwd=work, timeout=300)

    def check_help(self):
        assert "recommend" in run(self.folder / "bin" / "pyg-rec", "--help", cwd=self.folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from a copy, since a stale ``build/`` in the checkout would end up in it."""
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", source, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("base"))
    environment.install(*shlex.split(os.environ["TORCH"]))
    environment.install(wheel)
    yield environment
    shutil.rmtree(environment.folder)


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "pyg_rec").rglob("*.py")}
    assert held == modules | {"pyg_rec/py.typed"}


def test_the_wheel_works_with_no_extra(base):
    base.check_help()
    base.run_features("basics", "auto")


def test_a_missing_extra_is_reported_with_its_install_line_before_training(base):
    refusals = json.loads(base.run_features("refusals").splitlines()[-1])
    assert refusals.keys() == EXTRAS.keys()
    for extra, messages in refusals.items():
        for message in messages:
            assert f"needs the {extra} extra: pip install " in message
            assert names(EXTRAS[extra]) <= set(message.split())


def test_an_install_from_a_git_url_works(base, tmp_path):
    """It installs the last commit, and not the working tree."""
    environment = Environment(tmp_path, base)
    # pip would otherwise keep the base's copy, which has the same version.
    environment.install("--ignore-installed", "--no-deps", f"git+{ROOT.as_uri()}")
    assert (environment.packages / "pyg_rec" / "py.typed").exists()
    environment.check_help()
    environment.run_features("basics", "content")


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_works_with_no_other_extra(extra, base, wheel, tmp_path):
    flags = []
    if extra == "sparse":
        if not os.environ.get("WHEELS"):
            pytest.skip("WHEELS names no folder, and the add-ons take 25 minutes to compile")
        flags = ["--no-index", "--find-links", Path(os.environ["WHEELS"]).resolve()]
    environment = Environment(tmp_path, base)
    environment.install(*flags, f"{wheel}[{extra}]")
    environment.run_features("use", extra)
