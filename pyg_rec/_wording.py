"""How a message names an argument: as a keyword in Python, and as a flag on the command line.

The name is spelled as the message is written, so no text is searched or rewritten afterwards.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# None for a Python caller. On the command line, the flags that are not named after their keyword.
_FLAGS: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


@contextmanager
def naming_flags(**unusual: str) -> Iterator[None]:
    """Make messages name flags: ``--min-rating`` for ``min_rating``, unless it is ``unusual``."""
    token = _FLAGS.set(unusual)
    try:
        yield
    finally:
        _FLAGS.reset(token)


def worded(in_python: str, on_command_line: str) -> str:
    """Return the first text to a Python caller, and the second on the command line."""
    return in_python if _FLAGS.get() is None else on_command_line


def named(name: str) -> str:
    """Return ``min_rating``, or ``--min-rating``."""
    flags = _FLAGS.get()
    return name if flags is None else flags.get(name, f"--{name.replace('_', '-')}")


def argument(name: str, value: object = ...) -> str:
    """Return what the caller would type: ``user='id'`` or ``--user 'id'``, or just its start."""
    text = "" if value is ... else repr(value) if isinstance(value, str) else str(value)
    if _FLAGS.get() is None:
        return f"{name}={text}"
    if isinstance(value, bool):
        return named(name if value else f"no_{name}")
    if isinstance(value, str) and ("'" in value or "\\" in value):
        text = shlex.quote(value)  # A shell would run a $(...) in Python's double quotes.
    return f"{named(name)} {text}".rstrip()
