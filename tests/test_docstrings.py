"""Each public callable says what it does, takes and returns, and has an example that runs."""

import doctest
import inspect
import re
import typing

import pytest

from pyg_rec.recipes.registry import setting_names
from tests.helpers import RECIPES
from tests.test_public_surface import RESULTS, public_objects

# torch and PyG call these, so the example of the class is theirs too.
HOOKS = {
    "__call__",
    "extra_repr",
    "forward",
    "message",
    "message_and_aggregate",
    "reset_parameters",
}
# A summary that starts with one of these words is a noun phrase, or a sentence about something.
NOT_VERBS = re.compile(
    r"(A|An|The|This|These|Each|One|Its|It|What|Whether|How|Which|With|For|From|In|Of|Our)\b"
    r"|\w*[^su\W]s\b|\w+'s\b|\w+[A-Z0-9]|[^A-Z]"
)
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def public_callables():
    """A member that several classes inherit is listed once, under its first name."""
    names = {}
    for name, thing in public_objects():
        if callable(thing) or isinstance(thing, property):
            names.setdefault(getattr(thing, "__func__", thing), (name, thing))
    return dict(names.values())


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("pyg_rec.")


def docstring(thing):
    return inspect.getdoc(thing) or ""


def documented(text):
    """The names that an entry of an Args or a Settings section starts with."""
    heads = re.findall(r"^ {4}((?:\*{0,2}\w+, )*\*{0,2}\w+)(?: \(.*?\))?:", text, re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(heads)))


OUR_RECIPES = [name for name, kind in RECIPES.items() if is_ours(kind)]
PUBLIC = public_callables()
CALLABLES = {name: thing for name, thing in PUBLIC.items() if not isinstance(thing, property)}
EXAMPLES = {docstring(thing): name for name, thing in reversed(PUBLIC.items())}
EXAMPLES = {name: text for text, name in reversed(EXAMPLES.items()) if ">>>" in text}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_docstring_has_a_verb_its_arguments_its_result_and_an_example(name):
    thing = CALLABLES[name]
    text = docstring(thing)
    assert text, "it has no docstring"
    assert not NOT_VERBS.match(text), "the summary must start with a verb in the imperative"
    if name not in RESULTS and not name.endswith("Recipe"):
        arguments = set(inspect.signature(thing).parameters) - {"self", "cls"}
        if inspect.isclass(thing) and not is_ours(thing.__init__):
            arguments = set()
        assert arguments - documented(text) == set(), "these arguments are not described"
    if not inspect.isclass(thing) and thing.__annotations__["return"] not in (None, "None"):
        assert re.search("^(Returns|Yields):", text, re.MULTILINE), "it has no Returns section"
    assert ">>>" in text or name.rpartition(".")[2] in HOOKS, "it has no example"


@pytest.mark.parametrize("name", CALLABLES)
def test_type_hints_resolve(name):
    thing = CALLABLES[name]
    function = thing.__init__ if inspect.isclass(thing) else thing
    hints = typing.get_type_hints(function, localns={"Figure": object})  # matplotlib is optional.
    assert not any(isinstance(hint, str | typing.ForwardRef) for hint in hints.values())


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.usefixtures("own_registry")
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch, request):
    if "# downloads" in EXAMPLES[name]:
        request.getfixturevalue("real_data")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        EXAMPLES[name], {"__name__": "__main__"}, name, None, None
    )
    report = []
    result = doctest.DocTestRunner(optionflags=OPTIONS).run(example, out=report.append)
    assert not result.failed, "".join(report)
    assert any(step.want for step in example.examples), "the example shows no result"
    assert result.attempted == len(example.examples), "a step is skipped"


@pytest.mark.parametrize("name", OUR_RECIPES)
def test_a_recipe_documents_its_settings(name):
    recipe = RECIPES[name]
    described = set().union(*(documented(docstring(base)) for base in recipe.__mro__))
    assert set(setting_names(recipe())) - described == set()
