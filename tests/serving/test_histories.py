"""A history is read as the model's own table was, and its items count as seen."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.serving.shop import ITEMS, ROWS, fit, fitted, graph_of

DAYS = pd.to_datetime("2024-01-01") + pd.to_timedelta(ROWS.index % 28, "D")


def test_a_frame_is_filtered_by_the_models_min_rating():
    graph = graph_of(ROWS.assign(stars=5), rating="stars", min_rating=4, drop_users=["guest"])
    model = fit(graph, "ease", l2=5)
    rows = pd.DataFrame(
        {"user": ["sour", *["guest"] * 3], "item": ITEMS[:4], "stars": [1, 5, 1, 1]}
    )
    for frame, liked in ((rows, {"sour": [], "guest": [ITEMS[1]]}), (rows[:1], {"sour": []})):
        assert_frame_equal(model.recommend_from_history(frame), model.recommend_from_history(liked))
    unrated = model.recommend_from_history(rows[1:].drop(columns="stars"))
    assert_frame_equal(unrated, model.recommend_from_history({"guest": ITEMS[1:4]}))


def test_a_frame_of_views_needs_no_ratings():
    log = pd.concat([ROWS.assign(event="buy", rating=5), ROWS.assign(event="view")])
    model = fit(graph_of(log, event="event", target="buy", min_rating=4), "transitions")
    views = pd.DataFrame({"user": ["g"], "item": "i01", "event": "view", "rating": None})
    expected = model.recommend_from_history(views.drop(columns="rating"))
    assert_frame_equal(model.recommend_from_history(views), expected)


@pytest.mark.parametrize(
    ("form", "options"),
    [("%d/%m/%Y", {"day_first": True}), ("%m %d %Y", {"time_format": "%m %d %Y"})],
)
def test_a_frames_dates_are_read_as_the_models_were_or_as_iso(form, options):
    graph = graph_of(ROWS.assign(day=DAYS.strftime(form)), time="day", repeats=True, **options)
    model, days = fit(graph, "frequent", decay=0.5), pd.to_datetime(["2024-03-01", "2024-02-03"])
    for spelled in (days.strftime(form), days.strftime("%Y-%m-%d")):
        frame = pd.DataFrame({"user": "g", "item": ["i01", "i02"], "day": spelled})
        assert model.recommend_from_history(frame, k=2)["item"].tolist() == ["i01", "i02"]


def test_ambiguous_dates_get_advice_that_a_caller_can_follow():
    frame = pd.DataFrame({"user": ["g"], "item": "i01", "time": "01/03/2024"})
    with pytest.raises(ValueError, match="write them with the year first"):
        fitted("popularity").recommend_from_history(frame)


@pytest.mark.parametrize("own_candidates", [False, True])
def test_unsold_items_of_a_history_count_as_seen(own_candidates):
    model = fit(graph_of(ROWS, items=pd.DataFrame({"item": [*ITEMS, "x", "y"]})), "ease", l2=5)
    users, history = ["none", "a", "b"], {"b": ["y"], "a": ["x"]}
    items = {user: ["x", "y"] for user in users} if own_candidates else ["x", "y"]

    def pairs(frame):
        return set(frame.user + ":" + frame["item"])

    assert pairs(model.recommend_from_history(history, items=items)) == {"a:y", "b:x"}
    lists = model.recommend(users, history=history, items=items)
    assert pairs(lists) == {"none:x", "none:y", "a:y", "b:x"}
    assert len(model.recommend(users, history=history, items=items, exclude_seen=False)) == 6


def test_exclude_seen_none_still_means_false_but_warns():
    model = fitted("popularity")
    with pytest.warns(UserWarning, match="counts as False") as caught:
        lists = model.recommend("u01", exclude_seen=None)
    assert caught[0].filename == __file__
    assert_frame_equal(lists, model.recommend("u01", exclude_seen=False))
