"""Build the API reference from the docstrings, into the folder named. A warning is an error."""

import re
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pdoc
import torch
from pdoc.doc import Class, Doc, Module
from torch_geometric.data import HeteroData

import pyg_rec

MODULES = ["pyg_rec", *(f"pyg_rec.{name}" for name in pyg_rec._SUBPACKAGES)]
# Made by the package's functions, and not by their callers.
RESULTS = (
    pyg_rec.Backtest,
    pyg_rec.Comparison,
    pyg_rec.Metrics,
    pyg_rec.Recommender,
    pyg_rec.Tuning,
)
SURFACE = (Path(__file__).parents[1] / "tests" / "public_surface.txt").read_text("utf-8")
# The base classes of recipes and scorers also have members that only the package calls.
PUBLIC_MEMBERS = set(re.findall(r"^pyg_rec\.recipes\.(\w+)\.(\w+)", SURFACE, re.MULTILINE))


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("pyg_rec.")


def is_shown(member: Doc, owner: Class) -> bool:
    """What we wrote and described. That includes what a class takes from a private base."""
    if not member.taken_from[0].startswith("pyg_rec."):
        return False
    if member.name == "__init__":
        return owner.obj not in RESULTS
    if owner.name in pyg_rec.recipes.__all__ and (owner.name, member.name) not in PUBLIC_MEMBERS:
        return False
    if member.kind == "variable":
        return bool(member.docstring) or member.name in ("citation", "terms")
    ours = [vars(base) for base in owner.obj.__mro__ if is_ours(base)]
    return any(names[member.name].__doc__ for names in ours if member.name in names)


def tidy(doc: Doc) -> None:
    """pdoc would repeat torch's docstrings, and show private bases and decorators."""
    doc.docstring = "" if doc.name == "__init__" else doc.docstring.replace("`~", "`")
    doc.decorators = [name for name in getattr(doc, "decorators", []) if name == "@classmethod"]
    if isinstance(doc, Class):
        base = next(base for base in doc.obj.__mro__ if not is_ours(base))
        doc.bases = [] if base is object else [(base.__module__, base.__name__, base.__name__)]
        doc.own_members = [member for member in doc.members.values() if is_shown(member, doc)]
        doc.inherited_members = {}
        for member in doc.own_members:
            tidy(member)


# pdoc reads a module's dict, which lacks the names that load on first use.
for module in map(import_module, MODULES):
    vars(module).update({name: getattr(module, name) for name in module.__all__})
pyg_rec.__all__.sort(key=str.istitle)  # The functions first.
HeteroData.__module__ = torch.Tensor.__module__ = "builtins"  # So that signatures are short.

warnings.filterwarnings("error", module="pdoc")
for name in MODULES:
    for export in Module.from_name(name).members.values():
        tidy(export)
pdoc.render.configure(docformat="google", math=True)
pdoc.pdoc(*MODULES, output_directory=Path(sys.argv[1]))
