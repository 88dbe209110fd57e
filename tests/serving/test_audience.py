"""The best users for an item, against the formula on a dense table of scores."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pyg_rec.scoring import audience
from tests.log.logs import groceries, read
from tests.serving.shop import (
    ITEMS,
    ROWS,
    USERS,
    at_home,
    community,
    fit,
    fitted,
    graph_of,
    interactions,
    score_table,
)


@pytest.mark.parametrize("name", ["ease", "itemknn", "mf", "neumf", "two-stage", "popularity"])
@pytest.mark.parametrize("items", [["i05", "i02"], ITEMS])
def test_audience_scores_match_the_dense_formula_at_any_tile_size(name, items, monkeypatch):
    monkeypatch.setattr(audience, "TILE_SCORES", 1000)
    model = fitted(name)
    table, had = score_table(model), interactions(model).loc[USERS]
    if name not in ("ease", "itemknn"):
        table = table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1, ddof=0), axis=0)
        table = table.add(np.log(had.sum(axis=1)), axis=0)
    frame = model.audience(items, 12, exclude=["mixed"])
    assert frame.columns.tolist() == ["item", "user", "rank", "score"]
    assert frame["item"].unique().tolist() == items
    for item, rows in frame.groupby("item"):
        scores = table[item][had[item] == 0]
        assert rows["rank"].tolist() == list(range(1, 13))
        assert rows.user.is_unique
        np.testing.assert_allclose(rows.score, scores.nlargest(12), atol=1e-4)
        np.testing.assert_allclose(rows.score, scores[rows.user], atol=1e-4)


def test_a_chained_model_takes_its_audience_from_the_ranker():
    frame = fitted("ease").then(fitted("mf")).audience(ITEMS, 2, among=USERS)
    assert_frame_equal(frame, fitted("mf").audience(ITEMS, 2, among=USERS))
    assert at_home(frame) > 0.9


def test_users_with_no_evidence_come_last_and_the_most_active_first():
    rows = {"user": list("aabcccdd"), "item": list("xyypqrpq")}
    frame = fit(graph_of(rows), "itemknn", num_neighbors=5, shrinkage=0).audience("x")
    assert (frame.user.tolist(), frame.score[1:].tolist()) == (["b", "c", "d"], [0, 0])


def test_audience_includes_past_buyers_only_with_repeats():
    rows = groceries(30)
    model = fit(read(rows, time="time", repeats=True), "frequent", decay=1.0)
    item = rows["item"].mode()[0]
    counts = rows.user[rows["item"] == item].value_counts()
    assert counts[model.audience(item, 3).user].tolist() == counts[:3].tolist()
    assert set(model.audience(item, exclude_seen=True).user) == set(rows.user) - set(counts.index)


def test_a_cold_start_item_gets_the_users_of_similar_items_as_its_audience():
    items = pd.DataFrame({"item": ITEMS, "kind": [f"k{community(item)}" for item in ITEMS]})
    users = pd.DataFrame({"user": USERS, "city": [f"c{n % 5}" for n in range(len(USERS))]})
    content = fit(graph_of(ROWS, items=items), "content")
    new = pd.DataFrame({"item": ["novel"], "kind": ["k2"]})
    pair = content.then(fit(graph_of(ROWS, items=items), "ease", l2=1))
    for model in (content.update(items=new), pair.update(items=new)):
        frame = model.audience(["novel", "i01"], 3, among=USERS)
        assert frame.user.map(community).tolist() == [2, 2, 2, 1, 1, 1]
    frame = fit(graph_of(ROWS, users=users), "ease", l2=1).audience("i01", 3, columns="city")
    assert frame.city.tolist() == users.set_index("user").city.reindex(frame.user).tolist()


def test_audience_handles_unknown_items_and_empty_requests():
    model = fitted("mf")
    with pytest.raises(KeyError, match="no interactions or features of the item 'gone'"):
        model.audience(["i01", "gone"])
    assert_frame_equal(model.audience(["gone", "i01"], unknown="skip"), model.audience("i01"))
    assert model.audience([]).empty
    with pytest.warns(UserWarning, match="none of the 1 allowed users"):
        assert model.audience("i01", among=["ghost"]).empty
