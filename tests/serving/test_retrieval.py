"""Chained models, which ``then`` returns, and the Faiss index."""

import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.scoring.faiss_index import MIN_ITEMS
from tests.serving.shop import ITEMS, ROWS, USERS, fit, fitted, graph_of, history_of, score_table


@pytest.mark.parametrize("stages", [("lightgcn", "neumf"), ("ease", "mf"), ("mlp", "itemknn")])
@settings(max_examples=15)
@given(
    st.sampled_from(USERS), st.integers(1, 9), st.integers(1, 9), st.sets(st.sampled_from(ITEMS))
)
def test_the_ranker_orders_the_retrievers_best_eligible_items(stages, user, k, candidates, blocked):
    retriever, ranker = map(fitted, stages)
    shortlist = retriever.recommend(user, max(k, candidates), exclude=blocked)["item"]
    frame = retriever.then(ranker, num_candidates=candidates).recommend(user, k, exclude=blocked)
    expected = score_table(ranker).loc[user, shortlist].nlargest(k)
    assert set(frame["item"]) <= set(shortlist)
    np.testing.assert_allclose(frame.score, expected, atol=1e-4)


def test_a_history_goes_through_both_stages():
    retriever, ranker, history = fitted("popularity"), fitted("neumf"), {"g": history_of("u01")}
    shortlist = retriever.recommend_from_history(history, 8)["item"]
    assert_frame_equal(
        retriever.then(ranker, num_candidates=8).recommend_from_history(history, 3),
        ranker.recommend_from_history(history, 3, items=shortlist),
    )


def test_evaluate_measures_the_lists_of_a_chained_model():
    held = ROWS.groupby("user").tail(2)
    train = graph_of(ROWS.drop(held.index))
    ranker = fit(train, "ease", l2=5)
    pair = fit(train, "popularity").then(ranker, num_candidates=8)
    recall = len(pair.recommend(k=4).merge(held)) / len(held)
    assert pyg_rec.evaluate(pair, graph_of(held), 4)["recall@4"] == pytest.approx(recall)
    assert recall < pyg_rec.evaluate(ranker, graph_of(held), 4)["recall@4"]


def test_then_refuses_invalid_rankers_and_its_result_cannot_be_saved(tmp_path):
    model = fitted("ease")
    with pytest.raises(ValueError, match="fit both to the same graph"):
        model.then(fit(graph_of(ROWS[:50]), "popularity"))
    with pytest.raises(TypeError, match="ranker must be what fit returned, got str"):
        model.then("neumf")
    with pytest.raises(ValueError, match="candidates must be"):
        model.then(model, num_candidates=0)
    with pytest.raises(ValueError, match="save each stage"):
        model.then(model).save(tmp_path / "pair.rec")


@cache
def large_model():
    """Vectors in clusters, of an odd width, whose users have seen their very best items."""
    torch.manual_seed(0)
    tables, topics = Shallow(100, MIN_ITEMS, 15), torch.randn(40, 15)
    for table in (tables.user, tables.item):
        table.data = topics[torch.arange(len(table)) % 40] + 0.4 * torch.randn_like(table)
    best = (tables.user @ tables.item.T).argsort(descending=True).argsort()
    seen = best < 1 + 3 * torch.arange(100)[:, None]
    graph = from_edge_index(seen.nonzero().T, 100, MIN_ITEMS)
    return fit(graph, Model(tables, DotDecoder()), epochs=1, lr=1e-9)


@pytest.mark.parametrize(
    "rules",
    [{}, {"exclude_seen": False}, {"exclude": range(0, MIN_ITEMS, 2)}, {"items": range(50)}],
    ids=["unseen", "any", "half blocked", "few allowed"],
)
def test_faiss_finds_nearly_all_of_the_exact_list_with_exact_scores(rules):
    pytest.importorskip("faiss")
    model = large_model()
    exact, found = (model.recommend(k=20, index=index, **rules) for index in ("exact", "faiss"))
    assert 0 < model._scorer._index.probes < 50, "the index is in use, and skips most cells"
    assert len(found) == len(exact)
    assert len(found.merge(exact, on=["user", "item"])) >= 0.93 * len(exact)
    eligible = model.recommend(k=MIN_ITEMS, **rules)
    assert len(found.merge(eligible, on=["user", "item"])) == len(found)
    np.testing.assert_allclose(found.score, model.score(found.user, found["item"]), atol=1e-4)
    alone = model.recommend(70, 20, index="faiss", **rules)
    assert_frame_equal(alone, found[found.user == 70].reset_index(drop=True))


def test_faiss_works_for_histories_and_chained_models():
    pytest.importorskip("faiss")
    model = large_model()
    pair = model.then(fit(model._graph, "popularity"), num_candidates=30)
    history = {"guest": model.recommend(3, 5, exclude_seen=False)["item"]}
    for ask in (
        lambda index: model.recommend_from_history(history, 20, index=index),
        lambda index: pair.recommend(k=20, index=index),
    ):
        exact = ask("exact")
        assert len(ask("faiss").merge(exact, on=["user", "item"])) >= 0.85 * len(exact)


def test_a_small_catalogue_is_searched_exactly():
    pytest.importorskip("faiss")
    assert_frame_equal(fitted("mf").recommend(index="faiss"), fitted("mf").recommend())


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match="needs the faiss extra"):
        fitted("gmf").recommend("u01", index="faiss")


# The script loads a file and imports no test module, which saves it the import of PyG.
FAISS_FIRST = """
import multiprocessing, sys
import faiss, torch
import pyg_rec

model = pyg_rec.load(sys.argv[1])

def search():
    assert len(model.recommend(k=5, index="faiss")) == 500
torch.set_num_threads(2)
faiss.omp_set_num_threads(3)
search()
assert faiss.omp_get_max_threads() == 3
child = multiprocessing.get_context("fork").Process(target=search, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and two OpenMP runtimes at once")
def test_a_forked_child_can_search_when_faiss_was_imported_before_torch(tmp_path):
    pytest.importorskip("faiss")
    large_model().save(tmp_path / "large.rec")
    # Idle threads would spin, which is slow where there are more of them than free cores.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    script = [sys.executable, "-c", FAISS_FIRST, tmp_path / "large.rec"]
    subprocess.run(script, check=True, env=environment)
