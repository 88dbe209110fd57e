"""What pyproject.toml declares is what the package imports, and what its messages ask for."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest

from pyg_rec._extras import missing_extra

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {
    extra: requirements
    for extra, requirements in PROJECT["optional-dependencies"].items()
    if extra not in ("bench", "dev")
}


def names(requirements):
    """It fails on one with no floor."""
    return {requirement[: requirement.index(">=")] for requirement in requirements}


def imported_packages():
    for path in (ROOT / "pyg_rec").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_the_dependencies_are_the_packages_that_are_imported():
    def modules(requirements):
        found = {name.removesuffix("-cpu").replace("-", "_") for name in names(requirements)}
        other_names = {"python_dateutil": "dateutil", "scikit_learn": "sklearn"}
        return {other_names.get(name, name) for name in found}

    imported = set(imported_packages()) - sys.stdlib_module_names - {"pyg_rec"}
    optional = {"triton"}.union(*map(modules, EXTRAS.values()))  # A CUDA torch brings Triton.
    optional |= {"huggingface_hub", "transformers"}  # sentence-transformers brings these.
    imported.add("backports.zstd")  # fsspec imports it for a .zst file.
    assert imported - optional == modules(PROJECT["dependencies"])


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_install_line_names_the_packages_of_its_extra(extra):
    words = str(missing_extra(extra, "this")).partition("pip install ")[2].split()
    assert {word for word in words if not word.startswith("--")} == names(EXTRAS[extra])
