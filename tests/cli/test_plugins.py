"""``--plugin``, and the list of recipes."""

import json
import re
import sys
from pathlib import Path

import pytest

from pyg_rec import _registry
from tests.cli.shell import run, write_table
from tests.helpers import communities

PLUGIN = '''
from dataclasses import dataclass

import pyg_rec
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.recipes import GradientRecipe


@pyg_rec.register
@dataclass(frozen=True, kw_only=True)
class Tiny(GradientRecipe):
    """Factors of a tiny width.

    This line is not shown.

    Args:
        width (int): The size of the ``factors``. This text goes on
            like so: over a second line.
        l2, anneal: Its own meaning.

    Note:
        bias: This is not in the right section.
    """

    name = "tiny"
    width: int = 3
    bias: bool = False
    lr: float = 0.5

    def build(self, graph):
        size = graph["user"].num_nodes, graph["item"].num_nodes
        return Model(Shallow(*size, self.width), DotDecoder())
'''


@pytest.fixture(autouse=True)
def forget(tmp_path, monkeypatch):
    """Give a function that makes the plug-in unknown again, as in a new process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write_table("log.csv", communities())
    Path("own").mkdir()
    Path("own/tiny_plugin.py").write_text(PLUGIN)

    def forget():
        sys.modules.pop("tiny_plugin", None)
        _registry._CLASSES["recipe"].pop("tiny", None)

    yield forget
    forget()


def test_every_command_that_fits_or_loads_takes_a_plugin(capsys, forget):
    Path("new.csv").write_text("user,item\nu0,i59\nu1,i58\nu2,i57\n")
    lines = [
        "fit log.csv --recipe tiny --epochs 1 --set width=2 --out m",
        "tune log.csv --recipe tiny --epochs 1 --search width=2,3",
        "compare log.csv --recipes tiny --epochs 1 --seeds 1",
        "evaluate m new.csv",
        "update m new.csv --out n",
        "recommend m",
        "similar m",
        "explain m --user u0 --item i1",
    ]
    for line in lines:
        forget()
        status, _, err = run(capsys, *line.split(), "--plugin", "own/tiny_plugin.py")
        assert status == 0, err
    forget()
    status, _, err = run(capsys, "recommend", "m")
    assert (status, "'tiny'" in err, "--plugin" in err) == (1, True, True)


def test_recipes_lists_a_plugin_from_the_working_directory(capsys, monkeypatch):
    monkeypatch.chdir("own")
    assert "tiny" not in json.loads(run(capsys, "recipes", "--json")[1])
    lines = run(capsys, "recipes", "--plugin", "tiny_plugin")[1].splitlines()
    summaries = {line.split()[0]: line.partition(" ")[2].strip() for line in lines}
    assert summaries["tiny"] == "Factors of a tiny width."
    assert {"auto", "ease", "lightgcn"} < summaries.keys()
    assert [name for name, summary in summaries.items() if not summary] == []
    assert "did you mean 'tiny'" in run(capsys, "recipes", "tinny")[2]


def test_recipes_describes_a_plugins_settings_from_its_own_and_its_bases_docstrings(capsys):
    command = "recipes", "tiny", "--plugin", "own/tiny_plugin.py"
    entry = json.loads(run(capsys, *command, "--json")[1])["tiny"]
    described = entry["descriptions"]
    assert (entry["settings"]["lr"], described.keys()) == (0.5, entry["settings"].keys())
    assert (
        described["width"]
        == "The size of the factors. This text goes on like so: over a second line."
    )
    assert described["l2"] == described["anneal"] == "Its own meaning."
    assert described["bias"] == ""
    assert "learning rate" in described["lr"]
    text = " ".join(run(capsys, *command)[1].split())
    assert text.startswith(
        f"tiny Factors of a tiny width. width=3 {described['width']} bias=False "
        f"lr=0.5 {described['lr']} "
    )


def test_recipes_describes_every_setting_of_every_built_in_recipe_in_plain_text(capsys):
    for name, entry in json.loads(run(capsys, "recipes", "--json")[1]).items():
        for setting in entry["settings"] if not name.startswith("plugin-") else ():
            assert re.fullmatch(r"[^`\n]+\.", entry["descriptions"][setting]), (name, setting)


@pytest.mark.parametrize(
    ("plugin", "text", "cause"),
    [
        ("absent.py", None, "there is no file 'absent.py'"),
        ("absent", None, "is no module that is installed or in the working directory"),
        ("absent.part", None, "No module named 'absent'"),
        ("own/tiny_plugin", None, "or the path of a .py file"),
        ("", None, "--plugin ''"),
        ("json.py", "", "another module's name"),
        ("a.b.py", "", "has a dot"),
        ("divides.py", "\n1 / 0", "at line 2: ZeroDivisionError"),
        ("unclosed.py", "(", "SyntaxError"),
        ("m.py", "", "--out 'm.py' is a file that this command reads"),
    ],
)
def test_an_unusable_plugin_gives_a_one_line_error(capsys, plugin, text, cause):
    if text is not None:
        Path(plugin).write_text(text)
    status, out, err = run(capsys, "fit", "log.csv", "--plugin", plugin, "--out", "m.py")
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err
