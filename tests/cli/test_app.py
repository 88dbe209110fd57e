import shlex
import subprocess
import sys

import pytest
import typer

import pyg_rec
from pyg_rec.cli.app import app

COMMANDS = list(typer.main.get_command(app).commands)
EACH_IN_TURN = """
import contextlib, sys
from pyg_rec.cli import main
for line in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(line.split())
print(*sys.modules)
"""


def test_help_the_version_and_a_wrong_flag_import_nothing_slow():
    lines = ["", "-h", *(f"{name} --help" for name in COMMANDS), "--version"]
    wrong = ["fot", "fit", "fit a.csv --epochs 0", "recommend m --usres 1"]
    script = [sys.executable, "-c", EACH_IN_TURN, *lines, *wrong]
    result = subprocess.run(script, capture_output=True, text=True, check=True)
    *helps, version, modules = result.stdout.splitlines()
    assert sum(line.startswith("Usage: pyg-rec") for line in helps) == len(COMMANDS) + 2
    assert version == pyg_rec.__version__
    assert [line[:6] for line in result.stderr.splitlines()] == ["error:"] * len(wrong)
    assert {"typer", "torch", "pandas", "pyarrow", "numpy"} & set(modules.split()) == {"typer"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_whose_flags_parse(name):
    command = typer.main.get_command(app).commands[name]
    program, shown, *arguments = shlex.split(command.help.partition("Example:")[2])
    assert (program, shown) == ("pyg-rec", name)
    command.make_context(name, arguments)  # It raises for an unknown, invalid or missing flag.
    assert [each.name for each in command.params if not each.help] == []


@pytest.mark.parametrize(("flag", "status"), [("--version", 0), ("--no-such-flag", 2)])
def test_quick_exit_keeps_the_status_flushes_output_and_runs_atexit_handlers(flag, status):
    script = """
import atexit, pyg_rec.cli
class Held:
    def __del__(self):
        print("freed")
held = Held()
try:
    pyg_rec.cli.main()
finally:
    atexit.register(print, "handled", end="")
"""
    done = subprocess.run([sys.executable, "-c", script, flag], capture_output=True, text=True)
    assert done.returncode == status
    assert done.stdout.endswith("handled")
    assert done.stdout.startswith(pyg_rec.__version__) == (status == 0)
