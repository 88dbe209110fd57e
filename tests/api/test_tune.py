import copy
import logging
import random
import sys

import numpy as np
import optuna
import pandas as pd
import pytest
import torch

import pyg_rec
from pyg_rec.api import tuning
from pyg_rec.api.optuna_search import OptunaSearch
from pyg_rec.data import from_edge_index
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.recipes.registry import make_recipe, setting_names
from pyg_rec.sampling import NegativeSampler
from pyg_rec.transforms import RandomSplit
from tests.helpers import IMPERSONAL, RECIPES, graph_for, planted, quiet_fit, same_weights

METRIC = "ndcg@20"
GRAPH = SyntheticCommunities(90, 60, 6, interactions_per_user=10)[0]
TRAIN, VAL, _ = RandomSplit(val=0.2, test=0.0, per_user=True)(GRAPH)
TUNABLE = [name for name in RECIPES if name not in (*IMPERSONAL, "auto")]


def tune(recipe, space=None, graph=TRAIN, val=VAL, **keywords):
    return pyg_rec.tune(
        graph_for(recipe, graph), recipe, space, val=val, progress=False, **keywords
    )


def test_tune_finds_the_best_setting_and_fit_reproduces_its_metric():
    train, val, _ = planted()
    tuned = tune("mf", {"lr": [1e-7, 0.05, 1e-6]}, train, val, max_epochs=10, embedding_dim=8)
    assert sorted(tuned.trials.lr) == [1e-7, 1e-6, 0.05]  # Each once, of the 20 trials allowed.
    assert (tuned.recipe.lr, tuned.recipe.embedding_dim) == (0.05, 8)
    best = tuned.trials.loc[tuned.trials[METRIC].idxmax()]
    assert best.epochs == tuned.recipe.epochs
    refitted = quiet_fit(train, tuned.recipe)
    assert pyg_rec.evaluate(refitted, val)[METRIC] == pytest.approx(best[METRIC])
    assert "the best 3 of 3 trials" in repr(tuned)


def test_without_val_tune_uses_the_validation_split_of_fit():
    history = quiet_fit(GRAPH, "ease", seed=3, metric="recall@5").history
    tuned = tune("ease", {"l2": list(history.l2)}, GRAPH, None, seed=3, metric="recall@5")
    figures = (table.set_index("l2")["recall@5"].sort_index() for table in (tuned.trials, history))
    pd.testing.assert_series_equal(*figures)
    assert history["recall@5"].nunique() > 1


@pytest.mark.parametrize("name", TUNABLE)
def test_every_default_space_runs_and_starts_with_the_default_settings(name):
    short = {"epochs": 1} if "epochs" in setting_names(make_recipe(name, {})) else {}
    tuned = tune(name, trials=3, **short)
    assert tuned.trials.error.isna().all()
    assert len(tuned.trials) == 3
    untuned = pyg_rec.evaluate(quiet_fit(TRAIN, name, val=VAL, **short), VAL)[METRIC]
    assert tuned.trials[METRIC][0] == pytest.approx(untuned)


def test_a_seed_repeats_the_search_and_nothing_global_changes(capfd):
    def search(seed):
        return tune("itemknn", trials=8, seed=seed).trials.drop(columns="seconds")

    def state():
        logger = logging.getLogger("optuna")
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return *generators, random.getstate(), logger.level, list(logger.handlers)

    records, before = [], state()
    listener = logging.Handler()
    listener.emit = records.append
    logging.getLogger("optuna").addHandler(listener)
    first = search(0)
    logging.getLogger("optuna").removeHandler(listener)
    assert (state(), records, capfd.readouterr()) == (before, [], ("", ""))
    pd.testing.assert_frame_equal(search(0), first)
    assert not search(1).equals(first)


def test_a_space_takes_ranges_any_choices_and_distributions():
    samplers = [NegativeSampler(1), NegativeSampler(2)]
    space = {
        "lr": (1e-6, 1.0),
        "num_layers": (1, 3),
        "anneal": (0.0, 1.0),
        "sampler": samplers,
        "l2": optuna.distributions.FloatDistribution(0, 0.2, step=0.1),
    }
    search = OptunaSearch(space, seed=0)
    points = zip(range(200), search, strict=False)
    drawn = pd.DataFrame([search.settings_at(point) for _, point in points])
    assert 1e-4 < drawn.lr.median() < 1e-2  # On a log scale.
    assert 0.4 < drawn.anneal.median() < 0.6
    assert (set(drawn.num_layers), set(drawn.sampler)) == ({1, 2, 3}, set(samplers))
    assert set(drawn.l2) == {0, 0.1, 0.2}
    assert tune("lightgcn", space, trials=2, epochs=1).recipe.sampler in samplers


def test_the_search_moves_towards_what_is_good_and_away_from_failures():
    late_errors = []
    for seed in range(4):
        search = OptunaSearch({"x": (0.0, 1.0)}, seed)
        for trial, point in zip(range(40), search, strict=False):
            error = abs(point["x"] - 0.2)
            search.report(point, float("nan") if point["x"] > 0.5 else 1 - error)
            late_errors += [error] * (trial >= 20)
    assert np.median(late_errors) < 0.16  # Uniform draws give 0.3, and pass once in a thousand.


def test_a_fixed_setting_is_removed_from_the_default_space():
    assert "lr" in make_recipe("mf", {}).search_space(TRAIN)
    tuned = tune("mf", trials=3, epochs=1, lr=0.02)
    assert "lr" not in tuned.trials
    assert tuned.recipe.lr == 0.02
    assert "num_layers" not in tune("lightgcn", trials=2, epochs=1, alpha=[0.25] * 4).trials


def test_a_custom_model_is_left_untrained_for_fit():
    model = Model(Shallow(90, 60, 8), DotDecoder())
    start = copy.deepcopy(model)
    with torch.inference_mode():  # The caller's, which its copies must not inherit.
        tuned = tune(model, trials=3, max_epochs=3)
    assert same_weights(model, start)
    fitted = quiet_fit(TRAIN, tuned.recipe)
    assert fitted.module is model
    assert pyg_rec.evaluate(fitted, VAL)[METRIC] == pytest.approx(tuned.trials[METRIC].max())


def test_a_time_budget_ends_the_running_trial_and_the_search(monkeypatch):
    class Clock:
        """An epoch of one step takes a second."""

        now = 0.0

        def perf_counter(self):
            return self.now

        def tick(self, model, graph, batch):
            self.now += 1
            return 0.0

    monkeypatch.setattr(tuning, "time", clock := Clock())
    tuned = tune("mf", {"lr": (0.01, 0.1)}, time_budget=43.5, epochs=2, extra_loss=clock.tick)
    assert tuned.trials.seconds.tolist() == [2] * 22
    tuned = tune("mf", {"lr": (0.01, 0.1)}, time_budget=2.5, epochs=50, extra_loss=clock.tick)
    assert tuned.trials.seconds.tolist() == [3]


def test_a_failed_trial_is_reported_and_the_search_goes_on():
    def diverging(pos, neg):
        return pos.sum() * float("nan")

    with pytest.warns(
        UserWarning, match="1 of 2 trials failed; the first error was: the loss became NaN"
    ):
        tuned = tune("mf", {"loss": [diverging, "bpr"]}, epochs=1)
    assert tuned.recipe.loss == "bpr"
    assert tuned.trials.error.notna().equals(tuned.trials[METRIC].isna())
    with pytest.raises(FloatingPointError, match="the loss became NaN"):
        tune("mf", loss=diverging, time_budget=3600)


@pytest.mark.parametrize("finished", [0, 2])
def test_ctrl_c_keeps_the_finished_trials(finished):
    steps = iter(range(finished))

    def interrupt(model, graph, batch):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return 0.0

    if not finished:
        with pytest.raises(KeyboardInterrupt):
            tune("mf", epochs=1, extra_loss=interrupt)
        return
    with pytest.warns(UserWarning, match="interrupted after 2 trials"):
        assert len(tune("mf", epochs=1, extra_loss=interrupt).trials) == 2


@pytest.mark.parametrize(
    ("recipe", "space", "keywords", "message"),
    [
        ("popularity", None, {}, "nothing to search: .* of popularity"),
        ("ease", None, {"l2": 3.0}, "nothing to search: .* of ease"),
        ("mf", {"lrr": [0.1]}, {}, "did you mean 'lr'"),
        ("mf", {"lr": 0.1}, {}, r"space\['lr'\] must be a list of choices"),
        ("mf", {"lr": []}, {}, "must be a list of choices"),
        ("mf", {"lr": (0.1, 0.01)}, {}, "with low below high"),
        ("mf", {"batch_size": (64, 128, 256)}, {}, r"got \(64, 128, 256\)"),
        ("mf", {"lr": (0.0, 0.1)}, {}, "lr must be a finite number above 0"),
        ("mf", {"lr": [0.1]}, {"lr": 0.2}, "both in space and fixed"),
        ("mf", None, {"trials": 0}, "trials must be an integer"),
        ("mf", None, {"time_budget": -1}, "time_budget must be a finite number"),
        ("mf", None, {"metric": "ndcg"}, "needs a cutoff"),
        ("mf", None, {"seed": -1}, "seed must be an integer"),
    ],
)
def test_bad_arguments_are_refused_before_any_trial(recipe, space, keywords, message, monkeypatch):
    monkeypatch.delattr(tuning, "fit_recipe")
    with pytest.raises(ValueError, match=message):
        tune(recipe, space, **keywords)


def test_too_few_interactions_for_a_validation_split_are_refused():
    with pytest.raises(ValueError, match="too few interactions"):
        tune("ease", graph=from_edge_index(torch.tensor([[0, 1], [0, 1]]), 2, 2), val=None)


def test_missing_optuna_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="tune extra: pip install optuna"):
        tune("ease")


def test_trials_that_all_score_zero_give_a_warning():
    def never(lists):
        return lists.num_relevant * 0

    graph = SyntheticCommunities(50, 100)[0]
    with pytest.warns(UserWarning, match="every trial has a validation never@20 of 0"):
        pyg_rec.tune(graph, "ease", {"l2": [1, 9]}, metric=never, progress=False)
