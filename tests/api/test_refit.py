import gc
import weakref

import pytest

import pyg_rec
from pyg_rec.api.fitting import fit_and_refit
from pyg_rec.recipes.baselines import EASERecipe
from pyg_rec.transforms import RandomSplit
from tests.helpers import communities, quiet_fit, same_weights

WHOLE = communities()
TRAIN, VAL, TEST = RandomSplit(val=0.2, test=0.2)(WHOLE)
QUICK = {"lr": 0.05, "max_epochs": 4}


@pytest.mark.parametrize("val", [None, VAL])
def test_settings_chosen_on_the_split_are_refitted_on_the_whole_graph(val):
    first = []
    model = fit_and_refit(TRAIN, "mf", QUICK, val=val, refit_on=WHOLE, before_refit=first.append)
    alone = quiet_fit(TRAIN, "mf", val=val, **QUICK)
    assert same_weights(first[0].module, alone.module)
    assert same_weights(model.module, quiet_fit(WHOLE, alone.recipe).module)
    assert model.history["ndcg@20"].equals(alone.history["ndcg@20"])
    assert len(model.recommend(k=60)) == 90 * 60 - 720


def test_the_refit_can_be_skipped():
    model = fit_and_refit(TRAIN, "ease", {"l2": 5}, refit_on=WHOLE, before_refit=lambda _: True)
    assert model.recommend().equals(quiet_fit(TRAIN, "ease", l2=5).recommend())


def test_the_first_model_is_freed_before_the_refit(monkeypatch):
    scorers, alive, fit = [], [], EASERecipe.fit

    def test(model):
        pyg_rec.evaluate(model, TEST)
        scorers.append(weakref.ref(model._scorer))

    def watched(*arguments):
        alive.extend(scorer() is not None for scorer in scorers)
        return fit(*arguments)

    monkeypatch.setattr(EASERecipe, "fit", watched)
    gc.disable()
    try:
        fit_and_refit(TRAIN, "ease", {"l2": 5}, refit_on=WHOLE, before_refit=test)
    finally:
        gc.enable()
    assert alive == [False]


def test_an_on_interrupt_function_gets_the_best_model_and_the_interrupt_is_raised():
    def interrupt(_, row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    kept = []
    with pytest.raises(KeyboardInterrupt):
        fit_and_refit(
            TRAIN, "mf", {"epochs": 3}, refit_on=WHOLE, callback=interrupt, on_interrupt=kept.append
        )
    assert same_weights(kept[0].module, quiet_fit(TRAIN, "mf", epochs=2).module)
    assert len(kept[0].recommend(k=60)) == 90 * 60 - 720
