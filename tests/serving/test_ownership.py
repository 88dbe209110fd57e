"""A fitted model is not changed by what its caller does later."""

import pytest
import torch
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.recipes.registry import setting_names
from tests.helpers import RECIPES, quiet_fit, random_mask, weights_for

pytestmark = pytest.mark.filterwarnings("ignore:.*ignores the interactions' weights")
SIZE = 24, 15
NEW_ROWS = from_edge_index(torch.tensor([[0, 24], [3, 4]]), edge_weight=torch.ones(2))


def shop():
    edges = random_mask(*SIZE).nonzero().T
    times = torch.arange(edges.size(1))
    graph = from_edge_index(edges, *SIZE, edge_weight=9 * weights_for(edges) ** 3, time=times)
    pyg_rec.data.IdMap(range(SIZE[0])).attach(graph, "user")
    graph["item"].x = torch.ones(SIZE[1], 2)
    return graph


def quick_fit(graph, name, **settings):
    quick = {"epochs": 2} if "epochs" in setting_names(RECIPES[name]()) else {}
    return quiet_fit(graph, name, **quick, **settings)


def overwrite(tensor):
    tensor.numpy()[...] = 0  # Not even autograd sees this.
    return tensor


@pytest.mark.parametrize("name", RECIPES)
def test_mutating_the_graph_after_fit_changes_neither_results_nor_the_saved_file(name, tmp_path):
    graph = shop()
    model = quick_fit(graph, name)
    model.save(tmp_path / "before.rec")
    graph.apply(overwrite)
    model.save(tmp_path / "after.rec")
    before, after = (pyg_rec.load(tmp_path / f"{when}.rec") for when in ("before", "after"))
    assert after._graph["item"].x.all()
    for ask in (
        lambda m: m.recommend(),
        lambda m: m.explain(1, 2),
        lambda m: m.update(NEW_ROWS, progress=False).recommend(),
    ):
        expected = ask(before)
        assert_frame_equal(ask(model), expected)
        assert_frame_equal(ask(after), expected)


def test_writing_to_the_new_rows_does_not_change_an_updated_model(tmp_path):
    rows = NEW_ROWS.clone()
    model = quick_fit(shop(), "ease").update(rows)
    rows.apply(overwrite)
    model.save(tmp_path / "model.rec")
    assert_frame_equal(pyg_rec.load(tmp_path / "model.rec").recommend(), model.recommend())


@pytest.mark.parametrize("name", ["ease", "lightgcn"])
def test_a_second_fit_sees_weights_that_were_written_through_numpy(name):
    graph = shop()
    quick_fit(graph, name)
    graph[EDGE].edge_weight.numpy()[::2] = 1
    expected = quick_fit(graph.clone(), name).recommend()
    assert_frame_equal(quick_fit(graph, name).recommend(), expected)


def test_a_list_of_settings_is_copied():
    alpha = [0.5, 0.5]
    model = quick_fit(shop(), "lightgcn", num_layers=1, alpha=alpha)
    alpha.append(1.0)
    assert model.recipe.alpha == [0.5, 0.5]
