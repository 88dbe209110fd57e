import json

import pytest

from tests.cli.shell import run, write_table
from tests.helpers import communities


@pytest.fixture
def log(tmp_path):
    return write_table(tmp_path / "log.csv", communities())


def test_each_run_equals_the_fit_command_at_its_seed(log, capsys):
    flags = "--epochs", 2, "--set", "lr=0.05", "--json"
    both = "--recipes", "popularity, mf", "--seeds", 2, "--set", "mf.l2=0.1"
    status, out, _ = run(capsys, "compare", log, *both, *flags)
    one = "--recipe", "mf", "--seed", 1, "--set", "l2=0.1"
    alone = json.loads(run(capsys, "fit", log, *one, *flags)[1])
    report = json.loads(out)
    assert (status, list(report["table"])) == (0, ["popularity", "mf"])
    assert alone["metrics"].items() < report["runs"][-1].items()
    assert report["measured_on"] == alone["measured_on"]


def test_compare_runs_the_sampled_protocol_and_saves_a_chart(log, tmp_path, capsys):
    flags = "--recipes popularity,gmf --seeds 1 --epochs 1 --protocol sampled --quiet --plot"
    status, out, err = run(capsys, "compare", log, *flags.split(), tmp_path / "chart.png")
    assert (status, err) == (0, "")
    assert out.split()[:4] == ["ndcg@10", "hit_ratio@10", "parameters", "seconds"]
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_compare_notes_that_epochs_is_ignored_if_no_recipe_has_epochs(log, capsys):
    status, out, err = run(capsys, "compare", log, "--recipes", "popularity", "--epochs", 2)
    assert status == 0
    assert "popularity" in out
    assert "--epochs changes nothing" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--recipes mf,eas", "did you mean 'ease'"),
        ("--recipes ,", "empty"),
        ("--recipes mf,ease --set l2=1", "as --set ease.l2=VALUE"),
        ("--recipes mf --set ease.l2=1", "unknown recipe in --set 'ease'"),
        ("--recipes mf --metric auc@5", "unknown metric"),
        ("--recipes mf --plot chart.xyz", "xyz"),
        ("--recipes mf --plot missing/chart.png", "no folder"),
        ("--recipes mf --set seeds=2", "seeds"),
        ("--recipes mf --set sampler=hard", "sampler"),
    ],
)
def test_invalid_flags_give_a_one_line_error_before_training(log, capsys, flags, cause):
    status, out, err = run(capsys, "compare", log, *flags.split())
    assert (status, out) == (1, "")
    assert err.splitlines()[-1].startswith("error: ")
    assert cause in err.splitlines()[-1]
    assert "seed 0" not in err
