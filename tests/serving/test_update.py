"""How new rows join a model's graph and its weights."""

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.nn import DotDecoder, HeteroEncoder, Model
from pyg_rec.transforms import RandomSplit
from tests.helpers import same_weights
from tests.serving.shop import ITEMS, OWN_MODELS, ROWS, USERS, OwnEncoder, fit, fitted, graph_of

ARRIVAL = {"user": ["new", "new", "u00"], "item": ["i01", "novel", "novel"]}


def updated(model, rows=ARRIVAL, **columns):
    return model.update(graph_of(rows, **columns), progress=False)


@pytest.mark.parametrize(("name", "settings"), [("ease", {"l2": 5}), ("popularity", {})])
def test_updating_a_closed_form_model_equals_fitting_it_to_all_rows(name, settings):
    log = pd.concat([ROWS, ROWS[:30]], ignore_index=True)
    log = log.assign(plays=log.index % 3 + 1, day=1000 - log.index)
    columns = {"weight": "plays", "time": "day"}
    stepwise = fit(graph_of(log[:200], **columns), name, **settings)
    for rows in (log[200:300], log[300:]):
        stepwise = updated(stepwise, rows, **columns)
    whole = fit(graph_of(log, **columns), name, **settings)
    users, items = ROWS.user, ROWS["item"][::-1]
    assert stepwise.score(users, items) == pytest.approx(whole.score(users, items), abs=1e-5)
    for key in ("edge_weight", "time"):
        assert stepwise._graph[EDGE][key].equal(whole._graph[EDGE][key])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1, 2], ["2", "3"], [1, 2, 3]),
        ([1, 2], ["2", "007"], ["1", "2", "007"]),
        (["a", "2"], [2, 3], ["a", "2", "3"]),
    ],
)
def test_integer_and_text_ids_align(old, new, expected):
    model = fit(graph_of({"user": old, "item": ["x", "y"]}), "popularity")
    model = updated(model, {"user": new, "item": ["x", "z"]})
    assert model.user_ids.tolist() == expected
    assert model.recommend(2)["item"].tolist() == ["z"]


def test_update_warns_when_every_id_is_new():
    swapped = {"user": ROWS["item"], "item": ROWS.user}
    with pytest.warns(UserWarning, match="knows none of the") as caught:
        updated(fitted("popularity"), swapped)
    assert ["48 users" in str(w.message) for w in caught] == [True, False]


def test_update_is_reproducible_by_seed_and_keeps_the_recipes_epochs():
    model, rows, state = fitted("ngcf"), graph_of(ARRIVAL), torch.get_rng_state()
    first, again, other = (model.update(rows, seed=seed, progress=False) for seed in (1, 1, 2))
    assert_frame_equal(first.recommend(), again.recommend(), check_exact=True)
    assert not first.recommend().equals(other.recommend())
    assert torch.get_rng_state().equal(state)
    assert first.recipe == model.recipe
    assert first.history.epoch.tolist() == [1, 2, 3, 4]
    assert len(model.update(rows, epochs=7, progress=False).history) == 7


def test_a_decoder_that_was_tuned_by_sgd_is_kept_and_stays_trainable():
    old = fitted("neumf-pretrained")
    new = updated(old)
    assert same_weights(new.module.decoder, old.module.decoder)
    assert all(parameter.requires_grad for parameter in new.module.parameters())
    assert new.recipe == old.recipe


def test_update_adds_training_labels_and_refuses_a_validation_graph():
    train, val, _ = RandomSplit(val=0.2, test=0.1)(graph_of(ROWS))
    model = fit(train, "mf", epochs=1)
    labels = updated(model)._graph[EDGE].edge_label_index
    assert labels.size(1) == train[EDGE].edge_label_index.size(1) + 3
    with pytest.raises(ValueError, match="as a validation or test graph has"):
        model.update(val)


def test_a_weighted_model_needs_weights():
    model = fit(graph_of(ROWS.assign(plays=2), weight="plays"), "popularity")
    with pytest.raises(ValueError, match="fitted with weights, but new_rows has none"):
        updated(model)


def test_update_warns_that_an_unweighted_model_ignores_weights():
    with pytest.warns(UserWarning, match="those of new_rows are ignored"):
        updated(fitted("popularity"), ARRIVAL | {"plays": 2}, weight="plays")


DATES = "2024-01-01", "2024-01-20"


def timed(first, last):
    rows = {"user": ["a", "b"], "item": ["x", "y"], "at": [first, last]}
    return fit(graph_of(rows, time="at"), "popularity")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (DATES, 20240131),
        (DATES, 45322),
        (DATES, 1_706_659_200_000),
        (DATES, 3),
        ((20240101, 20240120), "2024-01-31"),
        ((45292, 45311), 20240131),
        ((1, 2), "2024-01-31"),
    ],
)
def test_times_in_another_unit_are_refused(old, new):
    with pytest.raises(ValueError, match="write the new times as the model's were written"):
        updated(timed(*old), ARRIVAL | {"at": new}, time="at")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [(DATES, "2030-01-01", 1_893_456_000), ((1, 2), 900, 900), ((1, 2), 2.5, 2.5)],
)
def test_later_times_are_kept_as_they_are(old, new, kept):
    model = updated(timed(*old), ARRIVAL | {"at": new}, time="at")
    assert model._graph[EDGE].time[2:].tolist() == [kept] * 3


def test_update_warns_of_times_far_before_the_training_data():
    with pytest.warns(UserWarning, match="far older than all others"):
        updated(timed(*DATES), ARRIVAL | {"at": "2004-01-31"}, time="at")


def test_times_order_the_new_rows_of_a_model_that_has_only_an_order():
    model = fit(graph_of(ROWS, ordered=True), "popularity")
    order = updated(model, ARRIVAL | {"at": [3, 1, 2]}, time="at")._graph[EDGE].row_order
    assert (order[-3:] - order[-3:].min()).tolist() == [2, 0, 1]


def test_update_grows_features_and_keeps_other_node_types():
    graph, rows = graph_of(ROWS), graph_of(ARRIVAL)
    graph["item"].x, graph["user"].x = torch.randn(48, 3), torch.randn(61, 2)
    graph["tag"].num_nodes = 48  # As many as there are items, yet not to be grown.
    graph["item", "has", "tag"].edge_index = torch.arange(48).repeat(2, 1)
    rows["item"].x = torch.tensor([[7.0] * 3, [9.0] * 3])
    model = fit(graph, Model(HeteroEncoder(graph, [SAGEConv(8, 8)], 8), DotDecoder()), epochs=1)
    new = model.update(rows, progress=False)
    assert new._graph["item"].x.equal(torch.cat([graph["item"].x, rows["item"].x[1:]]))
    assert new._graph["user"].x[-1].tolist() == [0, 0]
    assert new.num_parameters == model.num_parameters + 2 * 8
    assert len(graph["item"].x) == len(model._graph["item"].x) == 48
    assert new.recipe.model is new.module


class OneTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes = nn.Embedding(61 + 48, 4)

    def forward(self, graph):
        return self.nodes.weight.split([61, 48])


def test_an_encoder_that_cannot_grow_takes_new_rows_but_not_new_ids():
    model = fit(graph_of(ROWS), Model(OneTable(), DotDecoder()), epochs=1)
    known_ids = updated(model, {"user": ["u00"], "item": ["i01"]})
    assert known_ids.recommend("u00", items=["i01"]).empty
    with pytest.raises(ValueError, match=r"could not make room .* pyg_rec\.nn\.Shallow"):
        updated(model)


def test_update_refuses_embedding_tables_that_could_be_users_or_items():
    graph = graph_of({"user": ["a", "b"], "item": ["x", "y"]})
    with pytest.raises(ValueError, match=r"cannot tell whose rows 'encoder\.goods'"):
        updated(fit(graph, Model(OwnEncoder(2, 2), DotDecoder()), epochs=1))


def test_a_loaded_model_updates_once_it_has_its_own_encoder(tmp_path):
    path = tmp_path / "own.rec"
    fitted("own encoder").save(path)
    with pytest.raises(ImportError, match=r"OwnEncoder.* pyg_rec\.load\(path, module="):
        updated(pyg_rec.load(path))
    loaded = pyg_rec.load(path, module=OWN_MODELS["own encoder"]())
    assert_frame_equal(updated(loaded).recommend(), updated(fitted("own encoder")).recommend())


SOLVED = ["ease", "itemknn", "rp3beta", "ials", "graph-filter", "popularity", "transitions"]
TRAINED = ["mf", "lightgcn-softmax", "neumf", "sequence", "two-stage", "own encoder", "sage"]
TABLES = {
    "items": pd.DataFrame({"item": ["novel", "i01"], "title": ["New", "Old"]}),
    "users": pd.DataFrame({"user": ["new"], "city": ["Oslo"]}),
}


@pytest.mark.filterwarnings("ignore:the model was fitted with no table")
@pytest.mark.parametrize("name", [*SOLVED, *TRAINED, "paired"])
def test_update_with_only_tables_keeps_the_scores(name):
    model = fitted("mf").then(fitted("ease")) if name == "paired" else fitted(name)
    newer = model.update(**TABLES)
    assert (newer.item_ids[-1], newer.user_ids[-1]) == ("novel", "new")
    pairs = pd.MultiIndex.from_product([USERS, ITEMS]).to_frame().to_numpy().T
    assert newer.score(*pairs) == pytest.approx(model.score(*pairs), abs=1e-4)
    assert newer.recommend("new", items=["i01"], columns="title").title.tolist() == ["Old"]
    assert len(model.item_ids) == len(ITEMS)


@pytest.mark.filterwarnings("ignore:the model was fitted with no table")
def test_changing_catalogue_values_keeps_the_lists():
    model = fitted("ease")
    newer = model.update(items=TABLES["items"][1:], seed=1)
    assert_frame_equal(newer.recommend(), model.recommend())


@pytest.mark.filterwarnings("ignore:the model was fitted with no table")
def test_update_takes_tables_and_interactions_in_one_call():
    newer = fitted("ease").update(graph_of(ARRIVAL), **TABLES)
    assert newer.recommend("u04", items=["novel"], columns="title").title.tolist() == ["New"]
    assert not newer.recommend("new", 1).fallback.any()
    with pytest.raises(ValueError, match="nothing to add"):
        newer.update()
    with pytest.raises(ValueError, match="epochs=2 does not apply: with no new interactions"):
        fitted("mf").update(**TABLES, epochs=2)


@pytest.mark.parametrize("start", [0, 20240131, 1_706_659_200, 1_706_659_200 * 10**9])
@pytest.mark.parametrize("ordered", [False, True])
def test_untimed_rows_come_after_all_earlier_rows_and_before_later_times(start, ordered):
    log = {"user": ["u", "v"], "item": ["old", "other"], "at": start}
    model = fit(graph_of(log, time="at", repeats=True), "popularity")
    for first, second in ("ab", "cd"):
        rows = {"user": [*"uvu"], "item": [first, "other", second]}
        model = updated(model, rows, repeats=True, ordered=ordered)
    later = {"user": ["u"], "item": ["last"], "at": start + 70}
    model = updated(model, later, time="at", repeats=True)
    log = model._state.log.take(torch.tensor([0]))
    assert model.item_ids[log.items.numpy()].tolist() == ["old", *"abcd", "last"]
    assert log.ages.tolist() == ([5, 4, 3, 2, 1, 0] if ordered else [3, 2, 2, 1, 1, 0])
