"""Graphs and settings at the edge of what can be learned from."""

import numpy as np
import pytest
import torch

from pyg_rec.data import from_edge_index
from tests.helpers import communities, graph_of, quiet_fit, random_mask

pytestmark = pytest.mark.filterwarnings("ignore:there are too few interactions")


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (3, 3)])
def test_a_complete_graph_leaves_nothing_to_recommend(size):
    graph = graph_of(torch.ones(size))
    model = quiet_fit(graph, epochs=2)
    assert model.recommend().empty
    scores = model.recommend(exclude_seen=False).score
    assert np.isfinite(scores).sum() == size[0] * size[1]
    with pytest.raises(ValueError, match="all users have interacted with every item"):
        quiet_fit(graph, "lightgcn")


@pytest.mark.filterwarnings("ignore:skipping 1 of the users")
@pytest.mark.parametrize("recipe", ["itemknn", "ease", "graph-filter", "lightgcn"])
def test_a_user_with_every_item_and_an_item_with_every_user_give_finite_scores(recipe):
    seen = random_mask(6, 5)
    seen[0], seen[:, 0] = True, True
    settings = {"epochs": 1} if recipe == "lightgcn" else {}
    lists = quiet_fit(graph_of(seen), recipe, **settings).recommend()
    assert sorted(lists[["user", "item"]].to_numpy().tolist()) == (~seen).nonzero().tolist()
    assert np.isfinite(lists.score).all()


def test_weights_whose_sums_would_overflow_are_refused():
    with pytest.raises(ValueError, match=r"2e\+38.*overflow"):
        from_edge_index(torch.tensor([[0, 1], [0, 0]]), edge_weight=torch.full((2,), 2e38))


@pytest.mark.parametrize("epochs", [1, 2])
def test_divergence_is_an_error_even_in_the_last_step(epochs):
    with pytest.raises(FloatingPointError, match=r"lower lr \(now 1e\+30\)"):
        quiet_fit(communities(), "lightgcn", lr=1e30, epochs=epochs)
