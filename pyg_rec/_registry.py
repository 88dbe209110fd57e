"""The classes that a name may select: recipes, scorers, encoders, decoders and samplers.

A name in a model file or on the command line only ever selects from here. It is never imported.
"""

import warnings
from collections import defaultdict
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

from pyg_rec._wording import worded

ENTRY_POINT_GROUP = "pyg_rec.recipes"

T = TypeVar("T", bound=type)

_CLASSES: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # By role, and then by name.


def register(cls: T) -> T:
    """Make a class of your own known by its name, as ours are. Use it as a decorator.

    A registered recipe can be named in ``fit``, ``tune``, ``compare`` and on the command line. A
    registered recipe, scorer, encoder or decoder can be saved, and is rebuilt by ``load``.

    Returns:
        The class, unchanged.
    """
    key = getattr(cls, "_registry_key", None)
    if not isinstance(cls, type) or key is None:
        raise TypeError(
            f"register takes a subclass of one of the base classes in pyg_rec.recipes, or of "
            f"pyg_rec.nn.Encoder or Decoder; got {cls!r}"
        )
    role, name = key()
    taken = _CLASSES[role].get(name, cls)
    # A notebook's cell that is run again defines the same class anew.
    if _origin(taken) != _origin(cls):
        raise ValueError(
            f"the {role} {name!r} is already registered, as {_origin(taken)}; give "
            f"{cls.__qualname__} a name of its own"
        )
    _CLASSES[role][name] = cls
    return cls


def registered(role: str) -> dict[str, Any]:
    """Every class of a role by its name, those of installed plug-ins included."""
    _load_plugins()
    return dict(_CLASSES[role])


def find(role: str, name: str) -> Any:
    """The class of that name, or ``None``. Plug-ins are imported only if it is not known yet."""
    return _CLASSES[role].get(name) or registered(role).get(name)


def look_up(role: str, name: str) -> Any:
    """The class that a file names."""
    if (cls := find(role, name)) is None:
        raise ValueError(
            f"it has the {role} {name!r}, which this release lacks; upgrade pyg-rec, or install "
            "or import the plug-in that registers it" + worded("", ", as --plugin does")
        )
    return cls


def registered_name(role: str, instance: object) -> str | None:
    """The name of exactly this instance's class. A subclass does not inherit one."""
    origin = _origin(type(instance))
    return next((name for name, cls in _CLASSES[role].items() if _origin(cls) == origin), None)


def _origin(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


@cache
def _load_plugins() -> None:
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            loaded = entry.load()
            if isinstance(loaded, type):  # A module registers its own classes.
                register(loaded)
        except Exception as error:  # One broken package must not stop the others' recipes.
            warnings.warn(f"the plug-in {entry.value} was left out: {error!r}", stacklevel=1)
