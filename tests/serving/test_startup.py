"""Serving from a file does without PyG, whose import takes longer than all the rest."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch

import pyg_rec
from pyg_rec.data.log import Log
from pyg_rec.storage.file import read_file, write_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
SERVE_EACH = """
import sys
from pathlib import Path
import pyg_rec
from pyg_rec.cli import main
from pyg_rec.cli.reloading import WatchedModel

def check(step):
    assert not {"torch_geometric", "torch._dynamo"} & sys.modules.keys(), step

def run(*words):
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        assert stop.code == 0
    check(words)

check("the imports")
for path in Path(sys.argv[1]).glob("version-*/*.rec"):
    if path.stem in ("composed", "own-code", "pyg-layers"):  # Their recipe is a module.
        model = pyg_rec.load(path)
        model.recommend()
    else:
        model = WatchedModel(path, "cpu").current.model  # It makes a call of each kind.
    check(path)
path = Path(sys.argv[1], "version-2", "two-stage-tables.rec")
model = pyg_rec.load(path)
model.recommend(k=1)[["user", "item"]].to_csv("sent.csv", index=False)
Path("users.txt").write_text(str(model.user_ids[0]))
rules = "--users users.txt --exclude sent.csv --max-per category=1 --columns text".split()
run("recommend", path, *rules, "--out", "lists.csv")
run("similar", path, "--columns", "text", "--out", "similar.parquet")
model.explain(model.user_ids[0], model.item_ids[0])  # This imports what it needs.
"""


def test_lists_from_a_file_do_not_import_pyg(tmp_path):
    script = [sys.executable, "-c", SERVE_EACH, FIXTURES]
    result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["version-1/ease", "version-1/own-code", "version-2/ease"])
def test_the_event_log_read_from_a_file_equals_that_of_its_graph(name):
    state = pyg_rec.load(FIXTURES / f"{name}.rec")._state
    stored, expected = state.log, Log.of(state.graph)
    assert stored is not expected
    for field in fields(Log):
        torch.testing.assert_close(getattr(stored, field.name), getattr(expected, field.name))


def test_a_stored_log_with_too_few_times_is_refused(tmp_path):
    content = read_file(FIXTURES / "version-2" / "ease.rec", "model").content
    events = content["graph"]["edges"][-1]["attributes"]
    events["time"] = events["time"][1:]
    write_file(tmp_path / "short.rec", "model", content, version=2)
    with pytest.raises(ValueError, match="need a time for each edge"):
        pyg_rec.load(tmp_path / "short.rec")._state.log.users_with_rows()
