"""No later row reaches a model that is tested, and no training row counts as a test row."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import pyg_rec
from pyg_rec.api.timeline import Timeline
from pyg_rec.cli.options import TableOptions
from pyg_rec.cli.sources import load_source
from pyg_rec.data import EDGE, IdMap
from pyg_rec.data.graph import positive_pairs
from pyg_rec.transforms import TimeSplit
from tests.api.shop_log import CUT, FUTURE, PAST, ROWS, read
from tests.cli.shell import run
from tests.helpers import quiet_fit

DRAW = np.random.default_rng(0)
LOG = ROWS.assign(units=DRAW.integers(0, 3, len(ROWS)), rating=DRAW.integers(1, 6, len(ROWS)))
EARLY, LATE = LOG[LOG.day < CUT], LOG[LOG.day >= CUT]
EVENTS = {"event": "type", "target": ["buy"]}


def named(graph, pairs):
    users, items = (IdMap.of(graph, side).ids for side in ("user", "item"))
    return list(zip(users[pairs[0].numpy()], items[pairs[1].numpy()], strict=True))


def rows_of(graph):
    """Each edge type's users, items, times and weights, whatever the nodes' numbers."""
    return {
        way: sorted(
            zip(
                named(graph, store.edge_index),
                *(store[key].tolist() for key in ("time", "edge_weight") if key in store),
                strict=True,
            )
        )
        for way, store in graph.edge_items()
        if way[0] == "user"
    }


@pytest.mark.parametrize("core", [None, 2])
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    "how", [{"weight": "units"}, {"min_rating": 3}, {"weight": "units", "min_rating": 2, **EVENTS}]
)
def test_a_cut_at_a_date_equals_reading_the_past_and_the_future_apart(how, repeats, core, tmp_path):
    past = rows_of(read(EARLY, repeats=repeats, min_interactions=core, **how))
    future = read(LATE, **how)
    future = set(named(future, future[EDGE].edge_index))

    timeline = Timeline(read(LOG, repeats=True, **how), CUT, None, repeats)
    start, end = timeline.periods[CUT]
    assert rows_of(timeline.past(start, core)) == past
    test = timeline.future(start, end)
    assert set(named(test, test[EDGE].edge_index)) == future

    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    table = TableOptions(time="day", repeats=repeats, min_interactions=core, **how)
    moment = datetime.fromisoformat(CUT)
    loaded = load_source([str(path)], table, test_from=moment, quiet=True, to_fit=True)
    whole = pyg_rec.read_interactions(path, verbose=False, **table.given())
    assert rows_of(loaded.train) == past
    assert (rows_of(loaded.graph), loaded.graph.read_options) == (
        rows_of(whole),
        whole.read_options,
    )
    tested = set(named(loaded.test, positive_pairs(loaded.test)))
    assert tested == future & set(named(whole, whole[EDGE].edge_index))

    if repeats and core is None:
        train, _, test = TimeSplit(val=0, test=CUT)(read(LOG, repeats=True, **how))
        assert (rows_of(train), set(named(test, positive_pairs(test)))) == (past, future)


def test_a_time_split_of_summed_weights_has_the_right_pairs_and_warns_of_the_weights():
    with pytest.warns(UserWarning, match="may include interactions after the cut"):
        train = TimeSplit(val=0, test=CUT)(read(LOG, weight="units"))[0]
    past = read(EARLY, weight="units")
    assert {*named(train, train[EDGE].edge_index)} == {*named(past, past[EDGE].edge_index)}


@pytest.mark.filterwarnings("ignore:of test's")
@pytest.mark.parametrize("how", [{}, EVENTS])
def test_with_repeats_the_rows_that_were_trained_on_are_left_out(how):
    def log(rows):
        return read(rows, repeats=True, **how)

    model = quiet_fit(log(PAST), "popularity")
    honest, mixed = (pyg_rec.evaluate(model, log(rows)) for rows in (FUTURE, ROWS))
    assert mixed == honest
    assert mixed.segments.equals(honest.segments)
    assert mixed.dropped["seen"] > honest.dropped["seen"] == 0
    for leak in (
        lambda: pyg_rec.evaluate(model.update(log(FUTURE)), log(FUTURE)),
        lambda: pyg_rec.compare(log(ROWS), ["popularity"], test=log(FUTURE)),
        lambda: quiet_fit(log(ROWS), "ease", val=log(FUTURE)),
    ):
        with pytest.raises(ValueError, match="are rows of the training data"):
            leak()


@pytest.mark.filterwarnings("error::UserWarning")
def test_compare_refuses_a_fitted_model_that_was_trained_on_the_repeats():
    again = read(PAST.assign(day=pd.Timestamp(CUT)), repeats=True)
    model = quiet_fit(past := read(PAST, repeats=True), "popularity")
    pyg_rec.compare(past, {"honest": model}, test=again, seeds=1)
    with pytest.raises(ValueError, match="late was trained on"):
        pyg_rec.compare(past, {"late": model.update(again)}, test=again, seeds=1)


def test_without_times_a_test_of_only_repeats_gives_a_warning():
    model = quiet_fit(read(ROWS, repeats=True), "popularity")
    with pytest.warns(UserWarning, match="may be the training rows themselves"):
        pyg_rec.evaluate(model, pyg_rec.read_interactions(FUTURE, verbose=False))


@pytest.mark.filterwarnings("ignore:of test's")
def test_the_command_refuses_the_rows_that_a_model_was_refitted_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("all.csv", index=False)
    FUTURE.to_csv("future.csv", index=False)
    flags = f"--time day --repeats --recipe popularity --test-from {CUT} --out m.rec --json"
    assert json.loads(run(capsys, "fit", "all.csv", *flags.split())[1])["metrics"]
    status, _, err = run(capsys, "evaluate", "m.rec", "future.csv")
    assert status == 1
    assert "are rows of the training data" in err
