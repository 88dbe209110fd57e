import pandas as pd
import pytest
import torch

from pyg_rec import evaluate, read_interactions
from pyg_rec.data import EDGE
from pyg_rec.data.graph import with_labels
from pyg_rec.nn import DotDecoder, LightGCN, Model
from pyg_rec.transforms import TimeSplit
from tests.helpers import TableScorer, communities, planted, quiet_fit, randn

TRAIN, VAL, TEST = planted()


def table(*pairs):
    frame = pd.DataFrame([pair.split() for pair in pairs], columns=["user", "item"])
    return read_interactions(frame, verbose=False)


@pytest.fixture(scope="module")
def shop():
    """By popularity: tea, jam, oat."""
    graph = table("ann tea", "bob tea", "bob jam", "cy tea", "cy jam", "di oat")
    return quiet_fit(graph, "popularity")


def test_a_separate_table_is_matched_by_id_and_dropped_pairs_are_reported(shop):
    test = table("di jam", "zed tea", "ann jam", "ann fig", "bob tea")
    with pytest.warns(UserWarning, match="2 have a user or item that .* and 1 are among the seen"):
        metrics = evaluate(shop, test, k=1)
    assert (metrics["recall@1"], metrics.users) == (0.5, 2)
    assert metrics.dropped == {"unknown": 2, "seen": 1}
    assert "full ranking" in repr(metrics)


def test_new_users_of_a_time_split_are_left_out_of_the_metrics():
    rows = pd.DataFrame(communities()[EDGE].edge_index.T.numpy(), columns=["user", "item"])
    is_late = (rows.user < 30) | (rows.index % 4 == 0)
    rows["day"] = is_late.map({False: "2024-01-01", True: "2024-01-02"})
    train, _, test = TimeSplit(val=0, test="2024-01-02")(read_interactions(rows, time="day"))
    model = quiet_fit(train, "ease", l2=5)
    with pytest.warns(UserWarning, match="240 have a user or item"):
        metrics = evaluate(model, test, k=5)
    held = rows[is_late & (rows.user >= 30)]
    hits = model.recommend(k=5).merge(held).user.value_counts()
    recall = (hits / held.user.value_counts()).fillna(0).mean()
    assert (metrics["recall@5"], metrics.users) == (pytest.approx(recall), held.user.nunique())


def test_per_user_rows_have_ids_and_average_to_the_metrics(shop):
    test = table("di jam", "ann jam")
    frame, metrics = evaluate(shop, test, k=2, per_user=True), evaluate(shop, test, k=2)
    assert frame["mrr@2"].to_dict() == {"ann": 1, "di": 0.5}
    assert frame.mean().to_dict() == pytest.approx({name: metrics[name] for name in frame})


def test_validation_items_are_excluded_and_only_positive_labels_count():
    scores = torch.zeros(90, 60)
    scores[*VAL[EDGE].edge_label_index], scores[*TEST[EDGE].edge_label_index] = 2, 1
    zeros = (scores == 0).nonzero().T[:, ::7]
    test = with_labels(TEST, TEST[EDGE].edge_label_index.repeat(1, 2), zeros)
    assert evaluate(TableScorer(scores), test, k=1)["recall@1"] == 1


def test_a_recommender_keeps_its_embeddings_and_a_model_encodes_the_test_graph():
    model = Model(LightGCN(90, 60, 8), DotDecoder())
    fitted = quiet_fit(TRAIN, model, epochs=1)
    figures = []
    for judged, graph in ((fitted, TRAIN), (model, TEST)):
        z_user, z_item = model.encoder(graph)
        figures.append(evaluate(TableScorer((z_user @ z_item.T).detach()), TEST))
        assert evaluate(judged, TEST) == figures[-1]
    assert figures[0] != figures[1]
    model.reset_parameters()
    assert evaluate(fitted, TEST) == figures[0]


def test_a_model_that_trained_on_the_test_pairs_gives_a_warning():
    with pytest.warns(UserWarning, match="trains on 90 of test's 90 held-out pairs"):
        evaluate(quiet_fit(communities(), "popularity"), TEST)


@pytest.mark.parametrize("k", [torch.tensor([5, 3]), torch.tensor([5, 3]).numpy(), (5, 3, 5)])
def test_k_may_be_a_tensor_an_array_or_a_tuple(k):
    scorer = TableScorer(randn(90, 60))
    assert evaluate(scorer, TEST, k) == evaluate(scorer, TEST, 5) | evaluate(scorer, TEST, 3)


def test_k_may_exceed_the_number_of_items():
    assert evaluate(TableScorer(randn(90, 60)), TEST, k=10**12)[f"recall@{10**12}"] == 1


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"k": 0}, ValueError, "k must be an integer of at least 1, got 0"),
        ({"k": [5, 2.5]}, ValueError, "got 2.5"),
        ({"k": "20"}, ValueError, "got '20'"),
        ({"k": []}, ValueError, "k is empty"),
        ({"protocol": "sample"}, ValueError, "did you mean 'sampled'"),
        ({"num_negatives": 5}, ValueError, "only with protocol='sampled'"),
        ({"num_negatives": 0, "protocol": "sampled"}, ValueError, "negatives"),
        ({"model": LightGCN(90, 60)}, TypeError, "what fit returned"),
        ({"model": TableScorer(randn(60, 90))}, ValueError, r"\(60, 90\)"),
        ({"test": TRAIN}, ValueError, "nothing is left to measure"),
        ({"test": communities()}, ValueError, "split the graph first"),
        ({"test": with_labels(TEST, torch.zeros(2, 0).long())}, ValueError, "no pair"),
        ({"test": None}, TypeError, "test must be a HeteroData"),
    ],
)
def test_bad_arguments_are_refused(keywords, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(**{"model": TableScorer(randn(90, 60)), "test": TEST} | keywords)
