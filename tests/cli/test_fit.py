import json

import pytest

from pyg_rec import evaluate, read_interactions
from tests.cli.shell import run, write_table
from tests.helpers import communities, planted, quiet_fit


@pytest.fixture
def log(tmp_path):
    return write_table(tmp_path / "log.csv", communities())


def test_json_is_one_object_that_says_where_it_was_measured(log, capsys):
    status, out, err = run(capsys, "fit", log, "--recipe", "lightgcn", "--epochs", 5, "--json")
    report = json.loads(out)
    assert (status, report["users"], report["items"], report["interactions"]) == (0, 90, 60, 720)
    assert report["seconds"] > 0
    assert report["metrics"]["recall@20"] > 0.6
    assert report["measured_on"] == "a random 20% of each user's interactions"
    assert "epoch 5" in err


def test_a_given_test_table_gives_the_metrics_of_the_python_calls(tmp_path, capsys):
    train, val, _ = planted()
    train = write_table(tmp_path / "train.csv", train)
    test = write_table(tmp_path / "test.csv", val, "edge_label_index")
    flags = "--recipe mf --epochs 2 --seed 3 --set lr=.05 --set embedding-dim=4 -k 5 --json --quiet"
    _, out, err = run(capsys, "fit", train, "--test", test, *flags.split())
    model = quiet_fit(read_interactions(train), "mf", epochs=2, seed=3, lr=0.05, embedding_dim=4)
    assert json.loads(out)["metrics"] == evaluate(model, read_interactions(test), k=5)
    assert not err


def test_a_folder_is_measured_on_its_published_split(tmp_path, capsys):
    (tmp_path / "train.txt").write_text("0 0 1\n1 0\n2 0 1 2\n")
    (tmp_path / "test.txt").write_text("1 1\n")
    _, out, _ = run(capsys, "fit", tmp_path, "--recipe", "popularity", "-k", 1)
    assert "Tested on the published test split (1 users), ranked among all items:" in out
    assert ["recall@1", "1.0000"] in [line.split()[:2] for line in out.splitlines()]


def test_the_test_split_depends_on_the_seed_and_not_on_epochs(log, capsys):
    def metrics(*flags):
        out = run(capsys, "fit", log, "--recipe", "popularity", "--json", *flags)[1]
        return json.loads(out)["metrics"]

    assert metrics() == metrics("--epochs", 3) != metrics("--seed", 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--recipe lightgnc", "did you mean 'lightgcn'"),
        ("--recipe mf --set lr", "NAME=VALUE"),
        ("--recipe mf --set lr=fast", "lr must be"),
        ("--recipe mf --set depth=2", "'depth'"),
        ("--recipe mf --epochs 5 --set lr=1e30", "lower lr"),
        ("--recipe ease --set max_memory=1e-9", "GiB"),
        ("--recipe neumf --set hidden_dims=8", "hidden_dims"),
        ("--recipe neumf-pretrained --set alpha=half", "alpha"),
        ("--recipe lightgcn --set alpha=mean", "alpha"),
        ("--recipe mf --set sampler=hard", "sampler"),
        ("--user customer", "customer"),
        ("--test missing.csv", "missing.csv"),
        ("--test-from 2024-01-01", "with --time"),
        ("--test-from 2024-01-01 --test other.csv", "give one"),
        ("--metric recall", "needs a cutoff"),
    ],
)
def test_invalid_flags_give_a_one_line_error(log, capsys, flags, cause):
    status, out, err = run(capsys, "fit", log, "--quiet", *flags.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert err.startswith("error: ")
    assert cause in err


def test_an_unknown_source_lists_the_datasets(capsys):
    status, _, err = run(capsys, "fit", "ml-100")
    assert status == 1
    assert "ml-100k" in err
