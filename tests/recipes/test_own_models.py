"""Factories, registered recipes and the user's own Model, in each of the package's verbs."""

import copy
import pickle
import warnings
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn

import pyg_rec
from pyg_rec import _registry
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.nn import DotDecoder, LightGCN, Model, Shallow, normalized_adjacency
from pyg_rec.recipes import BaseScorer, DotScorer, GradientRecipe, SolvedRecipe
from tests.helpers import planted, quiet_fit, same_weights

pytestmark = pytest.mark.usefixtures("own_registry")
TRAIN, VAL, TEST = planted()
SIZE = TRAIN["user"].num_nodes, TRAIN["item"].num_nodes
WHOLE = from_edge_index(torch.cat([TEST[EDGE].edge_index, TEST[EDGE].edge_label_index], 1), *SIZE)
NEW_ROWS = from_edge_index(torch.tensor([[SIZE[0], SIZE[0], 0], [3, SIZE[1], SIZE[1]]]))
QUIET = {"progress": False, "lr": 0.05}


class KeepsItsEdges(nn.Module):
    def __init__(self, graph, share=0.5):
        super().__init__()
        self.embedding = Shallow(graph["user"].num_nodes, graph["item"].num_nodes, 8)
        self.share = share
        self.register_buffer("edges", graph[EDGE].edge_index)

    def forward(self, graph):
        users, items = self.embedding(graph)
        return users.index_add(0, self.edges[0], self.share * items[self.edges[1]]), items


def build(graph, share=0.5):
    return Model(KeepsItsEdges(graph, share), DotDecoder())


def test_a_factory_is_called_for_each_graph_and_its_keywords_are_settings():
    rows = []
    model = quiet_fit(TRAIN, build, share=0.1, max_epochs=2, callback=lambda *a: rows.append(a))
    edges = {row["phase"]: module.encoder.edges.size(1) for module, row in rows}
    assert edges["validation"] < edges["refit"] == TRAIN[EDGE].num_edges
    assert model.module.encoder.share == model.recipe.share == 0.1
    assert_frame_equal(quiet_fit(TRAIN, model.recipe).recommend(), model.recommend())
    assert_frame_equal(pickle.loads(pickle.dumps(model)).recommend(), model.recommend())
    with pytest.raises(ValueError, match="did you mean 'share'"):
        quiet_fit(TRAIN, build, shares=0.1)


def test_a_factory_is_tuned_and_compared():
    pytest.importorskip("optuna")
    tuned = pyg_rec.tune(TRAIN, build, {"share": [-3.0, 0.5]}, val=VAL, epochs=2, **QUIET)
    assert sorted(tuned.trials.share) == [-3.0, 0.5]
    assert tuned.recipe.share == 0.5
    rows = []
    entries, watch = [build, "mf"], lambda _, row: rows.append((row["recipe"], row["seed"]))
    runs = pyg_rec.compare(WHOLE, entries, seeds=2, epochs=1, callback=watch, **QUIET).runs
    assert rows == [("build", 0), ("mf", 0), ("build", 1), ("mf", 1)]
    assert rows == list(zip(runs.recipe, runs.seed, strict=True))


def test_a_factory_model_loads_without_the_factory_but_needs_it_for_update(tmp_path):
    model = quiet_fit(TRAIN, build, share=0.1, epochs=2)
    model.save(path := tmp_path / "model.rec")
    bare = pyg_rec.load(path)
    assert_frame_equal(bare.recommend(), model.recommend())
    with pytest.raises(ImportError, match=r"load\(path, module="):
        bare.update(NEW_ROWS, progress=False)
    bare.save(path)
    updated = pyg_rec.load(path, module=build).update(NEW_ROWS, progress=False)
    assert updated.module.encoder.edges.size(1) == TRAIN[EDGE].num_edges + 3
    assert updated.module.encoder.share == 0.1
    assert same_weights(updated.module, model.update(NEW_ROWS, progress=False).module)
    old, new = (one.module.encoder.embedding.item[: SIZE[1]] for one in (model, updated))
    torch.testing.assert_close(new, old, atol=0.01, rtol=0)


def test_a_factorys_tensor_arguments_are_saved_and_function_arguments_are_not(tmp_path):
    def configured(graph, features=None, total=None):
        return Model(KeepsItsEdges(graph, float(total(features.float()))), DotDecoder())

    keywords = {"features": torch.ones(2), "total": torch.sum, "checkpoint": tmp_path / "ckpt"}
    quiet_fit(TRAIN, configured, **keywords, epochs=1).save(path := tmp_path / "model.rec")
    with pytest.raises(ImportError, match=r"partial\(build, total="):
        pyg_rec.load(path, module=configured)
    assert pyg_rec.load(path, module=partial(configured, total=torch.sum)).module.encoder.share == 2


class Projected(nn.Module):
    """It has a tensor of each kind that is not trained."""

    def __init__(self, graph, width=8):
        super().__init__()
        self.embedding = Shallow(graph["user"].num_nodes, graph["item"].num_nodes, width)
        self.features = nn.Embedding.from_pretrained(graph["item"].x)
        self.register_buffer(
            "degrees", graph[EDGE].edge_index[1].bincount(minlength=len(graph["item"].x))
        )
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("noise", 0.01 * torch.randn(len(self.degrees), width))
        self.projection = torch.randn(width, width)

    def forward(self, graph):
        self.steps += self.training
        users, items = self.embedding(graph)
        return users @ self.projection, items + self.noise


def with_features(graph, value=1.0):
    graph = copy.copy(graph)
    graph["item"].x = torch.full((graph["item"].num_nodes, 1), value)
    return graph


def test_update_rebuilds_graph_derived_tensors_and_keeps_learned_and_random_ones(tmp_path):
    def factory(graph):
        model = Model(Projected(graph), DotDecoder())
        model.scale = nn.Parameter(torch.rand(()))
        return model

    fitted = quiet_fit(with_features(TRAIN), factory, epochs=2, seed=5)
    fitted.save(path := tmp_path / "model.rec")
    pyg_rec.load(path).save(path)  # With no code, nothing is lost.
    updated = pyg_rec.load(path, module=factory).update(
        with_features(NEW_ROWS, 7.0), progress=False
    )
    old, new = fitted.module, updated.module
    assert new.scale == old.scale
    assert new.encoder.projection.equal(old.encoder.projection)
    assert new.encoder.noise[:-1].equal(old.encoder.noise)
    assert new.encoder.steps > old.encoder.steps
    assert new.encoder.degrees.sum() == TRAIN[EDGE].num_edges + 3
    assert new.encoder.features.weight[-1] == updated._graph["item"].x[-1] == 7


def test_a_pretrained_table_is_not_trained_in_place():
    def pretrained(graph):
        model = Model(Xavier(), DotDecoder())
        model.encoder.items = nn.Embedding.from_pretrained(table, freeze=False)
        return model

    table = torch.ones(SIZE[1], 16)
    assert (quiet_fit(TRAIN, pretrained, epochs=1).module.encoder.items.weight != 1).any()
    assert (table == 1).all()


def test_a_model_that_is_loaded_with_a_factory_is_built_anew_for_an_update(tmp_path):
    quiet_fit(TRAIN, build(TRAIN), epochs=1).save(path := tmp_path / "model.rec")
    updated = pyg_rec.load(path, module=build).update(NEW_ROWS, progress=False)
    assert updated.module.encoder.edges.size(1) == TRAIN[EDGE].num_edges + 3


SHARED = build(TRAIN)


@pytest.mark.parametrize(
    ("factory", "error", "message"),
    [
        (lambda graph: SHARED, ValueError, "must make a new model on each call"),
        (lambda graph, lr=1: None, ValueError, "'lr', which is also a keyword of fit"),
        (lambda graph, seed=1: None, ValueError, "'seed', which is also a keyword of fit"),
        (lambda: None, TypeError, "the graph as its first argument"),
        (KeepsItsEdges, TypeError, r"must return a pyg_rec\.nn\.Model"),
        (SHARED.encoder, TypeError, "recipe must be a name"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*holds the validation pairs")
def test_a_bad_factory_is_refused(factory, error, message):
    with pytest.raises(error, match=message):
        quiet_fit(TRAIN, factory, max_epochs=1)


class Xavier(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(SIZE[0], 16), nn.Embedding(SIZE[1], 16)
        for table in (self.users, self.items):
            nn.init.xavier_uniform_(table.weight)

    def forward(self, graph):
        return self.users.weight, self.items.weight


def test_compare_keeps_the_initial_weights_of_a_module_without_reset_parameters():
    model = Model(Xavier(), DotDecoder())
    with pytest.warns(UserWarning, match="Xavier has no reset_parameters.*pass a function"):
        result = pyg_rec.compare(TRAIN, {"mine": model}, seeds=1, test=VAL, epochs=5, **QUIET)
    expected = pyg_rec.evaluate(pyg_rec.fit(TRAIN, model, epochs=5, **QUIET), VAL)
    assert result.runs["recall@20"][0] == pytest.approx(expected["recall@20"])
    # Its weights are now trained, and would leak.
    with pytest.warns(UserWarning, match="Xavier is reset for each seed"):
        pyg_rec.compare(WHOLE, {"mine": model}, seeds=1, epochs=1, **QUIET)


def test_compare_warns_only_if_a_reset_changes_the_initial_distribution():
    model = Model(LightGCN(*SIZE, 16, 1), DotDecoder())
    compare = partial(pyg_rec.compare, TRAIN, {"mine": model}, seeds=2, epochs=1, **QUIET)
    with warnings.catch_warnings(action="error"):
        compare()
    nn.init.uniform_(model.encoder.embedding.user)
    with pytest.warns(UserWarning, match="LightGCN is reset for each seed"):
        compare()


def joint(graph):
    return graph[EDGE].edge_index + torch.tensor([[0], [SIZE[0]]])


@pytest.mark.parametrize(
    "kept",
    [
        lambda graph: graph,
        lambda graph: graph[EDGE].edge_index.flip(0),
        lambda graph: [joint(graph)],
        lambda graph: graph[EDGE].edge_index.T,
        lambda graph: seen_matrix(graph).to_scipy(),
        lambda graph: normalized_adjacency(graph),
        lambda graph: normalized_adjacency(graph)[EDGE].to_dense(),
    ],
)
def test_leakage_of_held_out_pairs_into_a_model_attribute_is_detected(kept):
    def keeping(graph):
        model = Model(Shallow(*SIZE, 4), DotDecoder())
        model.encoder.kept = kept(graph)
        return model

    compare = partial(pyg_rec.compare, WHOLE, seeds=1, epochs=1, **QUIET)
    for leaking in (keeping(WHOLE), lambda graph: keeping(WHOLE)):
        with pytest.raises(ValueError, match=r"mine: model\.encoder\.kept holds the test pairs"):
            compare({"mine": leaking})
    with pytest.warns(UserWarning, match="holds the validation pairs"):
        quiet_fit(WHOLE, keeping(WHOLE), max_epochs=1)
    assert len(compare([keeping]).runs) == 1


def hinge(pos, neg, margin=1.0):
    return (margin + neg - pos[:, None]).relu().mean()


@pytest.mark.parametrize(
    ("keywords", "setting"),
    [
        (lambda value: {"recipe": partial(build, share=value)}, "arguments"),
        (lambda value: {"recipe": "mf", "loss": partial(hinge, margin=value)}, "loss's margin"),
    ],
)
def test_a_checkpoint_of_own_code_with_other_settings_is_refused(keywords, setting, tmp_path):
    fit = partial(quiet_fit, TRAIN, epochs=2, checkpoint=tmp_path / "fit.ckpt")
    first = fit(**keywords(0.25))
    with pytest.raises(
        ValueError, match=rf"another fit, whose .*{setting} was .*0\.25.* not .*0\.75"
    ):
        fit(**keywords(0.75))
    with pytest.warns(UserWarning, match="cannot tell whether your own code"):
        again = fit(**keywords(0.25), callback=pytest.fail)
    assert_frame_equal(again.recommend(), first.recommend())


def test_resuming_a_custom_module_warns_that_changes_to_it_cannot_be_detected(tmp_path):
    fit = partial(quiet_fit, TRAIN, epochs=1, checkpoint=tmp_path / "fit.ckpt")
    with warnings.catch_warnings(action="error"):
        fit(build(TRAIN, 0.25))
    with pytest.warns(UserWarning, match=r"cannot tell whether your own code \(KeepsItsEdges\)"):
        fit(build(TRAIN, 0.75))


def test_ctrl_c_rebuilds_a_factory_model_on_the_whole_graph_with_its_best_weights():
    def factory(graph):
        return Model(Projected(graph), DotDecoder())

    trained = []

    def interrupt(model, row):
        trained.append(model)
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = quiet_fit(with_features(TRAIN), factory, callback=interrupt, seed=3)
    encoder = model.module.encoder
    assert encoder.degrees.sum() == TRAIN[EDGE].num_edges
    assert encoder.steps > 0
    assert encoder.projection.equal(trained[0].encoder.projection)


class Biased(nn.Module):
    def __init__(self, num_items):
        super().__init__()
        self.item_bias = nn.Parameter(torch.zeros(num_items))

    def forward(self, z_user, z_item, pairs):
        return (z_user[pairs[0]] * z_item[pairs[1]]).sum(1) + self.item_bias[pairs[1]]


@dataclass(frozen=True, kw_only=True)
class Mine(GradientRecipe):
    name = "mine"
    share: float = 0.5

    def build(self, graph):
        return Model(KeepsItsEdges(graph, self.share), Biased(graph["item"].num_nodes))


def test_a_recipe_fits_unregistered_but_needs_registration_to_be_named_or_saved(tmp_path):
    model, path = quiet_fit(TRAIN, Mine, share=0.2, epochs=2), tmp_path / "model.rec"
    with pytest.raises(TypeError, match=r"Mine a name and pass it to pyg_rec\.register"):
        model.save(path)
    pyg_rec.register(Mine)
    assert_frame_equal(quiet_fit(TRAIN, "mine", share=0.2, epochs=2).recommend(), model.recommend())
    model.save(path)
    loaded = pyg_rec.load(path)
    assert loaded.recipe == model.recipe
    updated = [one.update(NEW_ROWS, progress=False).recommend() for one in (model, loaded)]
    assert_frame_equal(*updated)
    del _registry._CLASSES["recipe"]["mine"]
    with pytest.raises(ValueError, match=r"recipe 'mine'.*import the plug-in"):
        pyg_rec.load(path)


def test_a_recipes_own_scorer_is_used_for_validation_and_serving():
    @dataclass(frozen=True, kw_only=True)
    class Backwards(Mine):
        def scorer(self, model, graph):
            assert not model.training
            assert not torch.is_grad_enabled()
            z_user, z_item = model.encoder(graph)
            return Wrapping(DotScorer(-z_user, z_item))

    class Wrapping(BaseScorer):
        def __init__(self, inner):
            self.inner, self.size, self.for_histories = inner, inner.size, inner.for_histories

        def scores(self, users, items=None):
            return self.inner.scores(users, items)

    model = pyg_rec.fit(TRAIN, Backwards, val=VAL, epochs=5, **QUIET)
    served = pyg_rec.evaluate(model, VAL)["ndcg@20"]
    assert served == pytest.approx(model.history["ndcg@20"].max())
    assert served < 0.1
    assert len(model.recommend_from_history({"guest": [1]}, k=3)) == 3


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, pos, neg):
        return hinge(self.scale * pos, self.scale * neg)


def test_callable_defaults_are_not_shared_between_fits_or_required_by_load(tmp_path):
    @pyg_rec.register
    @dataclass(frozen=True, kw_only=True)
    class Compiled(GradientRecipe):
        name = "compiled"
        loss: object = Scaled()
        act: object = torch.tanh

        def build(self, graph):
            assert self.act is torch.tanh
            if missing:
                raise FileNotFoundError
            shallow = Shallow(graph["user"].num_nodes, graph["item"].num_nodes, 4)
            return Model(torch.compile(shallow, backend="eager"), DotDecoder())

    missing, path = False, tmp_path / "model.rec"
    first, again = (quiet_fit(TRAIN, "compiled", epochs=1, lr=0.01) for _ in range(2))
    assert same_weights(first.module, again.module)
    first.save(path)
    updated = pyg_rec.load(path).update(NEW_ROWS, progress=False).module.encoder.item
    torch.testing.assert_close(updated[:-1], first.module.encoder.item, atol=0.05, rtol=0)
    missing = True
    with pytest.warns(UserWarning, match="compiled could not rebuild its model"):
        assert_frame_equal(pyg_rec.load(path).explain(0, 1), first.explain(0, 1))


def test_auto_tries_a_registered_recipe_only_if_its_own_class_has_a_cost():
    @pyg_rec.register
    class Costed(SolvedRecipe):
        name = "costed"

        def cost(self, data):
            return 1e-6 * data.edges, 0.0

        def solve(self, seen):
            return DotScorer(torch.zeros(seen.shape[0], 1), torch.zeros(seen.shape[1], 1))

    pyg_rec.register(type("Derived", (Costed,), {"name": "derived"}))
    tried = quiet_fit(TRAIN, epochs=1).history.set_index("candidate")["ndcg@20"].dropna()
    assert "costed" in tried
    assert "derived" not in tried


def subclass(base, **attributes):
    return type("Another", (base,), attributes)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: subclass(Mine), "needs a name of its own"),
        (lambda: subclass(Mine, name="Mine"), "in lower case"),
        (lambda: subclass(Mine, name="custom"), "needs a name of its own"),
        (lambda: subclass(Mine, name="ease"), "'ease' is already registered"),
        (lambda: subclass(GradientRecipe, name="new"), "needs the method build"),
        (lambda: subclass(Mine, name="new", lr=0.1), "lr: float = "),
        (lambda: subclass(Mine, name="new", __annotations__={"eps": float}), "needs @dataclass"),
        (
            lambda: subclass(Mine, name="new", __annotations__={"lr": float}, lr=1),
            "needs @dataclass",
        ),
        (
            lambda: dataclass(frozen=True, kw_only=True)(
                subclass(Mine, name="new", __annotations__={"width": int})
            ),
            "width needs a default",
        ),
        (lambda: subclass(DotScorer), "needs its own name in a file"),
        (lambda: subclass(DotScorer, scores=print), "derive it from BaseScorer"),
        (lambda: build, "register takes a subclass"),
    ],
)
def test_register_refuses_a_badly_defined_class(define, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pyg_rec.register(define())


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, r"needs state\(\) and from_state\(\)"),
        ({"state": lambda self: {"table": pd.DataFrame()}}, "scorer/table is a DataFrame"),
        ({"state": lambda self: {"type": 1}}, "the key 'type'"),
    ],
)
def test_a_scorer_that_cannot_be_saved_says_why(attributes, message, tmp_path):
    own = {"kind": "own", "size": SIZE, "scores": lambda *_: None, **attributes}
    scorer = pyg_rec.register(subclass(BaseScorer, **own))
    pyg_rec.register(subclass(SolvedRecipe, name="own", solve=lambda self, seen: scorer()))
    with pytest.raises((TypeError, ValueError), match=message):
        quiet_fit(TRAIN, "own").save(tmp_path / "model.rec")
    assert not any(tmp_path.iterdir())


def test_a_broken_plug_in_is_warned_of_and_stops_no_other(monkeypatch):
    entries = [
        SimpleNamespace(name="a", value="broken", load=lambda: 1 / 0),
        SimpleNamespace(name="b", value="sound:Mine", load=lambda: Mine),
    ]
    monkeypatch.setattr(_registry, "entry_points", lambda group: entries)
    monkeypatch.setattr(_registry, "_load_plugins", _registry._load_plugins.__wrapped__)
    with pytest.warns(
        UserWarning, match="the plug-in broken could not be loaded: ZeroDivisionError"
    ):
        assert quiet_fit(TRAIN, "mine", epochs=1).recipe.name == "mine"
