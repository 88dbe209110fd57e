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
    """Register your own recipe, scorer, encoder or decoder under its name.

    Use it as a class decorator. A registered recipe can be selected by name in ``fit``, ``tune``
    and ``compare``, and on the command line. A model that is made of registered classes can be
    saved, and ``load`` rebuilds it in any process that has registered the same classes.

    Args:
        cls: A subclass of a base class in ``pyg_rec.recipes``, or of :class:`~pyg_rec.nn.Encoder`
            or :class:`~pyg_rec.nn.Decoder`.

    Returns:
        The class, unchanged.

    Example:
        >>> from dataclasses import dataclass
        >>> import torch, pyg_rec
        >>> from pyg_rec.nn import DotDecoder, Model, Shallow
        >>> @pyg_rec.register
        ... @dataclass(frozen=True, kw_only=True)
        ... class TinyMF(pyg_rec.recipes.GradientRecipe):
        ...     name = "tiny-mf"
        ...     width: int = 4
        ...
        ...     def build(self, graph):
        ...         users, items = graph["user"].num_nodes, graph["item"].num_nodes
        ...         return Model(Shallow(users, items, self.width), DotDecoder())
        >>> graph = pyg_rec.data.from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
        >>> pyg_rec.fit(graph, "tiny-mf", width=8, epochs=1, progress=False).num_parameters
        40
    """
    key = getattr(cls, "_registry_key", None)
    if not isinstance(cls, type) or key is None:
        raise TypeError(
            "register takes a subclass of one of the base classes in pyg_rec.recipes, or of "
            f"pyg_rec.nn.Encoder or Decoder; got {cls!r}"
        )
    role, name = key()
    taken = _CLASSES[role].get(name, cls)
    # Running a notebook cell again redefines the same class, which is allowed.
    if _origin(taken) != _origin(cls):
        raise ValueError(
            f"the {role} {name!r} is already registered, as {_origin(taken)}; give "
            f"{cls.__qualname__} a name of its own"
        )
    _CLASSES[role][name] = cls
    return cls


def registered(role: str) -> dict[str, Any]:
    """Return the classes of a role by name, including those of installed plug-ins."""
    _load_plugins()
    return dict(_CLASSES[role])


def find(role: str, name: str) -> Any:
    """Return the class with this name, or ``None``. Only an unknown name imports plug-ins."""
    return _CLASSES[role].get(name) or registered(role).get(name)


def look_up(role: str, name: str) -> Any:
    """Return the class that a model file names, or say how to get it."""
    if (cls := find(role, name)) is None:
        raise ValueError(
            f"it has the {role} {name!r}, which this release lacks; upgrade pyg-rec, or install "
            "or import the plug-in that registers it" + worded("", ", as --plugin does")
        )
    return cls


def registered_name(role: str, instance: object) -> str | None:
    """Return the name of this instance's exact class. A subclass does not inherit a name."""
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
            warnings.warn(f"the plug-in {entry.value} could not be loaded: {error!r}", stacklevel=1)
