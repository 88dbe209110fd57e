"""Per-user filters, caps, columns and sessions, against plain loops over one long list."""

import copy
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from pyg_rec.data.attributes import Attributes
from pyg_rec.recipes.base import Fitted
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.serving import Recommender
from tests.log.logs import browsing, groceries, read
from tests.serving.shop import ITEMS, ROWS, USERS, community, fit, fitted, graph_of, history_of

NAMES = ["ease", "itemknn", "popularity", "lightgcn", "neumf", "two-stage", "paired"]
CATALOGUE = pd.DataFrame(
    {
        "title": [f"=Title|{n}" for n in range(48)],
        "brand": [None if n % 11 == 0 else f"b{n % 4}" for n in range(48)],
        "tags": [[f"t{tag}" for tag in (2, 3, 5) if n % tag == 0] or None for n in range(48)],
        "year": [None if n % 7 == 0 else 1990.0 + n % 3 for n in range(48)],
        "score": np.arange(48) / 2,
    },
    ITEMS,
)
ROLES = {"title": "text", "brand": "category", "tags": "tags", "year": "number"}
ASKED = [*USERS[:3], "mixed", "ghost", USERS[0]]
per_user = st.dictionaries(st.sampled_from(ASKED), st.lists(st.sampled_from(ITEMS), max_size=40))
caps = st.dictionaries(st.sampled_from(["brand", "tags", "year"]), st.integers(1, 3))


def with_catalogue(model, catalogue, roles):
    graph, table = copy.copy(model._graph), catalogue.loc[model.item_ids]
    Attributes(pa.Table.from_pandas(table, preserve_index=False), roles).attach(graph, "item")
    return Recommender._of(model._fitted, graph)


@cache
def shop(name):
    if name == "paired":
        return shop("lightgcn").then(shop("ease"), num_candidates=len(ITEMS))
    return with_catalogue(fitted(name), CATALOGUE, ROLES)


def groups_of(item, columns):
    cells = {name: CATALOGUE.at[item, name] for name in columns}
    lists = {name: cell if isinstance(cell, list) else [cell] for name, cell in cells.items()}
    return [(name, value) for name, values in lists.items() for value in values if pd.notna(value)]


def greedy(ranked, k, max_per):
    counts, kept = Counter(), []
    for item in ranked:
        groups = groups_of(item, max_per)
        if len(kept) < k and all(counts[group] < max_per[group[0]] for group in groups):
            counts.update(groups)
            kept.append(item)
    return kept


@cache
def ranking(name, user):
    return shop(name).recommend(user, len(ITEMS))["item"].tolist()


def as_frame(lists):
    pairs = [(user, item) for user, items in lists.items() for item in items]
    return pd.DataFrame(pairs, columns=["Customer ID", "sku"])


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(st.integers(1, 12), st.none() | per_user, per_user, caps, st.sampled_from([dict, as_frame]))
def test_per_user_filters_and_caps_match_a_plain_greedy_loop(
    name, k, candidates, blocked, max_per, form
):
    items = None if candidates is None else form(candidates)
    frame = shop(name).recommend(ASKED, k, items=items, exclude=form(blocked), max_per=max_per)
    expected = []
    for user in ASKED:
        eligible = set(ITEMS if candidates is None else candidates.get(user, []))
        ranked = [i for i in ranking(name, user) if i in eligible - set(blocked.get(user, []))]
        expected += [(user, i, n + 1) for n, i in enumerate(greedy(ranked, k, max_per))]
    assert list(frame[["user", "item", "rank"]].itertuples(index=False)) == expected
    assert frame.fallback[frame.user == "ghost"].all()


def test_filters_for_everyone_and_for_each_user_combine():
    model, own = shop("lightgcn"), {"u01": ITEMS[:30]}
    one = model.recommend("u01", 50, items=own, exclude=ITEMS[10:])
    assert set(one["item"]) == set(ITEMS[:10]) - set(history_of("u01"))
    other = model.recommend_from_history({"u01": ["i40"]}, 50, items=ITEMS[25:], exclude=own)
    assert set(other["item"]) == set(ITEMS[30:]) - {"i40"}


def test_a_frame_of_recommendations_works_as_a_per_user_block_list():
    model = shop("lightgcn")
    first, both = model.recommend(k=3, columns="title"), model.recommend(k=6)
    second = model.recommend(k=3, exclude=first)
    assert second["item"].tolist() == both["item"][both["rank"] > 3].tolist()
    assert_frame_equal(model.recommend(k=3, exclude=pa.table(first)), second)


@pytest.mark.parametrize("name", ["lightgcn", "ease", "two-stage"])
@pytest.mark.parametrize("candidates", [None, dict.fromkeys(ASKED, ITEMS)])
def test_caps_hold_under_diversity(name, candidates):
    ask = shop(name).recommend
    loose = ask(ASKED, 6, items=candidates, diversity=0.5, max_per={"brand": 48})
    assert loose["item"].tolist() == ask(ASKED, 6, diversity=0.5)["item"].tolist()
    tight = ask(USERS[:3], 6, items=candidates, diversity=0.5, max_per={"brand": 1})
    for _, items in tight.groupby("user")["item"]:
        assert greedy(items, 6, {"brand": 1}) == items.tolist()
        assert (len(items), items.is_unique) == (6, True)


@pytest.mark.parametrize("how", ["exact", "faiss", "paired", "diverse"])
def test_lists_stay_full_when_the_best_thousands_are_of_one_brand(how):
    pytest.importorskip("faiss") if how == "faiss" else None
    count = 4200
    base = fit(graph_of({"user": np.arange(count) % 3, "item": np.arange(count)}), "popularity")
    z_item = torch.column_stack([torch.linspace(2, 1, count), torch.rand(count) * 1e-6])
    model = Recommender._of(Fitted(DotScorer(torch.ones(3, 2), z_item), base.recipe), base._graph)
    brands = ["big"] * 3000 + [f"b{n // 300}" for n in range(1200)]
    model = with_catalogue(model, pd.DataFrame({"brand": brands}), {})
    model = model.then(model, num_candidates=20) if how == "paired" else model
    rules = {"faiss": {"index": "faiss"}, "diverse": {"diversity": 1e-6}}.get(how, {})
    frame = model.recommend([2, 0], 12, max_per={"brand": 2}, exclude={0: [1]}, **rules)
    later = [3000 + 300 * brand + n for brand in range(4) for n in (0, 1)]
    assert frame["item"].tolist() == [0, 1, *later, 2, 4, *(item + 1 for item in later)]


@pytest.mark.parametrize(("brands", "limit"), [(7, 3), (150, 1), (150, 2)])
def test_capped_search_matches_the_full_ranking_when_scores_tie(brands, limit):
    base = fit(graph_of({"user": np.arange(600) % 60, "item": np.arange(600)}), "popularity")
    brand = torch.randint(brands, (600,))
    z_item = torch.randint(-3, 4, (brands, 4))[brand] + torch.randint(2, (600, 4))
    scorer = DotScorer(torch.randint(-2, 3, (60, 4)).float(), z_item.float())
    model = Recommender._of(Fitted(scorer, base.recipe), base._graph)
    model = with_catalogue(model, pd.DataFrame({"brand": brand}), {})
    ranked = model.recommend(k=600, columns="brand")
    expected = ranked.groupby(["user", "brand"]).head(limit).groupby("user").head(15)
    frame = model.recommend(k=15, max_per={"brand": limit})
    assert frame["item"].tolist() == expected["item"].tolist()


@pytest.mark.parametrize("name", ["ease", "lightgcn"])
def test_a_list_ends_where_every_group_is_full(name):
    model = with_catalogue(fitted(name), CATALOGUE.fillna({"brand": "b0"}), ROLES)
    frame = model.recommend(ASKED[:5], 20, max_per={"brand": 2}, columns="brand")
    assert frame.value_counts(["user", "brand"]).tolist() == [2] * 20


def test_a_chained_model_with_caps_keeps_its_lists_sorted_by_score():
    pair = shop("lightgcn").then(shop("neumf"), num_candidates=6)
    for _, rows in pair.recommend(USERS, 6, max_per={"brand": 1}).groupby("user"):
        assert len(greedy(rows["item"], 6, {"brand": 1})) == 6
        assert rows.score.is_monotonic_decreasing


def test_columns_describe_the_listed_item():
    model, names = shop("ease"), ["Title", "tags", "year", "score"]
    for frame, key in (
        (model.recommend(["u01", "ghost"], 20, columns=names), "item"),
        (model.recommend_from_history({"guest": ["i01"]}, 20, columns=names), "item"),
        (model.similar_items("i01", 20, columns=names), "similar"),
    ):
        assert frame.columns[5:].tolist() == ["title", "tags", "year", "item_score"]
        own = CATALOGUE.loc[frame[key]]
        assert frame.title.tolist() == own.title.tolist()
        assert frame.tags.fillna("").tolist() == ["|".join(tags or []) for tags in own.tags]
        assert frame.year.dtype == "Int64"
        assert frame.year.fillna(0).tolist() == own.year.fillna(0).tolist()
        assert frame.item_score.tolist() == own.score.tolist()
    why = shop("lightgcn").explain("u01", "i02", columns="title")
    assert why.title.fillna("").tolist() == CATALOGUE.title.reindex(why["item"]).fillna("").tolist()
    assert why.title.isna().any()


@pytest.mark.parametrize("name", ["ease", "ials", "sequence", "two-stage"])
def test_a_session_is_appended_to_the_users_past_interactions(name):
    model, session = fitted(name), ["i02", "i06", history_of("u01")[0]]
    frame = model.recommend(["u01", "guest", "u02"], history={"guest": session, "u01": session})
    past = ROWS["item"][ROWS.user == "u01"].tolist()
    new = model.recommend_from_history({"u01": past + session, "guest": session})
    expected = pd.concat([new, model.recommend("u02")], ignore_index=True)
    assert_frame_equal(frame, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_or_irrelevant_session_does_not_change_the_lists(name):
    model = shop(name)
    plain = model.recommend(ASKED)
    for history in ({}, {"u01": [], "ghost": ["gone"]}, as_frame({}), {"u59": ["i00"]}):
        assert_frame_equal(model.recommend(ASKED, history=history), plain)


@pytest.mark.parametrize("name", ["mf", "lightgcn-softmax", "neumf", "own decoder", "paired"])
def test_a_session_draws_the_list_towards_its_own_items(name):
    model, session = shop(name), ITEMS[2::4][:8]
    users = [user for user in USERS if community(user) == 1]
    before = model.recommend(users, exclude=session)
    after = model.recommend(users, history=dict.fromkeys(users, session))
    assert not after["item"].isin(session).any()
    shares = [(frame["item"].map(community) == 2).mean() for frame in (before, after)]
    assert shares[1] > shares[0] + 0.1


def test_a_session_keeps_trained_embeddings_and_new_users_are_listed_last():
    model = fitted("mf")
    frame = model.recommend(history={"guest": ["i01"], "u01": history_of("u01")[:1]})
    assert_frame_equal(frame[:-10], model.recommend(), atol=1e-5)
    assert set(frame.user[-10:]) == {"guest"}
    assert_frame_equal(model.recommend(history={}), model.recommend())


@pytest.mark.parametrize("name", ["ease", "lightgcn"])
def test_a_cold_start_item_in_a_session_counts_as_seen(name):
    model = shop(name).update(
        items=pd.DataFrame({"item": ["novel"], **CATALOGUE[1:2].to_dict("list")})
    )
    frame = model.recommend(["u01", "u02"], items=["novel"], history={"u01": ["novel"]})
    assert frame.user.tolist() == ["u02"]


def test_a_sessions_weights_add_to_those_of_the_past():
    rows = ROWS.assign(plays=ROWS.index % 3 + 1)
    model = fit(graph_of(rows, weight="plays"), "ease", l2=5)
    session = pd.DataFrame({"user": "u01", "item": ["i02", history_of("u01")[0]], "plays": [4, 2]})
    whole = graph_of(pd.concat([rows[rows.user == "u01"], session]), weight="plays")
    assert_frame_equal(model.recommend("u01", history=session), model.recommend_from_history(whole))


@pytest.mark.parametrize("form", ["frame", "graph"])
@pytest.mark.parametrize(
    ("rows", "how"),
    [(browsing(30), {"event": "type", "target": "buy"}), (groceries(30), {"repeats": True})],
)
def test_a_session_counts_as_the_latest_events_of_an_event_log(rows, how, form):
    is_late = (rows.time >= rows.time.max() - 1) & (rows.user < 5)
    model = fit(read(rows[~is_late], time="time", **how), "transitions", decay=0.5)
    session = rows[is_late] if form == "frame" else read(rows[is_late], time="time", **how)
    whole = read(rows[rows.user < 5].sort_values("user", kind="stable"), time="time", **how)
    assert_frame_equal(
        model.recommend(range(5), history=session), model.recommend_from_history(whole)
    )


def test_a_per_user_filter_with_only_unknown_ids_warns():
    with pytest.warns(UserWarning, match=r"nothing is blocked, .* none of the 1 users in exclude"):
        shop("ease").recommend("u01", exclude={"i01": ["i02"]})
    with pytest.warns(UserWarning, match=r"lists are empty, .* none of the 1 allowed items"):
        assert shop("ease").recommend("u01", items={"u01": "gone"}).empty


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"max_per": {"bland": 2}}, ValueError, "did you mean 'brand'"),
        ({"max_per": {"brand": 0}}, ValueError, "max_per for 'brand' must be .* got 0"),
        ({"max_per": 2}, TypeError, "max_per must map"),
        ({"columns": ["name"]}, ValueError, "'name'; the choices are title, brand"),
        ({"exclude": ROWS[["item"]]}, TypeError, "needs the columns user and item; it has item"),
        ({"exclude": {"u01": [["i01"]]}}, TypeError, "one flat list"),
        ({"history": ["i01"]}, TypeError, "history must map .* got list"),
        ({"history": ROWS[["item"]]}, TypeError, "history needs the columns"),
        ({"history": {1: ["i01"], "1": ["i02"]}}, ValueError, "the user '1' twice"),
    ],
)
def test_an_invalid_rule_gives_an_error_that_names_it(rules, error, message):
    with pytest.raises(error, match=message):
        shop("ease").recommend("u01", **rules)


def test_a_model_with_no_catalogue_says_how_to_add_one():
    with pytest.raises(ValueError, match=r"max_per needs a table of the items, .* as items="):
        fitted("ease").recommend("u01", max_per={"brand": 1})
