"""Make a recipe from a name, a class, a model or a factory, and describe its settings."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pyg_rec._checks import check_choice
from pyg_rec._registry import find, registered
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.custom import Custom, Factory, is_factory
from pyg_rec.training.loss_modules import with_copied_losses

DEFAULT_RECIPE = "auto"

RecipeLike: TypeAlias = str | Model | Recipe | Callable[..., Model]

# In a Google-style docstring: the indented lines under a heading, and one `name (type): text`
# entry among them, with the lines that continue it.
_SECTION = re.compile(r"^(?:Args|Attributes):\n((?:(?:[ \t].*)?\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: \(.*?\))?:(.*(?:\n+[ \t].*)*)", re.MULTILINE)


def make_recipe(recipe: RecipeLike | None, settings: Mapping[str, Any]) -> Recipe:
    """Return the recipe, with ``settings`` in place of its own values."""
    recipe = unwrap_compiled(recipe)
    if isinstance(recipe, type) and issubclass(recipe, Recipe):
        recipe = with_copied_losses(recipe())  # A default would be shared by all fits.
    elif isinstance(recipe, Model):
        recipe = Custom(model=recipe)
    elif recipe is None or isinstance(recipe, str):
        name = DEFAULT_RECIPE if recipe is None else recipe.lower()
        if (kind := find("recipe", name)) is None:
            check_choice("recipe", name, sorted(registered("recipe")))
        recipe = with_copied_losses(kind())
    elif is_factory(recipe):
        recipe = Factory.of(recipe)
    if not isinstance(recipe, Recipe):
        raise TypeError(
            "recipe must be a name, a pyg_rec.nn.Model(encoder, decoder), or a function that "
            f"builds one from a graph; got {type(recipe).__name__}"
        )
    known = setting_names(recipe)
    for keyword in settings:
        if not known:
            raise ValueError(f"unknown keyword {keyword!r}; {recipe.name} has no settings")
        check_choice(f"{recipe.display_name} keyword", keyword, known)
    return recipe.with_settings(**settings)


def setting_names(recipe: Recipe) -> list[str]:
    return list(recipe.settings())


def summary_of(recipe: Recipe) -> str:
    """Return the first line of the docstring of the recipe's own class, as plain text."""
    summary = _docstring(type(recipe)).partition("\n")[0]
    # A dataclass with no docstring is given its signature as one.
    return "" if summary.startswith(f"{type(recipe).__name__}(") else _plain_text(summary)


def setting_descriptions(recipe: Recipe) -> dict[str, str]:
    """Return each setting's description, from the nearest class whose docstring has one.

    The settings that the recipe's own class declares come first. One that no docstring describes
    gets an empty string.
    """
    bases, found = type(recipe).__mro__, dict[str, str]()
    for base in reversed(bases):
        for section in _SECTION.findall(_docstring(base) + "\n"):
            for names, text in _ENTRY.findall(textwrap.dedent(section)):
                found |= dict.fromkeys(names.split(", "), _plain_text(text))
    found |= {name: f"No effect, since {why}." for name, why in recipe.unread_settings().items()}
    settings = recipe.settings()
    declared = [name for base in bases for name in inspect.get_annotations(base)]
    return {name: found.get(name, "") for name in (*declared, *settings) if name in settings}


def _docstring(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


def _plain_text(text: str) -> str:
    """Join the lines, and remove reStructuredText's backticks and roles such as ``:func:``."""
    return " ".join(re.sub(r"(?::\w+:)?`+~?", "", text).split())
