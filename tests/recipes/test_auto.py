from functools import cache

import pytest
import torch
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.api.holdout import aligned_test
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.validation import Validation
from pyg_rec.recipes import auto, selection, sequence, softmax
from pyg_rec.recipes.base import Cost, Fitted
from pyg_rec.recipes.baselines import EASERecipe
from pyg_rec.recipes.search import best_of, climb
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.recipes.two_stage import TwoStageRecipe
from pyg_rec.training.loop import Run
from pyg_rec.transforms import LeaveOneOutSplit, RandomSplit
from tests.helpers import RECIPES, graph_of, planted, quiet_fit, random_mask, walks

TRAIN, VAL, TEST = LeaveOneOutSplit()(walks())
CANDIDATES = ["popularity", "itemknn", "ease", "lightgcn-softmax", "graph-filter", "two-stage"]


@cache
def default_fit():
    return quiet_fit(TRAIN, epochs=10)


@cache
def with_val():
    return quiet_fit(TRAIN, val=VAL, epochs=5)


@pytest.fixture
def try_only(monkeypatch):
    """Spare a test the candidates that it is not about."""

    def try_only(*names):
        kinds = {name: RECIPES[name] for name in ("popularity", *names)}
        monkeypatch.setattr(auto, "registered", lambda role: kinds)

    return try_only


def test_auto_is_the_default_and_its_history_lists_each_candidate_with_a_note():
    history = default_fit().history.set_index("candidate")
    assert history.index.tolist() == CANDIDATES
    winner = history["ndcg@20"].idxmax()
    assert history.index[history.chosen].tolist() == [winner] == [default_fit().recipe.name]
    assert history.note.drop(winner).str.startswith("behind by").all()


def test_auto_chooses_recency_when_it_wins_and_refits_on_all_the_data():
    model = default_fit()
    assert model.recipe.recency
    assert pyg_rec.evaluate(model, VAL, k=1)["recall@1"] > 0.9
    assert_frame_equal(quiet_fit(TRAIN, model.recipe).recommend(), model.recommend())


def test_a_sequence_model_that_is_far_ahead_shortens_the_search_of_the_others(monkeypatch):
    monkeypatch.setattr(sequence, "_FEWEST_ROWS", 0)
    history = quiet_fit(TRAIN, metric="recall@1").history.set_index("candidate")
    assert history["recall@1"]["sequence"] > 1.4 * history["recall@1"]["itemknn"]
    assert "epochs=30" in history.settings["lightgcn-softmax"]
    assert "sequence=True" in history.settings["two-stage"]


def test_recency_is_off_after_a_random_split_or_when_set_to_false(try_only):
    try_only("itemknn", "lightgcn-softmax", "two-stage")
    for graph, settings in ((RandomSplit()(walks())[0], {}), (TRAIN, {"recency": False})):
        history = quiet_fit(graph, epochs=1, **settings).history
        assert "recency=False" in history.settings.iloc[-1]


def test_with_val_the_winners_reported_metric_equals_evaluate():
    model = with_val()
    metric = pyg_rec.evaluate(model, VAL)["ndcg@20"]
    assert model.history["ndcg@20"].max() == pytest.approx(metric)


def test_without_a_budget_a_slow_clock_changes_nothing(monkeypatch):
    expected, ticks = default_fit().recommend(), iter(range(0, 10**9, 1000))
    monkeypatch.setattr(selection, "perf_counter", lambda: next(ticks))
    assert_frame_equal(quiet_fit(TRAIN, epochs=10).recommend(), expected)


def test_an_exhausted_time_budget_returns_the_first_candidate():
    model = quiet_fit(TRAIN, time_budget=1e-9)
    assert model.recipe.name == "popularity"
    assert model.history.note[1:].str.startswith("not tried").all()


def test_ease_is_skipped_above_max_memory(capsys, try_only):
    try_only("ease")
    pyg_rec.fit(planted()[0], epochs=1, max_memory=1e-9)
    assert "ease             not tried: EASE on 90 users" in capsys.readouterr().err


def test_too_few_interactions_for_validation_warn_and_fit_a_default():
    with pytest.warns(UserWarning, match="too few interactions"):
        model = quiet_fit(graph_of(random_mask(6, 8)))
    assert "too few" in model.history.note[0]
    assert len(model.recommend(k=1)) == 6


def test_explicit_epochs_are_trained_even_beyond_the_default_budget(monkeypatch):
    monkeypatch.setattr(
        SoftmaxRecipe, "cost", lambda self, data: Cost(1000.0 * (self.epochs or 1), 0)
    )
    assert quiet_fit(planted()[0], epochs=1).history["ndcg@20"].notna().all()


def test_a_tight_budget_lowers_embedding_dim_before_it_skips_the_embeddings(monkeypatch, try_only):
    def cost(recipe, data):
        return Cost((8 + (recipe.epochs or 1)) * recipe.embedding_dim / 44, 0)

    try_only("lightgcn-softmax")
    monkeypatch.setattr(SoftmaxRecipe, "cost", cost)
    history = quiet_fit(planted()[0]).history.set_index("candidate")
    assert "embedding_dim=32" in history.settings["lightgcn-softmax"]


@pytest.fixture
def search_embeddings(monkeypatch):
    """On a made-up ``metric(recipe)``. Gives the long trials' settings, and then the winner's."""

    def fit(recipe, graph, run):
        tried.append(recipe)
        return Fitted(Popularity(seen_matrix(graph)), recipe)

    def search(metric):
        monkeypatch.setattr(selection, "per_user", lambda *_: metric(tried[-1]) + torch.zeros(2))
        run = Run(validation=Validation(aligned_test(TRAIN, VAL)))
        candidates = selection.Selection(TRAIN, run, None, refits=True, ordered=False)
        candidates.consider(SoftmaxRecipe())
        recipes = [*(one for one in tried if one.epochs > 20), candidates.result().recipe]
        return [(one.epochs, one.temperature) for one in recipes]

    tried = []
    monkeypatch.setattr(SoftmaxRecipe, "fit", fit)
    return search


@pytest.mark.parametrize(
    ("peak", "deviation", "lengths"),
    [(80, 0, [80, 80]), (40, 0, [80, 40, 40]), (20, 0, [80, 40, 20]), (20, 9, [80, 80])],
)
def test_the_best_short_trial_is_trained_in_full_unless_that_is_clearly_worse(
    peak, deviation, lengths, search_embeddings
):
    def metric(recipe):
        noise = deviation * torch.tensor([-1.0, 1.0]) * (recipe.epochs > 20)
        return noise - abs(recipe.temperature - 0.19) - abs(recipe.epochs - peak) ** 0.5

    assert search_embeddings(metric) == [(length, 0.19) for length in lengths]


def test_with_many_users_the_next_lower_temperature_is_trained_to_the_end_too(
    search_embeddings, monkeypatch
):
    def metric(recipe):
        return recipe.epochs - abs(recipe.temperature - (0.14 if recipe.epochs == 80 else 0.19))

    monkeypatch.setattr(softmax, "_USERS_FOR_ONE_STEP", 100)
    assert search_embeddings(metric) == [(80, 0.19), (80, 0.14), (80, 0.14)]


def test_a_long_trial_that_runs_out_of_memory_keeps_the_best_short_one(search_embeddings):
    def metric(recipe):
        if recipe.epochs > 20:
            raise MemoryError
        return -abs(recipe.temperature - 0.19)

    assert search_embeddings(metric)[-1] == (20, 0.19)


def test_a_trial_that_runs_out_of_memory_keeps_the_earlier_trials(monkeypatch, try_only):
    def solve_once(recipe, seen):
        if recipe.l2 != 100:
            raise MemoryError
        return solve(recipe, seen)

    try_only("ease")
    solve = EASERecipe.solve
    monkeypatch.setattr(EASERecipe, "solve", solve_once)
    history = quiet_fit(planted()[0], epochs=1).history.set_index("candidate")
    assert history.settings["ease"] == "l2=100"


def test_ctrl_c_during_two_stage_returns_the_best_embedding_model(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    metrics = with_val().history.set_index("candidate")["ndcg@20"]
    monkeypatch.setattr(TwoStageRecipe, "search_within", interrupt)
    with pytest.warns(UserWarning, match="of lightgcn-softmax"):
        kept = quiet_fit(TRAIN, val=VAL, epochs=5)
    assert pyg_rec.evaluate(kept, VAL)["ndcg@20"] == pytest.approx(metrics["lightgcn-softmax"])


def test_a_budget_and_a_checkpoint_exclude_each_other(tmp_path):
    with pytest.raises(ValueError, match="cannot resume"):
        quiet_fit(TRAIN, time_budget=5, checkpoint=tmp_path / "fit.ckpt")


def test_hill_climbing_finds_the_peak_without_trying_the_whole_grid():
    def height(settings):
        return torch.tensor([-((settings["x"] - 2.0) ** 2) - (settings["y"] - 8) ** 2])

    trials = climb({"x": (5, *range(10)), "y": (5, *range(10))}, height)
    assert best_of(trials)[0] == {"x": 2, "y": 8}
    assert len(trials) < 15


def test_a_gain_within_two_standard_errors_keeps_the_default():
    first, noisy, steady = torch.zeros(4), torch.tensor([1.0, -1, 1, -0.6]), torch.full((4,), 0.1)
    assert best_of([("first", first), ("noisy", noisy)], evidence=2)[0] == "first"
    assert best_of([("first", first), ("steady", steady)], evidence=2)[0] == "steady"
