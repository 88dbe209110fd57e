"""Fits that run alike in the test's own process and on ranks."""

import torch

from tests.helpers import planted, quiet_fit

# From the spectral start some gradients are as small as their rounding, which Adam would magnify.
# The steps are long, to part the items of a community, whose scores start all but tied.
SOFTMAX_BY_SGD = {"optimizer": "sgd", "lr": 60.0}


def fitted(recipe, *, validated=False, **keywords):
    """``recipe`` is a name, or a function that makes a model."""
    train, val, _ = planted()
    torch.manual_seed(0)
    recipe = recipe() if callable(recipe) else recipe
    keywords = {"batch_size": 128} | keywords
    return summary(quiet_fit(train, recipe, val=val if validated else None, **keywords))


def summary(model):
    users, items = torch.cartesian_prod(torch.arange(90), torch.arange(60)).T.tolist()
    scores = torch.tensor(model.score(users, items))
    return {
        "weights": model.module.cpu().state_dict(),
        "history": torch.tensor(model.history.drop(columns="seconds").to_numpy()),
        "epochs": model.recipe.epochs,
        "scores": scores,
    }


def assert_all_equal(together, alone):
    """Ranks agree to the bit. One process adds in another order, so it agrees to rounding."""
    assert alone["scores"].isfinite().all()  # A history has gaps where an epoch had no metric.
    for other in together[1:]:
        torch.testing.assert_close(other, together[0], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(together[0], alone, rtol=1e-4, atol=1e-4, equal_nan=True)
