from functools import cache, partial, reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from torch import nn
from torch_geometric.data import HeteroData

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    GMFDecoder,
    LightGCN,
    LightGCNConv,
    MeanGNN,
    MLPDecoder,
    Model,
    NeuMFDecoder,
    Shallow,
    binary_loss,
    bpr_loss,
    normalized_adjacency,
    softmax_loss,
)
from pyg_rec.recipes.registry import setting_names
from pyg_rec.sampling import NegativeSampler
from pyg_rec.storage.file import read_file, write_file
from pyg_rec.transforms import RandomSplit
from tests.helpers import RECIPES, quiet_fit, random_mask, same_weights

SIZE = 24, 15
USERS = [2**60 + n for n in range(SIZE[0] + 1)]
ITEMS = ["007", "7", "NA", "=1", "thé ☕", *(f"i{n}" for n in range(SIZE[1] - 4))]


def table(pairs, **columns):
    rows = pd.DataFrame([(USERS[u], ITEMS[i]) for u, i in pairs], columns=["user", "item"])
    rows["weight"], rows["time"] = 1 + np.arange(len(rows)) % 3, np.arange(len(rows))[::-1]
    roles = {"weight": "weight", "time": "time"} | columns
    return pyg_rec.read_interactions(rows, verbose=False, **roles)


PAIRS = random_mask(*SIZE).nonzero().tolist()
GRAPH, NEW_ROWS = table(PAIRS), table([(SIZE[0], 0), (SIZE[0], SIZE[1]), (0, SIZE[1])])
WIDE = table(PAIRS, user="item", item="user")


@cache
def fitted(recipe, wide=False):
    quick = {"epochs": 2} if "epochs" in setting_names(RECIPES[recipe]()) else {}
    return quiet_fit(WIDE if wide else GRAPH, recipe, **quick)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.rec"


def reloaded(model, path, **supplied):
    model.save(path)
    return pyg_rec.load(path, **supplied)


def assert_serves_alike(model, other):
    user, item = model.user_ids[0], model.item_ids[1]
    for ask in (
        lambda m: m.recommend(),
        lambda m: m.recommend_from_history({"guest": [item]}),
        lambda m: m.similar_items(),
        lambda m: m.explain(user, item),
        lambda m: m.history,
    ):
        assert_frame_equal(ask(model), ask(other), check_exact=True)
    assert model.num_parameters == other.num_parameters


def assert_updates_alike(model, other):
    updated = [one.update(NEW_ROWS, progress=False).recommend() for one in (model, other)]
    assert_frame_equal(*updated, check_exact=True)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_loaded_model_serves_and_updates_like_the_original(recipe, path):
    model = fitted(recipe)
    loaded = reloaded(model, path)
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.recipe == model.recipe
    assert_serves_alike(model, loaded)
    assert_updates_alike(model, loaded)


def test_ease_with_more_items_than_users_survives_save_and_load(path):
    assert_serves_alike(fitted("ease", wide=True), reloaded(fitted("ease", wide=True), path))


def test_an_updated_model_is_saved_with_its_new_rows(path):
    model = fitted("lightgcn").update(NEW_ROWS, progress=False)
    assert_serves_alike(model, reloaded(model, path))


def test_the_graph_comes_back_with_its_labels_and_side_information(path):
    graph = RandomSplit()(GRAPH)[0]
    graph["item"].x, graph["genre"].num_nodes = torch.rand(SIZE[1], 2), 3
    graph["item", "has", "genre"].edge_index = torch.tensor([[0, 14], [2, 1]])
    kept = reloaded(quiet_fit(graph, "popularity"), path)._graph
    for key in ("user", "item", "genre", EDGE, REV_EDGE, ("item", "has", "genre")):
        torch.testing.assert_close(kept[key].to_dict(), graph[key].to_dict(), rtol=0, atol=0)
    assert kept.ordered


def frozen(module):
    return module.requires_grad_(False)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Model(LightGCN(*SIZE, 6, 2), NeuMFDecoder(2, 4, [5, 3])),
        lambda: Model(LightGCN(*SIZE, 4, 1, alpha=nn.Parameter(torch.ones(2))), DotDecoder()),
        lambda: Model(LightGCN(*SIZE, 4, 2, alpha=[0, 1, 2]), frozen(GMFDecoder(4))),
        lambda: Model(NGCF(*SIZE, 4, 1, negative_slope=0.7, node_dropout=0.1), MLPDecoder(8, [3])),
        lambda: Model(MeanGNN(*SIZE, 4, 1, init_std=None), DotDecoder()).double(),
    ],
)
def test_a_model_of_built_in_layers_loads_without_supplying_a_module(build, path):
    model = quiet_fit(GRAPH, build(), epochs=2, lr=0.1)
    state = torch.get_rng_state()
    loaded = reloaded(model, path)
    assert torch.get_rng_state().equal(state)
    assert_serves_alike(model, loaded)
    assert_updates_alike(model, loaded)


def test_training_the_module_further_changes_no_saved_list(path):
    module = Model(Shallow(*SIZE, 4), MLPDecoder(4, [3]))
    model = quiet_fit(GRAPH, module, epochs=1)
    quiet_fit(GRAPH, module, epochs=2, lr=0.5)
    assert_frame_equal(reloaded(model, path).recommend(), model.recommend(), check_exact=True)


class OwnEncoder(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.tables, self.mix = Shallow(*SIZE, width), nn.Linear(width, width)
        self.register_buffer("sparse", normalized_adjacency(GRAPH)[EDGE].to_sparse_coo())

    def forward(self, graph):
        return tuple(map(self.mix, self.tables(graph)))


class OwnDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.form = nn.Bilinear(4, 4, 1)

    def forward(self, z_user, z_item, pairs):
        return self.form(z_user[pairs[0]], z_item[pairs[1]])


def altered_lightgcn():
    encoder = LightGCN(*SIZE, 4, 1)
    encoder.convs[0].convs[EDGE] = LightGCNConv(normalize=False)
    return encoder


@pytest.mark.parametrize("encoder", [OwnEncoder, altered_lightgcn])
def test_a_custom_encoder_is_needed_only_to_train_further(encoder, path):
    model = quiet_fit(GRAPH, Model(encoder(), MLPDecoder(4, [3])), epochs=2)
    bare = reloaded(model, path)
    assert_serves_alike(model, bare)
    with pytest.raises(ImportError, match=r"own encoder, \w+,.*load\(path, module="):
        bare.update(NEW_ROWS, progress=False)
    whole = reloaded(bare, path, module=Model(encoder(), MLPDecoder(4, [3])))
    assert_updates_alike(model, whole)


def hooked_mlp():
    decoder = MLPDecoder(4, [3])
    decoder.lin.register_forward_hook(lambda module, inputs, logits: -logits)
    return decoder


@pytest.mark.parametrize("decoder", [OwnDecoder, hooked_mlp])
def test_a_custom_decoder_must_be_supplied_to_load(decoder, path):
    model = quiet_fit(GRAPH, Model(Shallow(*SIZE, 4), decoder()), epochs=2)
    with pytest.raises(ImportError, match=r"own decoder, \w+Decoder,.*load\(path, module="):
        reloaded(model, path)
    loaded = pyg_rec.load(path, module=Model(Shallow(*SIZE, 4), decoder()))
    assert same_weights(loaded.module, model.module)
    assert_serves_alike(model, loaded)


def test_load_refuses_a_module_or_loss_that_does_not_match_the_file(path):
    model = quiet_fit(GRAPH, Model(OwnEncoder(), DotDecoder()), epochs=1)
    with pytest.raises(ValueError, match=r"do not fit the module.*encoder\.tables\.user"):
        reloaded(model, path, module=Model(OwnEncoder(5), DotDecoder()))
    with pytest.raises(TypeError, match=r"module must be a pyg_rec\.nn\.Model"):
        pyg_rec.load(path, module=OwnEncoder())
    with pytest.raises(ValueError, match="ease has no module"):
        reloaded(fitted("ease"), path, module=model.module)
    with pytest.raises(ValueError, match="ease has no loss"):
        pyg_rec.load(path, loss=bpr_loss)


@pytest.mark.parametrize("loss", [binary_loss, partial(softmax_loss, temperature=0.1)])
def test_built_in_losses_and_samplers_are_saved(loss, path):
    sampler = NegativeSampler(3, by="edge", popularity=0.5)
    model = quiet_fit(GRAPH, "mf", epochs=1, lr=np.float32(0.1), loss=loss, sampler=sampler)
    assert_updates_alike(model, reloaded(model, path))


@pytest.mark.parametrize(
    "own",
    [
        {"loss": lambda pos, neg: (neg.flatten() - pos).mean()},
        {"sampler": lambda *arguments: NegativeSampler(2)(*arguments)},
        {"extra_loss": lambda model, graph, batch: model.encoder.item.sum()},
    ],
)
def test_custom_losses_and_samplers_are_needed_only_to_train_further(own, path):
    model = quiet_fit(GRAPH, "mf", epochs=1, **own)
    bare = reloaded(reloaded(model, path), path)
    assert_serves_alike(model, bare)
    with pytest.raises(ImportError, match=rf"load\(path, {next(iter(own))}="):
        bare.update(NEW_ROWS, progress=False)
    assert_updates_alike(model, pyg_rec.load(path, **own))


def test_the_weights_of_matrix_factorisation_are_stored_once(path):
    model = quiet_fit(GRAPH, "mf", epochs=1, embedding_dim=512)
    model.save(path)
    assert path.stat().st_size < 1.1 * 4 * model.num_parameters


def rewrite(model, path, place, change):
    """A file whose checksum is right, and whose content is not."""
    model.save(path)
    content = read_file(path, "model").content
    parent = reduce(getitem, place[:-1], content)
    parent[place[-1]] = change(parent[place[-1]])
    write_file(path, "model", content)


def load_whole(path):
    """The graph and the module are built, and checked, on first use."""
    model = pyg_rec.load(path)
    return model.module, model._graph


EDGES = "graph", "edges", 0, "attributes"
ENCODER = "module", "encoder", "arguments"


@pytest.mark.parametrize(
    ("recipe", "place", "change", "cause"),
    [
        ("mf", (*EDGES, "edge_index"), lambda t: t + 1, "out of range"),
        ("mf", (*EDGES, "edge_index"), lambda t: t - 1, "out of range"),
        ("mf", (*EDGES, "edge_weight"), lambda t: t[1:], "edge_weight must have shape"),
        ("mf", (*EDGES, "row_order"), lambda t: t[1:], "row_order"),
        ("mf", ("graph", "nodes", "item", "ids", "offsets"), lambda t: t * 9, "[Oo]ffset"),
        ("mf", ("graph", "nodes", "item", "ids", "offsets"), lambda t: t.int(), "item ids"),
        ("mf", ("scorer", "items"), lambda t: t[1:], "items' embeddings"),
        ("mf", ("scorer", "items"), lambda t: t[:, 1:], "one width"),
        ("mf", ("module", "weights", "encoder.user"), lambda t: t[1:], "do not fit"),
        ("mf", ("module", "encoder", "type"), lambda _: "Linear", "encoder 'Linear'"),
        ("mf", (*ENCODER, "embedding_dim"), lambda _: 10**12, "do not fit"),
        ("lightgcn", (*ENCODER, "num_layers"), lambda _: 10**9, "more layers than weights"),
        ("mf", ("recipe", "name"), lambda _: "later", "recipe 'later'.*upgrade"),
        ("mf", ("recipe", "settings"), lambda s: s | {"later": 1}, "setting 'later'.*upgrade"),
        ("itemknn", ("scorer", "columns"), lambda t: t + 1, "out of range"),
        ("itemknn", ("scorer", "pointers"), lambda t: t[[0, 2, 1, *range(3, 16)]], "pointers"),
        ("itemknn", ("scorer", "values"), lambda t: t[1:], "values"),
        ("ease", ("scorer", "weights"), lambda t: t[1:], "its weights"),
    ],
)
def test_load_refuses_out_of_range_or_inconsistent_content(recipe, place, change, cause, path):
    rewrite(fitted(recipe), path, place, change)
    with pytest.raises(ValueError, match=f"cannot load the model .*{cause}"):
        load_whole(path)


def tensor_places(tree, place=()):
    if isinstance(tree, torch.Tensor):
        return [place]
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree * isinstance(tree, list))
    return [
        found
        for key, part in parts
        if isinstance(part, dict | list | torch.Tensor)
        for found in tensor_places(part, (*place, key))
    ]


@settings(max_examples=40)
@given(
    recipe=st.sampled_from(["lightgcn", "neumf", "itemknn", "ease"]),
    change=st.sampled_from([lambda t: t[:0], lambda t: t[None], lambda t: None, lambda t: "text"]),
    data=st.data(),
)
def test_any_misshapen_tensor_is_refused(tmp_path_factory, recipe, change, data):
    path = tmp_path_factory.getbasetemp() / "misshapen.rec"
    fitted(recipe).save(path)
    place = data.draw(st.sampled_from(tensor_places(read_file(path, "model").content)))
    rewrite(fitted(recipe), path, place, change)
    with pytest.raises(ValueError, match="cannot load the model"):
        load_whole(path)


# A history goes through the encoder of `sequence`.
@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "sequence"])
def test_a_loaded_model_serves_with_no_graph_and_no_module_built(recipe, path, monkeypatch):
    fitted(recipe).save(path)
    for built in (HeteroData, Model):
        monkeypatch.setattr(built, "__init__", lambda *_, **__: pytest.fail("it was built"))
    model = pyg_rec.load(path)
    user, item = model.user_ids[0], model.item_ids[1]
    lists = model.recommend(user), model.recommend_from_history({"guest": [item]})
    assert all(len(frame) for frame in (*lists, model.similar_items(item), model.score(user, item)))
