"""Each line of public_surface.txt is a promise. Run this file as a script to rewrite it."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import typer

from pyg_rec.cli.app import app
from pyg_rec.recipes.registry import DEFAULT_RECIPE, setting_names
from tests.helpers import RECIPES

PINNED = Path(__file__).with_name("public_surface.txt")
PACKAGES = ("", ".data", ".datasets", ".nn", ".recipes", ".sampling", ".transforms")
# Callers are given these, and do not construct them.
RESULTS = {
    f"pyg_rec.{name}" for name in ("Backtest", "Comparison", "Metrics", "Recommender", "Tuning")
}
# PyG adds these to a layer's class when its first instance is made.
GENERATED = {"collect", "propagate"}
# Of the base classes for a model of one's own, only the members in this page's tables are public.
EXTENSION_POINTS = Path(__file__).parents[1] / "docs" / "your-own-model.md"
# These take or give private types, which may change.
PRIVATE = {f"pyg_rec.recipes.SequenceRecipe.{member}" for member in ("cost", "objective", "scorer")}


def public_objects():
    """(dotted name, object) for each export, and for each member that we define on one."""
    modules = [import_module(f"pyg_rec{package}") for package in PACKAGES]
    exports = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    tables = re.findall(r"^\|.*", EXTENSION_POINTS.read_text("utf-8"), re.MULTILINE)
    documented = set(re.findall(r"`(\w+)[`(]", "".join(tables)))
    for name, export in exports.items():
        yield name, export
        if inspect.isclass(export):
            ours = [base for base in export.__mro__ if base.__module__.startswith("pyg_rec")]
            for member in sorted({member for base in ours for member in vars(base)} - GENERATED):
                if name.startswith("pyg_rec.recipes") and member not in documented:
                    continue
                if f"{name}.{member}" in PRIVATE:
                    continue
                if member == "__call__" or not member.startswith("_"):
                    yield f"{name}.{member}", getattr(export, member)


def signature(function):
    """Without annotations, whose text changes with Python's version, or a default's address."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<(?:built-in \w+|function) (\w+).*?>", r"\1", str(inspect.Signature(bare)))


def python_lines():
    for name, thing in public_objects():
        if name in RESULTS:
            fields = [field for field in inspect.get_annotations(thing) if field[0] != "_"]
            yield " ".join([f"{name}:", *fields])
        elif name.startswith("pyg_rec.recipes") and inspect.isclass(thing):
            yield name + ("" if name.endswith(("Recipe", "BaseScorer")) else signature(thing))
        elif callable(thing):
            yield name + signature(thing)
        else:
            yield f"{name} = {thing!r}" if name.rpartition(".")[2].isupper() else name


def recipe_lines():
    yield f"default recipe: {DEFAULT_RECIPE}"
    for name, recipe in sorted(RECIPES.items()):
        yield " ".join([f"recipe {name}:", *sorted(setting_names(recipe()))])


def command_lines():
    root = typer.main.get_command(app)
    commands = {f"pyg-rec {name}": command for name, command in sorted(root.commands.items())}
    for name, command in {"pyg-rec": root, **commands}.items():
        for each in command.params:
            words = " ".join([*each.opts, *each.secondary_opts])
            default = "" if each.default in (None, False) else f" = {each.default}"
            yield f"{name} {words}{' (required)' if each.required else default}"


def surface():
    parts = (python_lines(), recipe_lines(), command_lines())
    return "\n\n".join(map("\n".join, parts)) + "\n"


def test_the_public_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text("utf-8"), f"if this is meant, run: python {__file__}"


def test_every_public_function_and_class_has_a_docstring():
    def lacks_one(thing):
        if inspect.isclass(thing):  # A dataclass with none is given its signature.
            return not thing.__doc__ or thing.__doc__.startswith(f"{thing.__name__}(")
        return (callable(thing) or isinstance(thing, property)) and not inspect.getdoc(thing)

    assert [name for name, thing in public_objects() if lacks_one(thing)] == []


if __name__ == "__main__":
    PINNED.write_text(surface(), "utf-8")
