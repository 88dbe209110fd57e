import io
import json
import tempfile
from unittest.mock import Mock

import pandas as pd
import pytest
import torch

import pyg_rec
from pyg_rec.api import fitting
from pyg_rec.data import EDGE
from pyg_rec.training import loop
from tests.cli.shell import run, write_table
from tests.helpers import communities, planted, quiet_fit, same_weights

QUICK = "--recipe", "mf", "--set", "lr=.05", "--set", "max_epochs=4", "--quiet"


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_table(tmp_path / "log.csv", communities())


def count_epochs(monkeypatch, interrupt_at=None):
    epochs, train_epoch = [], loop.train_epoch

    def counted(*arguments):
        epochs.append(arguments)
        if len(epochs) == interrupt_at:
            raise KeyboardInterrupt
        return train_epoch(*arguments)

    monkeypatch.setattr(loop, "train_epoch", counted)
    return epochs


def test_the_saved_model_is_refitted_on_all_rows_with_the_chosen_epochs(log, capsys):
    assert run(capsys, "fit", log, *QUICK, "--out", "m")[0] == 0
    saved = pyg_rec.load("m")
    assert saved.recipe.epochs == saved.history["ndcg@20"].idxmax() + 1
    refit = quiet_fit(pyg_rec.read_interactions(log), "mf", lr=0.05, epochs=saved.recipe.epochs)
    assert same_weights(saved.module, refit.module)


def test_no_model_holds_a_second_copy_of_the_rows(log, capsys, monkeypatch):
    fit, compare, given, held = fitting.fit_and_refit, pyg_rec.compare, [], []

    def watched_fit(graph, **keywords):
        given.extend([graph, keywords["refit_on"]])
        held.append(fit(graph, **keywords))
        return held[-1]

    def watched_compare(graph, models, **keywords):
        held.extend(models.values())
        return compare(graph, models, **keywords)

    monkeypatch.setattr(fitting, "fit_and_refit", watched_fit)
    monkeypatch.setattr(pyg_rec, "compare", watched_compare)
    assert run(capsys, "fit", log, "--recipe", "popularity", "--out", "m")[0] == 0
    for graph, model in zip(given, held, strict=True):
        assert model._graph[EDGE].edge_index is graph[EDGE].edge_index


def test_a_test_table_is_never_trained_on_and_evaluate_agrees(log, capsys):
    train, val, _ = planted()
    train = write_table(log.with_name("train.csv"), train)
    test = write_table(log.with_name("test.csv"), val, "edge_label_index")
    _, fitted, _ = run(capsys, "fit", train, "--test", test, *QUICK, "--out", "m", "--json")
    measured = json.loads(run(capsys, "evaluate", "m", test, "--json")[1])
    assert measured["metrics"] == json.loads(fitted)["metrics"]
    assert measured["dropped"] == {"unknown": 0, "seen": 0}


def test_a_cut_at_a_date_matches_two_separate_tables_and_the_saved_model_has_all_rows(log, capsys):
    rows = pd.read_csv(log)
    is_late = rows.index % 4 == 0
    rows.assign(day=is_late.choose(["2024-02-29 23:59", "2024-03-01 00:00"])).to_csv(log)
    flags = log, "--time", "day", "--test-from", "2024-03-01", "-k", 3, "-k", 2, "--json"
    one = "--recipe", "ease", "--set", "l2=5", "--out", "m"
    report = json.loads(run(capsys, "fit", *flags, *one)[1])
    model = quiet_fit(pyg_rec.read_interactions(rows[~is_late]), "ease", l2=5)
    expected = pyg_rec.evaluate(model, pyg_rec.read_interactions(rows[is_late]), [3, 2])
    assert report["metrics"] == pytest.approx(expected)
    assert report["measured_on"] == "the rows from 2024-03-01"
    assert len(pyg_rec.load("m").recommend(k=60)) == 90 * 60 - 720
    out = run(capsys, "compare", *flags, "--recipes", "ease", "--set", "l2=5", "--seeds", 1)[1]
    assert report["metrics"].items() < json.loads(out)["runs"][0].items()


def test_held_out_rows_do_not_count_towards_min_interactions_in_training(log, capsys, monkeypatch):
    rows = pd.read_csv(log)
    is_late = rows.groupby("user").cumcount() >= 2 + rows.groupby("user").ngroup() % 6
    rows.assign(day=is_late.map({False: "2024-02-29", True: "2024-03-01"})).to_csv(log)
    epochs = count_epochs(monkeypatch, interrupt_at=2)
    flags = "--time day --test-from 2024-03-01 --min-interactions 4 --epochs 3 --out m"
    assert run(capsys, "fit", log, *QUICK, *flags.split())[0] == 130
    past = pyg_rec.read_interactions(rows[~is_late], min_interactions=4)
    assert epochs[0][0].graph[EDGE].num_edges == past[EDGE].num_edges < (~is_late).sum()
    assert len(pyg_rec.load("m").user_ids) == rows.user.nunique()


def test_later_repeats_add_no_weight_to_the_model_that_is_tested(log, capsys, monkeypatch):
    rows = "user,item,day,units\na,x,2024-01-01,1\nb,y,2024-01-01,1\na,y,2024-03-01,1\n"
    flags = "--time day --weight units --test-from 2024-03-01 --recipe popularity"
    log.write_text(rows + "a,x,2024-03-02,5\n")
    monkeypatch.setattr(fitting, "fit_and_refit", fit := Mock(wraps=fitting.fit_and_refit))
    assert run(capsys, "fit", log, *flags.split())[0] == 0
    assert fit.call_args.args[0][EDGE].edge_weight.tolist() == [1, 1]


def test_a_test_table_with_nothing_to_measure_is_refused_before_training(log, capsys, monkeypatch):
    epochs = count_epochs(monkeypatch)
    log.with_name("other.csv").write_text("user,item\nann,tea\n")
    status, _, err = run(capsys, "fit", log, *QUICK, "--test", "other.csv")
    assert (status, epochs) == (1, [])
    assert "nothing is left to measure" in err


def test_two_stage_saves_its_trained_ranker_and_orders_histories_by_time(log, capsys):
    flags = "--recipe two-stage --ordered --epochs 2 --set recency=true --metric recall@5 --out m"
    assert run(capsys, "fit", log, *flags.split())[0] == 0
    model = pyg_rec.load("m")
    untrained = model.recipe.fit(model._graph, loop.Run(progress=False)).scorer
    assert not model._scorer.scores(torch.arange(3)).allclose(untrained.scores(torch.arange(3)))
    log.write_text("user,item,at\ng,i1,3\ng,i2,2\ng,i30,1\n")
    out = run(capsys, "recommend", "m", "--history", log, "--time-column", "at")[1]
    by_time, by_row = (
        model.recommend_from_history({"g": items}).score.tolist()
        for items in (["i30", "i2", "i1"], ["i1", "i2", "i30"])
    )
    printed = pd.read_csv(io.StringIO(out)).score.tolist()
    assert printed == pytest.approx(by_time, abs=1e-5)
    assert printed != pytest.approx(by_row, abs=1e-5)


@pytest.mark.filterwarnings("default")
def test_a_table_with_nothing_to_hold_out_is_fitted_and_saved(log, capsys):
    log.write_text("user,item\nann,tea\nbob,tea\ncy,jam\n")
    status, out, err = run(capsys, "fit", log, *QUICK, "--out", "m", "--json")
    assert (status, json.loads(out)["metrics"], json.loads(out)["measured_on"]) == (0, {}, None)
    assert "nothing was measured" in err
    assert pyg_rec.load("m").recommend("ann").item.tolist() == ["jam"]


@pytest.mark.parametrize("out", ["absent/m", ".", "log.csv"])
def test_a_bad_out_is_refused_before_any_training(out, log, capsys, monkeypatch):
    epochs = count_epochs(monkeypatch)
    status, _, err = run(capsys, "fit", log, *QUICK, "--out", out)
    assert (status, epochs) == (1, [])
    assert repr(out) in err


def test_the_model_is_saved_elsewhere_if_its_folder_is_removed_during_training(
    log, capsys, monkeypatch
):
    folder = log.with_name("models")
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(log.parent))
    compare = pyg_rec.compare
    monkeypatch.setattr(pyg_rec, "compare", lambda *a, **k: folder.rmdir() or compare(*a, **k))
    status, _, err = run(capsys, "fit", log, "--recipe", "popularity", "--out", "models/m")
    (spare,) = log.parent.glob("pyg-rec-*/m")
    assert (status, len(pyg_rec.load(spare).user_ids)) == (1, 90)
    assert str(spare) in err


def test_one_checkpoint_resumes_the_validation_run_and_both_refits(log, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        epochs = count_epochs(patch)
        _, unbroken, _ = run(capsys, "fit", log, *QUICK, "--out", "unbroken", "--json")
    command = "fit", log, *QUICK, "--out", "m", "--checkpoint", "c", "--json"
    with monkeypatch.context() as patch:
        count_epochs(patch, interrupt_at=len(epochs))
        assert run(capsys, *command)[:2] == (130, "")
    epochs = count_epochs(monkeypatch)
    _, resumed, _ = run(capsys, *command)
    assert len(epochs) == 1
    assert json.loads(resumed)["metrics"] == json.loads(unbroken)["metrics"]
    assert same_weights(pyg_rec.load("m").module, pyg_rec.load("unbroken").module)


def test_ctrl_c_before_there_is_a_model_leaves_the_old_file(log, capsys, monkeypatch):
    log.with_name("m").write_text("old")
    count_epochs(monkeypatch, interrupt_at=1)
    assert run(capsys, "fit", log, *QUICK, "--out", "m")[0] == 130
    assert log.with_name("m").read_text() == "old"


def test_ctrl_c_stops_a_comparison(log, capsys, monkeypatch):
    count_epochs(monkeypatch, interrupt_at=2)
    assert run(capsys, "compare", log, "--recipes", "mf", "--epochs", 3)[:2] == (130, "")


def test_ctrl_c_in_the_validation_run_saves_a_model_with_every_row(log, capsys, monkeypatch):
    count_epochs(monkeypatch, interrupt_at=2)
    status, out, err = run(capsys, "fit", log, *QUICK, "--out", "m")
    assert (status, out) == (130, "")
    assert "saved the best model so far, from epoch 1" in err
    assert len(pyg_rec.load("m").recommend(k=60)) == 90 * 60 - 720
