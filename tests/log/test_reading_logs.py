"""Reading and splitting logs with event types and repeat purchases."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import RandomLinkSplit

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.transforms import KCore, LeaveOneOutSplit, RandomSplit, TimeSplit
from tests.log.logs import browsing, groceries, read, table_of

ROWS = pd.DataFrame(
    [
        ("a", "x", "View", 1, None),
        ("a", "x", " buy", 2, 2),
        ("a", "x", "BUY", 3, 1),
        ("a", "y", "view", 3, 0),
        ("b", "z", "view", 1, None),
    ],
    columns=["user", "item", "type", "time", "quantity"],
)
BUY, VIEW = ("user", "buy", "item"), ("user", "view", "item")


def test_each_event_type_is_an_edge_type_and_the_targets_are_the_interactions():
    graph = read(ROWS, event="type", target="Buy", time="time", weight="quantity")
    assert graph.validate()
    assert table_of(graph) == [("a", "x")]
    assert graph[EDGE].edge_weight.tolist() == [3]
    assert graph[BUY].time.tolist() == [2, 3]
    assert table_of(graph, VIEW) == [("a", "x"), ("a", "y"), ("b", "z")]
    assert next(iter(DataLoader([graph, graph], 2)))[VIEW].edge_index.size(1) == 6
    assert len(table_of(read(ROWS, event="type"))) == 3


@pytest.mark.parametrize("target", ["achet\xe9", "achete\u0301", "ACHET\xc9."])
def test_event_types_match_whatever_their_accent_encoding_or_final_full_stop(target):
    types = ["vu", "achet\xe9", "achete\u0301", "Achet\xe9.", "vu."]
    graph = read(ROWS.assign(type=types), event="type", target=target)
    assert graph.read_report["events"] == ["achet\xe9 3", "vu 2"]
    assert table_of(graph) == [("a", "x"), ("a", "y")]


def test_without_event_or_repeats_rows_are_merged_and_the_report_suggests_them(capsys):
    assert pyg_rec.read_interactions(groceries()).edge_types == [EDGE, REV_EDGE]
    assert "pass repeats=True" in capsys.readouterr().err
    pyg_rec.read_interactions(ROWS.rename(columns={"type": "Event Type"}))
    assert "pass event='Event Type' and target" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "buy"}, "target needs event"),
        ({"event": "type", "target": "bought"}, "event types are buy, view"),
        ({"event": "type", "target": []}, "target is empty"),
        ({"event": "quantity"}, "is empty in row 0, and needs an event type"),
        ({"repeats": "yes"}, "repeats must be"),
    ],
)
def test_bad_event_target_and_repeats_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(ROWS, **arguments)


def test_a_column_with_too_many_event_types_is_refused():
    with pytest.raises(ValueError, match="200 different values"):
        read(groceries().assign(type=lambda rows: rows["item"]), event="type")


def times_of(graph):
    """(user id, time) of every row."""
    users = pyg_rec.data.IdMap.of(graph, "user").ids
    stores = [store for store in graph.edge_stores if "is_target" in store]
    return sorted(
        (users[user], time)
        for store in stores
        for user, time in zip(store.edge_index[0].tolist(), store.time.tolist(), strict=True)
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 4), st.sampled_from("bv"), st.integers(0, 4)),
        max_size=25,
    ),
    st.booleans(),
)
def test_leave_one_out_holds_out_the_last_basket_and_hides_later_events(rows, repeats):
    rows = pd.DataFrame([(0, 0, "b", 0), *rows], columns=["user", "item", "type", "time"])
    graph = read(rows, event="type", target="b", time="time", repeats=repeats)
    train, _, test = LeaveOneOutSplit(val=False)(graph)
    asked = rows[rows.type == "b"].sort_values("time")
    asked = asked if repeats else asked.drop_duplicates(["user", "item"])
    times = asked.groupby("user").time
    cut = times.max()[times.nunique() > 1]
    held = asked[asked.time == asked.user.map(cut)].drop_duplicates(["user", "item"])
    kept = rows[~(rows.time >= rows.user.map(cut))]
    assert table_of(test, key="edge_label_index") == sorted(
        zip(held.user, held["item"], strict=True)
    )
    assert times_of(train) == times_of(test) == sorted(zip(kept.user, kept.time, strict=True))


def test_a_time_split_hides_later_events_of_every_type():
    rows = browsing().assign(
        time=lambda rows: pd.Timestamp("2024-01-01") + rows.time * pd.Timedelta(days=1)
    )
    graph = read(rows, event="type", target="buy", time="time")
    train, val, test = TimeSplit(val="2024-01-05", test="2024-01-09")(graph)
    assert [len(times_of(part)) for part in (train, val, test)] == [3000, 3000, 6000]
    assert [part[EDGE].edge_label_index.size(1) for part in (val, test)] == [600, 300]


def test_a_random_split_holds_out_only_target_events():
    graph = read(browsing(), event="type", target="buy")
    train, _, test = RandomSplit(val=0, test=0.2)(graph)
    assert train[VIEW].num_edges == graph[VIEW].num_edges
    assert train[BUY].num_edges == 1200 == 1500 - test[EDGE].edge_label_index.size(1)


def test_pygs_random_link_split_of_an_event_log_is_refused_as_a_leak():
    graph = read(groceries(), repeats=True)
    train = RandomLinkSplit(edge_types=EDGE, rev_edge_types=REV_EDGE)(graph)[0]
    with pytest.raises(ValueError, match="leaks held-out edges: its events"):
        pyg_rec.fit(train, "popularity")


def test_a_k_core_drops_the_rows_of_the_nodes_that_it_drops():
    core = KCore(1)(read(ROWS, event="type", target="buy"))
    assert table_of(core, VIEW) == [("a", "x")]
    assert len(pyg_rec.fit(core, "popularity").recommend(exclude_seen=False)) == 1
