"""Find which of a recipe's settings its methods read, without calling them.

A subclass inherits settings that its own ``build`` or ``objective`` may never use. ``tune`` must
know that before it trains anything, so the methods' bytecode is read. When in doubt, a setting
counts as read.
"""

import dis
import inspect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import CodeType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


def never_read(cls: type, methods: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the ``names`` that neither these methods nor the members that they use can read."""
    pending, done = [(name, False) for name in methods], set()
    while pending:
        name, of_bases = entry = pending.pop()
        if entry in done:
            continue
        done.add(entry)
        members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        for member in members if of_bases else members[:1]:
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            if not inspect.isfunction(function := inspect.unwrap(function)):
                continue
            if not function.__code__.co_argcount:
                return []
            for code in _with_nested(function.__code__):
                if (used := _attributes_of(function.__code__.co_varnames[0], code)) is None:
                    return []
                pending += [(one, False) for one in used]
                if "super" in code.co_names:
                    pending += [(one, True) for one in code.co_names]
    read = {name for name, _ in done}
    return [] if "__dict__" in read else [name for name in names if name not in read]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _attributes_of(variable: str, code: CodeType) -> list[str] | None:
    """Return the attributes that are read from ``variable``, or ``None`` if it is passed on."""
    found = []
    for load, after in pairwise(dis.get_instructions(code)):
        # From Python 3.13 on, one instruction may load two variables.
        loaded = load.argval if isinstance(load.argval, tuple) else (load.argval,)
        if ("LOAD_FAST" in load.opname or load.opname == "LOAD_DEREF") and variable in loaded:
            if variable in loaded[:-1] or after.opname not in _ATTRIBUTE_LOADS:
                return None
            found.append(after.argval)
    return found
