"""A shop's nightly files and live sessions, in Python, on the command line and over HTTP."""

import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.cli.http_json import CALLS
from tests.cli.shell import run

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:frequent ignores")

HEADER = "When,Who,What,Action,Qty\n"
LOG = """\
29.10.2025 10:00,01,007,Order,2
29.10.2025 10:00,01,008,Order,1
29.10.2025 11:00,01,009,View,
29.10.2025 11:00,01,008,View,
30.10.2025 10:00,02,008,Gift,1
30.10.2025 11:00,02,009,Order,1
31.10.2025 10:00,02,009,Refund,-1
"""
NIGHTS = {
    "orders": "01.11.2025 09:00,03,007,Order,3\n01.11.2025 09:30,01,007,Refund,-1\n",
    "no orders": "01.11.2025 09:00,03,007,View,\n01.11.2025 09:30,01,007,Refund,-1\n",
}
OPTIONS = {"user": "Who", "item": "What", "time": "When", "event": "Action", "weight": "Qty"}
OPTIONS |= {"target": ["Order", "Gift"], "repeats": True, "encoding": "cp1252", "verbose": False}
CATALOGUE = "What,Brand\n007,Grünhof\n008,Mill\n"


def write(name, text, encoding="cp1252"):
    Path(name).write_text(text, encoding)
    return name


def fit(log):
    items = write("items.csv", CATALOGUE)
    graph = pyg_rec.read_interactions(write("log.csv", HEADER + log), items=items, **OPTIONS)
    return pyg_rec.fit(graph, "frequent", decay=0.5, other_event_weight=0.2, progress=False)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(LOG).save("m")
    return pyg_rec.load("m")


@pytest.mark.parametrize("night", NIGHTS.values(), ids=NIGHTS)
def test_an_update_from_a_file_or_a_frame_equals_a_fit_to_all_rows(model, night, capsys):
    path, whole = write("night.csv", HEADER + night), fit(LOG + night)
    status, out, _ = run(capsys, "update", "m", path, "--out", "n")
    assert status == 0
    assert "1 new users, 0 new items and 2 new interactions, counting every event" in out
    for new in (model.update(path), model.update(pd.read_csv(path, dtype=str)), pyg_rec.load("n")):
        assert_frame_equal(new.recommend(), whole.recommend())
        for key in ("time", "edge_weight"):
            assert new._graph.collect(key).keys() == whole._graph.collect(key).keys()
            assert all(v.equal(whole._graph[e][key]) for e, v in new._graph.collect(key).items())


def test_an_empty_night_gives_a_warning_and_the_same_lists(model):
    for source in (write("night.csv", HEADER), write("nothing.csv", ""), pd.DataFrame()):
        with pytest.warns(UserWarning, match="no interaction is added"):
            assert_frame_equal(model.update(source).recommend(), model.recommend())
    with pytest.warns(UserWarning, match="no interaction is added"):
        new = model.update("night.csv", items=write("new.csv", "What,Brand\n010,Mill\n"))
    assert new.item_ids[-1] == "010"


def test_a_night_without_the_time_column_is_warned_of(model):
    with pytest.warns(UserWarning, match="lacks its time column"):
        model.update(pd.DataFrame({"Who": ["01"], "What": "007", "Action": "View", "Qty": 1}))


def test_a_night_that_is_added_twice_is_warned_of(model):
    once = model.update(write("night.csv", HEADER + NIGHTS["orders"]))
    with pytest.warns(UserWarning, match="2 of the 2 rows of new_rows are already in the model"):
        once.update("night.csv")
    with pytest.warns(UserWarning, match="1 of the 2 rows"):  # The view is another event.
        once.update(write("other.csv", HEADER + NIGHTS["no orders"]))


def test_ids_that_lost_their_zeros_are_warned_of(model):
    with pytest.warns(UserWarning, match="2 of the 3 new item ids .* such as '7' for '007'"):
        model.update(items=write("new.csv", "What,Brand\n7,Mill\n8,Mill\n55,Mill\n"))
    night = pd.read_csv(io.StringIO(HEADER + NIGHTS["orders"]), dtype={"What": str})
    with pytest.warns(UserWarning, match="1 of the 2 new user ids .* such as '1' for '01'"):
        model.update(night)


def test_a_utf8_file_is_not_silently_read_in_a_legacy_encoding(model):
    marked = model.update(items=write("new.csv", "What,Brand\n010,Süß\n", "utf-8-sig"))
    assert marked.recommend("01", items=["007", "010"], columns="Brand").Brand.tolist() == [
        "Grünhof",
        "Süß",
    ]
    unmarked = write("new.csv", CATALOGUE, "utf-8")
    with pytest.warns(UserWarning, match="new.csv is UTF-8 text, so reading it as cp1252"):
        model.update(items=unmarked)
    with pytest.warns(UserWarning, match="new.csv is UTF-8 text"):
        pyg_rec.read_interactions("log.csv", items=unmarked, **OPTIONS)


def test_the_commands_say_that_discontinued_items_are_still_recommended(model, capsys):
    flags = "--user", "Who", "--item", "What", "--encoding", "cp1252"
    for words in (("info", "log.csv", *flags), ("update", "m", "--out", "n")):
        assert "if they are discontinued" in run(capsys, *words, "--items", "items.csv")[2]
    assert ",009," in run(capsys, "recommend", "n")[1]
    status, out, _ = run(capsys, "recommend", "n", "--among", "items.csv", "--encoding", "cp1252")
    assert (status, ",007," in out, ",009," in out) == (0, True, False)


def test_a_session_may_hold_only_a_refund(model):
    refund = pd.DataFrame({"Who": ["01"], "What": "009", "Action": "Refund"})
    expected = model.recommend("01", history=refund)
    assert_frame_equal(model.recommend("01", history=refund.assign(Qty=-1)), expected)


def test_rows_of_a_request_may_have_different_keys(model):
    def lists(*rows):
        body = {"users": "g", "history": [{"user": "g", "item": "007"} | row for row in rows]}
        return model.recommend(**CALLS["/recommend"].arguments(body, model, 1000))

    view, order = {"item": "009", "event": "View"}, {"item": "008", "event": "Order", "weight": 2}
    whole = lists({"event": "Gift", "weight": 1}, view | {"weight": 1}, order)
    assert_frame_equal(lists({}, view, order), whole)
    with pytest.raises(ValueError, match=r'may have \["event", "time", "weight"\]'):
        lists({"qty": 1})
    with pytest.raises(ValueError, match="only some rows of history have a time"):
        lists({"time": "2025-11-01"}, view)


@pytest.mark.parametrize("name", ["users", "items", "exclude"])
@pytest.mark.parametrize("value", ["stock.CSV", Path("stock")])
def test_a_file_name_in_place_of_ids_is_named_as_the_cause(model, name, value):
    with pytest.warns(UserWarning, match="taken as one id, and is not read as a file"):
        model.recommend(**{name: value})


def test_an_explanation_of_an_event_log_counts_later_events(model):
    assert model.explain("01", "008").set_index("item").detail.to_dict() == {
        "007": "order: once, 2 events ago",
        "008": "order: once, 2 events ago; view: once, with no event since",
        "009": "view: once, with no event since",
    }
