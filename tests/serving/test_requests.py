"""Unknown ids, empty requests and invalid arguments."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pyg_rec.data import from_edge_index
from tests.helpers import small_edges
from tests.serving.shop import ROWS, fit, fitted, graph_of

COUNTS = ROWS["item"].value_counts()
CALLS = {
    "recommend": lambda model, **rules: model.recommend(["ghost", "u01"], 3, **rules),
    "history": lambda model, **rules: model.recommend_from_history(
        {"ghost": ["gone"], "u01": ["i01", "lost"]}, 3, **rules
    ),
    "similar": lambda model, **rules: model.similar_items(["ghost", "i01"], 3, **rules),
}


@pytest.mark.parametrize("call", CALLS)
def test_unknown_ids_get_popular_items_no_rows_or_an_error(call):
    ask, model, best = CALLS[call], fitted("lightgcn"), COUNTS.index[0]
    frame = ask(model, exclude=[best, "withdrawn"])
    assert frame.fallback.tolist() == [True] * 3 + [False] * 3
    assert frame.iloc[:3, 0].tolist() == ["ghost"] * 3
    assert frame.score[:3].tolist() == COUNTS[frame.iloc[:3, 1]].tolist() == COUNTS[1:4].tolist()
    assert frame.attrs["unknown_items"] == (3 if call == "history" else 1)
    skipped = ask(model, exclude=[best], unknown="skip")
    assert_frame_equal(skipped, frame[3:].reset_index(drop=True))
    with pytest.raises(KeyError, match="'ghost'"):
        ask(model, unknown="error")


def test_nodes_with_no_interactions_fall_back_and_are_similar_to_nothing():
    model = fit(from_edge_index(small_edges(), 7, 11), "mf", epochs=1)
    assert model.recommend(6).fallback.all()
    assert model.similar_items(10).fallback.all()
    assert model.recommend_from_history({"guest": [10]}).fallback.all()
    assert 10 not in model.similar_items(0, 11).similar.tolist()
    assert np.isfinite(model.score(6, 10)).all()
    assert set(model.explain(6, 10).source) == {"average user", "unexplained"}


@pytest.mark.parametrize("name", ["ease", "lightgcn", "neumf", "own decoder"])
@pytest.mark.parametrize("diversity", [0, 0.5])
def test_empty_requests_and_empty_histories_give_valid_frames(name, diversity):
    model, columns = fitted(name), ["user", "item", "rank", "score", "fallback"]
    for frame in (
        model.recommend([], diversity=diversity),
        model.recommend("u01", items=[], diversity=diversity),
        model.recommend_from_history({}, diversity=diversity),
    ):
        assert (frame.columns.tolist(), len(frame)) == (columns, 0)
    assert model.recommend_from_history({1: []}, 2, diversity=diversity).fallback.tolist() == [1, 1]
    assert model.similar_items([]).empty
    assert model.score([], []).shape == (0,)


def test_changing_a_result_frame_does_not_affect_later_results():
    model = fitted("ease")
    frame = model.recommend("u01")
    expected = pd.DataFrame({name: frame[name].array.copy() for name in frame})
    assert_frame_equal(frame, expected)
    frame.loc[0] = "x", "y", 0, 0.0, True
    frame.columns.name = "mine"
    assert_frame_equal(model.recommend(user for user in ["u01"]), expected)


def test_an_allow_list_of_unknown_items_says_why_the_lists_are_empty():
    with pytest.warns(UserWarning, match="none of the 2 allowed items; its ids look like 'i"):
        assert fitted("ease").recommend("u01", items=["I01", "I02"]).empty


def test_large_integer_ids_are_not_rounded_in_an_explanation():
    big = 2**60 + 1
    model = fit(graph_of({"user": [1, 1, 2, 2], "item": [big, 5, 5, 6]}), "lightgcn", epochs=1)
    assert sorted(model.explain(1, 6)["item"].dropna()) == [5, big]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: type(m)("ease"), TypeError, "comes from pyg_rec.fit"),
        (lambda m: m.similar_items("i02", exclude={"u01": ["i01"]}), TypeError, "dict"),
        (lambda m: m.recommend("u01", 0), ValueError, "k must be .* got 0"),
        (lambda m: m.recommend("u01", diversity=2), ValueError, "diversity .* got 2"),
        (lambda m: m.recommend("u01", index="fais"), ValueError, "did you mean 'faiss'"),
        (lambda m: m.recommend("u01", index="faiss"), ValueError, "needs .* a dot product"),
        (lambda m: m.recommend_from_history(["i01"]), TypeError, "histories must map .* got list"),
        (lambda m: m.score(["u01"] * 2, ["i01"] * 3), ValueError, "2 users and 3 items"),
        (lambda m: m.score("u01", "?", unknown="error"), KeyError, r"the item '\?'"),
        (lambda m: m.score(None, "i01"), ValueError, "the user is None"),
        (lambda m: m.explain("?", "i01"), KeyError, r"the user '\?'"),
        (lambda m: m.explain("u01", ["i01", "i02"]), ValueError, "item must be one id, got 2"),
        (lambda m: m.update({"u01": ["i01"]}), TypeError, "new_rows must be a HeteroData"),
        (lambda m: m.update(graph_of(ROWS), epochs=2), ValueError, "epochs=2 does not apply"),
    ],
)
def test_an_invalid_argument_gives_an_error_that_names_it(call, error, message):
    with pytest.raises(error, match=message):
        call(fitted("ease"))
