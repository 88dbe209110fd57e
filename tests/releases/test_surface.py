"""Every line of a release's public_surface.txt still holds, although names may have been added."""

import ast
import re
from collections import defaultdict

import pytest

from tests.test_public_surface import surface

# The defaults that have changed, as (parameter, old, new), each with the reason that it is safe.
CHANGED_DEFAULTS = {
    # "auto" is True unless the data was read with repeats=True, which 0.1.0 did not have.
    ("exclude_seen", "True", "'auto'"),
}
REQUIRED = "(required)"


def parameters(signature):
    """Return the positional parameters in order, and the default of every parameter as text."""
    source = f"def _{signature.replace('<factory>', 'factory')}: pass"
    arguments = ast.parse(source).body[0].args
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    values = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    names = positional + [each.arg for each in arguments.kwonlyargs]
    defaults = {
        name: ast.unparse(value) if value else REQUIRED
        for name, value in zip(names, values + arguments.kw_defaults, strict=True)
    }
    defaults |= {"/" + each.arg: "" for each in arguments.posonlyargs}
    defaults |= {"*": ""} if arguments.vararg else {}
    return positional, defaults | ({"**": ""} if arguments.kwarg else {})


def parse(text):
    """Return each name's positional parameters, and its parameters, flags, fields or value."""
    entries = defaultdict(lambda: ([], {}))
    for line in filter(None, text.splitlines()):
        if found := re.fullmatch(r"(pyg-rec(?: \w[\w-]*)?) (.+?)(?: = (.*)| (\(.*))?", line):
            command, words, default, required = found.groups()
            positional, defaults = entries[command]
            positional += [words] * (not words.startswith("-"))
            defaults |= dict.fromkeys(words.split(), default or required or "")
        elif found := re.fullmatch(r"([\w.]+)(\(.*\))", line):
            entries[found[1]] = parameters(found[2])
        elif found := re.fullmatch(r"([\w. -]+):(.*)", line):
            entries[found[1]] = [], dict.fromkeys(found[2].split(), "")
        else:
            name, _, value = line.partition(" = ")
            entries[name] = [], {"value": value}
    return dict(entries)


def broken_promises(old_text, new_text):
    entries = parse(new_text)
    for name, (old_order, old) in parse(old_text).items():
        if name not in entries:
            yield f"{name} is gone"
            continue
        order, new = entries[name]
        if order[: len(old_order)] != old_order:
            yield f"{name} took {old_order} by position, and now takes {order}"
        for key, value in old.items():
            if key not in new:
                yield f"{name} has lost {key}"
            elif value not in (REQUIRED, new[key]) and (
                (key, value, new[key]) not in CHANGED_DEFAULTS
            ):
                yield f"{name} has {key}={new[key]} in place of {key}={value}"
        for key in new.keys() - old.keys():
            if new[key] == REQUIRED:
                yield f"{name} now requires {key}"
            elif key.startswith("/") and key[1:] in old:
                yield f"{name} no longer takes {key[1:]} as a keyword"


def test_the_public_surface_of_a_release_is_still_served(release):
    promised = (release / "tests" / "public_surface.txt").read_text("utf-8")
    assert list(broken_promises(promised, surface())) == []


@pytest.mark.parametrize(
    ("old", "compatible", "broken"),
    [
        ("a.f(x)", "a.f(x=None, y=1, *, z=2)", "a.g(x)"),
        ("a.f(x, y=1)", "a.f(x, y=1, z=2)", "a.f(x, z=2, y=1)"),
        ("a.f(x, y=1)", "a.f(x, y=1, **more)", "a.f(x, *, y=1)"),
        ("a.f(x)", "a.f(x, *more)", "a.f(x, /)"),
        ("a.f(*, k=10)", "a.f(k=10)", "a.f(*, k=20)"),
        ("a.f(*, k=10)", "a.f(*, n=1, k=10)", "a.f(*, n, k=10)"),
        ("a.f(**settings)", "a.f(**keywords)", "a.f()"),
        ("a.C.size", "a.C.size\na.C.shape", "a.C.size()"),
        ("a.EDGE = ('u', 'i')", "a.EDGE = ('u', 'i')", "a.EDGE = ('i', 'u')"),
        ("a.Result: runs", "a.Result: users runs", "a.Result: users"),
        ("default recipe: auto", "default recipe: auto", "default recipe: ease"),
        ("recipe mean-gnn: l2 lr", "recipe mean-gnn: l2 loss lr", "recipe mean-gnn: l2"),
        ("pyg-rec --version", "pyg-rec --version -V", "pyg-rec fit --version"),
        ("pyg-rec fit --a --no-a", "pyg-rec fit --a -a --no-a", "pyg-rec fit --a"),
        ("pyg-rec fit -k = 10", "pyg-rec fit -k --top = 10", "pyg-rec fit -k = 20"),
        ("pyg-rec fit --out", "pyg-rec fit --out", "pyg-rec fit --out (required)"),
        ("pyg-rec fit a (required)", "pyg-rec fit a", "pyg-rec fit b\npyg-rec fit a"),
    ],
)
def test_the_check_accepts_additions_and_finds_breaking_changes(old, compatible, broken):
    assert not list(broken_promises(old, compatible))
    assert list(broken_promises(old, broken))
