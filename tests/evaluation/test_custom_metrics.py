import copy
import pickle
from functools import partial

import pytest
import torch
from pandas.testing import assert_frame_equal
from torch_geometric import metrics as pyg

import pyg_rec
from pyg_rec import evaluate
from pyg_rec.data.graph import with_labels
from pyg_rec.evaluation import protocols
from pyg_rec.evaluation.validation import validation_metric
from tests.helpers import TableScorer, graph_of, planted, quiet_fit, randn, random_mask

SIZE = 14, 20
TABLE, SEEN = randn(*SIZE), random_mask(*SIZE)
HELD = random_mask(*SIZE, 0.3, seed=1) & ~SEEN
HELD[3] = False  # This user is not measured.
TEST, USERS = with_labels(graph_of(SEEN), HELD.nonzero().T), HELD.any(1).nonzero().flatten()
SCORER = TableScorer(TABLE)
TRAIN, VAL, PLANTED_TEST = planted()


def pygs_value(metric):
    """From lists that are sorted here, and padded with an item that nobody has."""
    scores, lists = TABLE.masked_fill(SEEN, -torch.inf)[USERS].sort(descending=True)
    lists = lists.masked_fill(scores == -torch.inf, SIZE[1])
    metric.update(lists[:, : metric.k], HELD[USERS].nonzero().T)
    return float(metric.compute())


def found(lists):
    return lists.hits.sum(1) / lists.num_relevant


def f_score(lists, beta=1):
    return (1 + beta**2) * lists.hits.sum(1) / (beta**2 * lists.num_relevant + lists.hits.size(1))


@pytest.mark.parametrize(
    "metric",
    [
        *(pyg.LinkPredF1(k) for k in (3, 19)),  # At 19, every list is padded.
        pyg.LinkPredRecall(19),
        pyg.LinkPredNDCG(5),
        pyg.LinkPredMAP(25),
        pyg.LinkPredHitRatio(2),
        pyg.LinkPredCoverage(2, SIZE[1]),
        pyg.LinkPredDiversity(4, torch.arange(SIZE[1]) % 3),
        pyg.LinkPredPersonalization(4),
        pyg.LinkPredAveragePopularity(4, SEEN.sum(0)),
    ],
    ids=repr,
)
def test_pygs_objects_give_their_own_values_and_keep_their_state(metric, monkeypatch):
    monkeypatch.setattr(protocols, "_LIST_ENTRIES", 20)  # Several blocks of users.
    metric = copy.deepcopy(metric)
    expected = pygs_value(metric)
    ours = evaluate(SCORER, TEST, k=4, metrics=[metric])
    assert ours.pop(f"{type(metric).__name__}@{metric.k}") == pytest.approx(expected, abs=1e-6)
    assert ours == pytest.approx(evaluate(SCORER, TEST, k=4))
    assert float(metric.compute()) == expected


def test_a_pyg_metric_collection_keeps_its_names():
    collection = pyg.LinkPredMetricCollection([pyg.LinkPredF1(3), pyg.LinkPredMRR(5)])
    ours = evaluate(SCORER, TEST, metrics=collection)
    for name, metric in collection.items():
        assert ours[name] == pytest.approx(pygs_value(metric))


def test_a_function_is_measured_at_each_k_or_at_the_one_in_its_name():
    ours = evaluate(SCORER, TEST, [2, 5], metrics=[f_score, partial(f_score, beta=2), "recall@7"])
    for k in (2, 5):
        assert ours[f"f_score@{k}"] == pytest.approx(pygs_value(pyg.LinkPredF1(k)))
        assert ours[f"f_score(beta=2)@{k}"] != ours[f"f_score@{k}"]
    named = evaluate(SCORER, TEST, 2, metrics={"mine@7": found})
    assert named["mine@7"] == pytest.approx(ours["recall@7"]) == pygs_value(pyg.LinkPredRecall(7))


def test_a_function_sees_its_users_and_their_items():
    def first_score(lists):
        scores = TABLE[lists.users, lists.items[:, 0]].numpy()
        lists.items.zero_()
        return scores

    frame = evaluate(SCORER, TEST, [1, 2], metrics=first_score, per_user=True)
    best = TABLE.masked_fill(SEEN, -torch.inf).amax(1)[USERS]
    assert frame["first_score@1"].tolist() == frame["first_score@2"].tolist() == best.tolist()


def test_the_sampled_protocol_takes_per_user_metrics():
    metrics = [found, pyg.LinkPredNDCG(3)]
    ours = evaluate(SCORER, TEST, 3, protocol="sampled", num_negatives=4, metrics=metrics)
    assert ours["found@3"] == ours["hit_ratio@3"]
    assert ours["LinkPredNDCG@3"] == pytest.approx(ours["ndcg@3"])


def test_pyg_coverage_leaves_out_short_lists_with_a_warning():
    left = (~SEEN[USERS]).sum(1)
    k = int(left.max())
    with pytest.warns(UserWarning, match=f"leaves out {(left < k).sum()} of {len(USERS)} users"):
        ours = evaluate(SCORER, TEST, metrics=pyg.LinkPredCoverage(k, SIZE[1]))
    expected = (~SEEN[USERS][left == k]).any(0).float().mean()
    assert ours[f"LinkPredCoverage@{k}"] == pytest.approx(float(expected))


COVERAGE = pyg.LinkPredCoverage(3, SIZE[1])


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"metrics": [COVERAGE], "per_user": True}, ValueError, "per_user=True needs one for each"),
        ({"metrics": [COVERAGE], "protocol": "sampled"}, ValueError, "sampled protocol needs"),
        ({"metrics": [pyg.LinkPredCoverage(20, 20)]}, ValueError, "no user has that many"),
        ({"metrics": [pyg.LinkPredNDCG(3, weighted=True)]}, ValueError, "needs weights"),
        ({"metrics": {"f1@5": pyg.LinkPredF1(3)}}, ValueError, "a cutoff that differs"),
        ({"metrics": [pyg.LinkPredF1]}, TypeError, r"such as LinkPredF1\(k=20\)"),
        ({"metrics": ["recal"]}, ValueError, "did you mean 'recall'"),
        ({"metrics": {"mine@0": found}}, ValueError, "cutoff of at least 1"),
        ({"metrics": {"ndcg": found}}, ValueError, "two metrics are named ndcg@20"),
        ({"metrics": [found, found]}, ValueError, "two metrics are named found@20"),
        ({"metrics": lambda lists: found(lists).mean()}, ValueError, "one value for each"),
        ({"metrics": lambda lists: found(lists) / 0}, ValueError, "not finite"),
    ],
)
def test_bad_metrics_are_refused(keywords, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(SCORER, TEST, **keywords)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("mf", {"max_epochs": 3, "lr": 0.05}),
        ("ease", {}),
        ("two-stage", {"epochs": 2, "embedding_dim": 8, "linear": "itemknn"}),
    ],
)
@pytest.mark.parametrize("val", [VAL, None], ids=["val", "split"])
def test_fit_gives_the_same_model_for_a_metric_name_object_and_function(recipe, settings, val):
    def fitted(metric, name):
        model = quiet_fit(TRAIN, recipe, val=val, metric=metric, **settings)
        values = model.history.filter(like=name)
        assert values.notna().any(axis=None)
        return values.set_axis(range(values.shape[1]), axis=1), model.recommend(k=3)

    expected = fitted("recall@5", "recall@5")
    for metric, name in ((pyg.LinkPredRecall(5), "LinkPredRecall@5"), ({"r@5": found}, "r@5")):
        for pair in zip(fitted(metric, name), expected, strict=True):
            assert_frame_equal(*pair)


def test_a_checkpoint_and_a_saved_history_know_a_metric_by_its_name(tmp_path):
    fit = partial(quiet_fit, TRAIN, "mf", val=VAL, max_epochs=2, checkpoint=tmp_path / "a")
    fit(metric=lambda lists: found(lists)).save(tmp_path / "b")
    assert "metric@20" in pyg_rec.load(tmp_path / "b").history
    fit(metric=lambda lists: found(lists), callback=pytest.fail)
    with pytest.raises(ValueError, match="metric was metric@20 and not found@20"):
        fit(metric=found)
    assert pickle.loads(pickle.dumps(validation_metric(lambda lists: 0))) == "metric@20"


def test_tune_maximises_the_function():
    def missed(lists):
        return 1 - found(lists)

    tune = partial(pyg_rec.tune, TRAIN, "itemknn", {"num_neighbors": [1, 20]}, val=VAL, trials=2)
    worst, best = (tune(metric=metric, progress=False) for metric in (missed, found))
    assert (worst.metric, best.metric) == ("missed@20", "found@20")
    assert (worst.recipe.num_neighbors, best.recipe.num_neighbors) == (1, 20)


def test_compare_validates_on_metric_and_reports_metrics():
    keywords = {"metric": pyg.LinkPredF1(5), "metrics": [found, pyg.LinkPredCoverage(5, 60)]}
    result = pyg_rec.compare(
        TRAIN, ["ease"], test=PLANTED_TEST, val=VAL, seeds=1, k=5, progress=False, **keywords
    )
    (run,) = result.runs.to_dict("records")
    assert run["found@5"] == pytest.approx(run["recall@5"])
    assert run["LinkPredCoverage@5"] == pytest.approx(run["coverage@5"])
    assert "LinkPredF1@5" in result.history
    assert "found@5" in repr(result)


class Misses(pyg.LinkPredRecall):
    higher_is_better = False


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (COVERAGE, "choosing a model needs"),
        (Misses(3), "lower values of"),
        ([found, f_score], "one metric"),
    ],
)
def test_an_unsuitable_validation_metric_is_refused(metric, cause):
    with pytest.raises(ValueError, match=cause):
        quiet_fit(TRAIN, "ease", metric=metric)
