"""Each part and setting of the user's own model has its effect, or is refused or warned of."""

import copy
import warnings
from dataclasses import dataclass

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.nn import (
    CosineDecoder,
    DotDecoder,
    Encoder,
    GMFDecoder,
    LightGCNConv,
    Model,
    SequenceEncoder,
    Shallow,
)
from pyg_rec.recipes import GradientRecipe, SequenceRecipe
from pyg_rec.recipes.registry import make_recipe, setting_descriptions
from pyg_rec.transforms import ColdStartSplit
from tests.helpers import RECIPES, communities, planted, quiet_fit, randn, walks

pytestmark = pytest.mark.usefixtures("own_registry")
TRAIN, VAL, _ = planted()
WALKS = walks()


def no_warnings():
    return warnings.catch_warnings(action="error", category=UserWarning)


def table(graph):
    return Model(Shallow(graph["user"].num_nodes, graph["item"].num_nodes, 4), DotDecoder())


class Distance(GradientRecipe):
    name = "distance"

    def build(self, graph):
        return table(graph)

    def objective(self, model, graph, batch):
        users, items = model.encoder(graph, nodes=(batch.users, batch.positives))
        return (users - items).square().mean() + self.penalty(users)

    def penalty(self, z):
        return 0


@pytest.mark.parametrize("setting", [{"l2": 0.1}, {"loss": "binary"}])
def test_a_setting_that_an_objective_method_never_reads_gives_a_warning(setting):
    (name,) = setting
    with pytest.warns(UserWarning, match=f"distance ignores {name}, .* never reads self.{name}"):
        quiet_fit(TRAIN, Distance, epochs=1, **setting)
    assert setting_descriptions(Distance())[name].startswith("No effect")
    assert list(Distance().search_space(TRAIN)) == ["lr"]


def penalty_of(recipe, z):
    return recipe.l2 * z.square().sum()


class Direct(Distance):
    def penalty(self, z):
        return self.l2 * z.square().sum()


class Inherited(Direct):
    def penalty(self, z):
        return 2 * super().penalty(z)


class Nested(Distance):
    def penalty(self, z):
        return sum(self.l2 * part.square().sum() for part in z.split(500))


class PassedOn(Distance):
    def penalty(self, z):
        return penalty_of(self, z)


class ByName(Distance):
    def penalty(self, z):
        return self.settings()["l2"] * z.square().sum()


class ByProperty(Distance):
    @property
    def weight(self):
        return self.l2

    @torch.enable_grad()
    def penalty(self, z):
        return self.weight * z.square().sum()


@pytest.mark.parametrize("recipe", [Direct, Inherited, Nested, PassedOn, ByName, ByProperty])
def test_l2_is_a_setting_of_an_objective_that_reads_it(recipe):
    with no_warnings():
        low, high = (quiet_fit(TRAIN, recipe, epochs=1, l2=l2).history.loss[0] for l2 in (0, 1))
    assert low < high
    assert "l2" in recipe().search_space(TRAIN)


def test_built_in_recipes_read_all_their_settings():
    recipes = [kind() for kind in RECIPES.values() if kind.__module__.startswith("pyg_rec.")]
    assert not [one.name for one in recipes if one.unread_settings().keys() & one.settings().keys()]


class LastItem(SequenceEncoder):
    def __init__(self, max_length=2):
        super().__init__(max_length)
        self.inputs, self.outputs = nn.Embedding(40, 4), nn.Embedding(40, 4)

    def encode(self, windows):
        return self.inputs(windows.items[:, -1].clamp(min=0))

    def item_embeddings(self):
        return self.outputs.weight


@dataclass(frozen=True, kw_only=True)
class WithDot(SequenceRecipe):
    name = "with-dot"
    max_length: int = 2
    num_negatives: int = 8
    epochs: int = 1

    def build(self, graph):
        return Model(LastItem(), DotDecoder())


class WithCosine(WithDot):
    name = "with-cosine"

    def build(self, graph):
        return Model(LastItem(), CosineDecoder(self.temperature))


def test_a_sequence_recipe_warns_of_and_does_not_search_what_build_never_reads():
    with pytest.warns(UserWarning, match="with-dot ignores temperature, since its build method"):
        quiet_fit(WALKS, WithDot, temperature=0.5)
    assert list(WithDot().search_space(WALKS)) == ["lr"]
    assert list(WithCosine().search_space(WALKS)) == ["lr", "temperature"]
    assert list(SequenceRecipe().search_space(WALKS)) == ["lr", "dropout", "temperature"]


def test_a_sequence_recipe_trains_and_scores_with_a_cosine_decoder(tmp_path):
    with no_warnings():
        fitted = quiet_fit(WALKS, pyg_rec.register(WithCosine), temperature=0.5)
    model = fitted.module
    inputs, outputs = model.encoder.inputs.weight.detach(), model.encoder.outputs.weight.detach()
    logits = F.cosine_similarity(inputs[:, None], outputs, dim=2) / 0.5

    recipe = fitted.recipe.with_settings(num_negatives=20_000)
    batch = next(recipe.batch_sampler()(WALKS, 50, torch.Generator()))
    expected = F.cross_entropy(logits[batch.windows.items[:, -1]], batch.positives)
    assert recipe.objective(model, WALKS, batch).item() == pytest.approx(expected.item(), abs=0.03)

    fitted.save(tmp_path / "model.rec")
    loaded = pyg_rec.load(tmp_path / "model.rec")
    last_of_first_user = WALKS["user", "item"].edge_index[1, 8]
    for listed, last in (
        (loaded.recommend(0, k=5), last_of_first_user),
        (loaded.recommend_from_history({"guest": [3, 7]}, k=5), 7),
    ):
        expected = logits[last, listed["item"].tolist()].tolist()
        assert listed["score"].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: Model(LastItem(), GMFDecoder(4)), "or a CosineDecoder .* got GMFDecoder"),
        (lambda: Model(LastItem(), DotDecoder(), popularity=0.5), "got popularity=0.5"),
        (lambda: Model(LastItem(3), DotDecoder()), "max_length=2"),
    ],
)
def test_a_sequence_recipe_refuses_a_model_that_it_would_not_honour(model, message):
    class Own(WithDot):
        def build(self, graph):
            return model()

    with pytest.raises(ValueError, match=message):
        quiet_fit(WALKS, Own)


def test_a_sequence_encoder_is_not_trained_with_a_ranking_loss():
    def build(graph):
        return Model(LastItem(), DotDecoder())

    for recipe in (build, build(WALKS)):
        with pytest.raises(ValueError, match=r"LastItem is a SequenceEncoder.*SequenceRecipe"):
            quiet_fit(WALKS, recipe, epochs=1)


def test_a_validation_metric_that_is_always_zero_gives_a_warning_with_its_cause():
    def warm_first(graph):
        return Model(table(graph).encoder, DotDecoder(), popularity=10)

    train, val, _ = ColdStartSplit("item")(communities())
    with pytest.warns(UserWarning, match="was 0 in every epoch.* cold-start item"):
        model = quiet_fit(train, warm_first, val=val, metric="ndcg@5", max_epochs=2)
    assert model.recipe.epochs == 1
    with pytest.warns(UserWarning, match="was 0 in every trial.* cold-start item"):
        quiet_fit(train, "ease", val=val, metric="ndcg@5")
    with pytest.warns(UserWarning, match="was 0 in every epoch.* does not learn"):
        quiet_fit(TRAIN, "mf", metric=lambda lists: 0.0 * lists.num_relevant, max_epochs=2)
    with no_warnings():
        quiet_fit(TRAIN, "mf", val=VAL, max_epochs=2)


class WithFeatures(nn.Module):
    def __init__(self, graph, keeps_x):
        super().__init__()
        self.embedding, self.lin = table(graph).encoder, nn.Linear(3, 4)
        self.register_buffer("x", graph["item"].x.clone() if keeps_x else None)

    def forward(self, graph):
        users, items = self.embedding(graph)
        return users, items + self.lin(graph["item"].x if self.x is None else self.x)


@pytest.mark.parametrize("keeps_x", [False, True])
def test_update_warns_if_the_model_reads_features_that_new_items_lack(keeps_x):
    graph, new_items = copy.copy(TRAIN), pd.DataFrame({"item": [60, 61]})
    graph["item"].x = randn(60, 3)
    model = quiet_fit(graph, lambda g: Model(WithFeatures(g, keeps_x), DotDecoder()), epochs=1)
    with pytest.warns(UserWarning, match=r"reads graph\['item'\].x, but 2 of the new items"):
        model.update(items=new_items)
    new_rows = from_edge_index(torch.tensor([[0], [60]]))
    new_rows["item"].x = randn(61, 3)
    with no_warnings():
        model.update(new_rows, progress=False)
        quiet_fit(graph, table, epochs=1).update(items=new_items)


def test_new_rows_give_features_to_an_item_that_a_table_added():
    graph, new_items = copy.copy(TRAIN), pd.DataFrame({"item": [60]})
    graph["item"].x = randn(60, 3)
    new_rows = from_edge_index(torch.tensor([[0], [60]]))
    new_rows["item"].x = randn(61, 3, seed=1)
    expected = torch.cat([graph["item"].x, new_rows["item"].x[60:]])
    model = quiet_fit(graph, "popularity")
    assert model.update(new_rows, items=new_items)._graph["item"].x.equal(expected)
    earlier = model.update(items=new_items)
    assert earlier.update(new_rows)._graph["item"].x.equal(expected)
    assert not earlier._graph["item"].x[60].any()


class Tagged(Encoder):
    def __init__(self, graph, tables=()):
        super().__init__()
        self.embedding, self.conv, self.tables = table(graph).encoder, LightGCNConv(), tables
        self.tags = nn.Embedding(graph["item_category"].num_nodes, 4)

    def node_tables(self):
        return dict(self.tables)

    def forward(self, graph):
        users, items = self.embedding(graph)
        edges = graph["item_category", "rev_has", "item"].edge_index
        return users, items + self.conv((self.tags.weight, items), edges)


@pytest.mark.parametrize("item", ["new", "i0"])
def test_a_new_category_gets_a_row_or_an_error_that_names_node_tables(item):
    items = pd.DataFrame({"item": [f"i{n}" for n in range(12)], "category": ["a", "b", "c"] * 4})
    rows = pd.DataFrame({"user": [n % 5 for n in range(12)], "item": items["item"]})
    graph = pyg_rec.read_interactions(rows, items=items, verbose=False)
    new = pd.DataFrame({"item": [item], "category": ["d"]})
    declared = Model(Tagged(graph, {"tags.weight": "item_category"}), DotDecoder())
    for recipe in (lambda graph: Model(Tagged(graph), DotDecoder()), declared):
        model = quiet_fit(graph, recipe, epochs=1)
        old, grown = (one.module.encoder.tags.weight for one in (model, model.update(items=new)))
        torch.testing.assert_close(grown, torch.cat([old, old.mean(0, keepdim=True)]))
    with pytest.raises(ValueError, match=r"'item_category'.* node_tables\(\)"):
        quiet_fit(graph, Model(Tagged(graph), DotDecoder()), epochs=1).update(items=new)


def test_messages_call_a_factory_by_its_name(tmp_path):
    with pytest.warns(UserWarning, match="table ignores max_epochs"):
        quiet_fit(TRAIN, table, epochs=1, max_epochs=2).save(tmp_path / "model.rec")
    loaded = pyg_rec.load(tmp_path / "model.rec")
    assert repr(loaded) == "Recommender('table', users=90, items=60)"
    recipe = loaded.recipe
    assert (recipe.name, recipe.display_name) == ("factory", "table")
    assert make_recipe(lambda graph: table(graph), {}).display_name == "factory"
