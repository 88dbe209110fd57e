"""``tune``, and ``--val`` on each command that takes it."""

import json
import shlex
from pathlib import Path

import pytest

import pyg_rec
from pyg_rec.api.holdout import hold_out
from pyg_rec.cli.settings import parse_space
from pyg_rec.data import EDGE
from pyg_rec.transforms import RandomSplit
from tests.cli.shell import run, write_table
from tests.helpers import communities, quiet_fit, same_weights

MF = "--set lr=.05 --set max_epochs=4 -k 5 --json --quiet"
SPLIT = RandomSplit(val=0.2, test=0.2)(communities())


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graphs = dict(zip(("train", "val", "test"), SPLIT, strict=True))
    paths = [write_table(f"{name}.csv", g, "edge_label_index") for name, g in graphs.items()]
    return [pyg_rec.read_interactions(path, verbose=False) for path in paths]


@pytest.fixture
def report(capsys):
    def report(line):
        status, out, err = run(capsys, *shlex.split(line))
        assert status == 0, err
        return json.loads(out)

    return report


def test_search_flags_are_parsed_as_ranges_and_choices():
    space = parse_space(["lr=1e-3...1", "num-layers=1..3", "a=[8,4],[4]", "b=sgd,none,.5", "c=2"])
    lists = {"a": [[8, 4], [4]], "b": ["sgd", None, 0.5], "c": [2]}
    assert space == {"lr": (0.001, 0.1), "num_layers": (1, 3), **lists}


def test_the_search_sees_no_test_row_and_its_command_fits_the_best_trial(tables, report):
    flags = "--recipe mf --search lr=.01...1 --search embedding_dim=4,8 --set max_epochs=3"
    found = report(f"tune train.csv {flags} --user user --trials 3 --seed 2 --json")
    train, test, _ = hold_out(tables[0], "full", seed=2)
    space = {"lr": (0.01, 0.1), "embedding_dim": [4, 8]}
    tuned = pyg_rec.tune(train, "mf", space, trials=3, seed=2, max_epochs=3, progress=False)
    assert [row["ndcg@20"] for row in found["trials"]] == tuned.trials["ndcg@20"].tolist()
    assert found["value"] == tuned.trials["ndcg@20"].max()
    assert found["settings"].keys() == {"lr", "embedding_dim", "epochs"}
    fitted = report(found["command"].removeprefix("pyg-rec ") + " --json")
    assert fitted["metrics"] == pyg_rec.evaluate(quiet_fit(train, tuned.recipe, seed=2), test)


def test_the_default_space_is_searched_on_the_given_validation_rows(tables, capsys):
    flags = "--recipe ease --val val.csv --test test.csv --trials 2 --metric recall@5 --quiet"
    _, out, _ = run(capsys, "tune", "train.csv", *flags.split())
    train, val, _ = tables
    tuned = pyg_rec.tune(train, "ease", val=val, trials=2, metric="recall@5", progress=False)
    expected = f"pyg-rec fit train.csv --recipe ease --set l2={tuned.recipe.l2} --test test.csv"
    assert shlex.split(out.splitlines()[-1]) == expected.split()


def test_validation_rows_select_settings_and_are_neither_trained_on_nor_ranked(tables, report):
    flags = f"train.csv --val val.csv --test test.csv {MF}"
    fitted = report(f"fit {flags} --recipe mf --out m")
    train, val, test = tables
    settings = {"val": val, "lr": 0.05, "max_epochs": 4}
    assert same_weights(pyg_rec.load("m").module, quiet_fit(train, "mf", **settings).module)
    runs = pyg_rec.compare(train, ["mf"], seeds=1, test=test, k=5, **settings).runs
    assert fitted["metrics"].items() < runs.iloc[0].to_dict().items()
    assert fitted["metrics"] != pyg_rec.evaluate(pyg_rec.load("m"), test, 5)
    compared = report(f"compare {flags} --recipes mf --seeds 1")
    assert fitted["metrics"].items() < compared["runs"][0].items()


def test_with_no_test_table_the_saved_model_has_every_row_but_the_validation_rows(tables, report):
    assert "20%" in report(f"fit train.csv --val val.csv {MF} --recipe mf --out m")["measured_on"]
    assert pyg_rec.load("m")._graph[EDGE].edge_index.equal(tables[0][EDGE].edge_index)


def test_a_folders_own_validation_file_is_pointed_out_and_read_by_lines(capsys, report):
    Path("split").mkdir()
    lines = {"train": "0 0 1 2\n1 0\n2 0 1 2 3\n", "valid": "1 1 2\n", "test": "1 3\n"}
    for name, text in lines.items():
        Path(f"split/{name}.txt").write_text(text)
    line = "fit split --recipe itemknn -k 1 --json"
    _, out, err = run(capsys, *line.split())
    assert f"pass --val {str(Path('split/valid.txt'))!r}" in err
    assert json.loads(out)["metrics"]["recall@1"] == 0
    assert report(f"{line} --val split/valid.txt")["metrics"]["recall@1"] == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit --val val.csv --out val.csv", "--out 'val.csv' is a file that this command reads"),
        ("fit --val train.csv", "--val 'train.csv' is a file that this command reads"),
        ("fit --val test.csv --test test.csv", "--val 'test.csv' is a file"),
        ("fit --val absent.csv", "absent.csv"),
        ("compare --recipes mf --val val.csv", "give --test or --test-from"),
        ("compare --recipes mf --val val.csv --plot val.csv", "--plot 'val.csv' is a file"),
        ("tune --recipe popularity", "nothing to search"),
        ("tune --recipe mf --search lr", "NAME=LOW..HIGH"),
        ("tune --recipe mf --search lr=", "rising range"),
        ("tune --recipe mf --search lr=2..1", "rising range"),
        ("tune --recipe mf --search lr=a..b", "rising range"),
        ("tune --recipe mf --search lr=fast,slow", "lr must be"),
        ("tune --recipe mf --search rate=1,2", "'rate'"),
        ("tune --recipe mf --search lr=1,2 --set lr=1", "keep one"),
        ("tune --recipe mf --set seed=1", "'seed'"),
        ("tune --recipe mlp --search hidden_dims=4,8", "hidden_dims"),
        ("tune --recipe mf --time-budget 0", "--time-budget must be"),
    ],
)
def test_invalid_flags_give_a_one_line_error(capsys, line, cause):
    status, out, err = run(capsys, *line.split(), "train.csv", "--quiet")
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err
