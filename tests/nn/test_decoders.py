import pickle

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_rec.nn import DotDecoder, GMFDecoder, LightGCN, MLPDecoder, Model, NeuMFDecoder, Shallow
from pyg_rec.nn.decoders import ranking
from pyg_rec.nn.inference import materialize, model_scorer
from pyg_rec.ops.topk import Eligible
from pyg_rec.scoring.ranking import top_k
from tests.helpers import (
    ITEMS,
    USERS,
    assert_same_with_gradients,
    graph_of,
    randn,
    same_weights,
    small_graph,
)

PAIRS = torch.cartesian_prod(torch.arange(USERS), torch.arange(ITEMS)).T


class Biased(nn.Module):
    """A user's own decoder, which reads the indices themselves."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Embedding(ITEMS, 1)

    def forward(self, z_user, z_item, pairs):
        return (z_user[pairs[0]] * z_item[pairs[1]]).sum(1, keepdim=True) + self.bias(pairs[1])


class Distance(DotDecoder):
    def logits(self, users, items):
        return -(users - items).square().sum(-1)


DECODERS = {
    "dot": DotDecoder,
    "gmf": lambda: GMFDecoder(6),
    "mlp": lambda: MLPDecoder(6, (8, 4)),
    "neumf": lambda: NeuMFDecoder(2, 4, (8, 4)),
    "own": Biased,
    "subclass": Distance,
}
OURS = list(DECODERS)[:4]


def scrambled(module):
    """Biases start at zero, where a lost one would not show."""
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    return module


def equation(name, decoder, users, items):
    def tower(*sides):
        h = torch.cat(sides, dim=1)
        for lin in decoder.tower.lins:
            h = (h @ lin.weight.T + lin.bias).relu()
        return h

    if name == "dot":
        return (users * items).sum(1)
    if name == "gmf":
        h = users * items
    elif name == "mlp":
        h = tower(users, items)
    else:
        h = torch.cat([users[:, :2] * items[:, :2], tower(users[:, 2:], items[:, 2:])], dim=1)
    return h @ decoder.lin.weight[0] + decoder.lin.bias


@pytest.mark.parametrize("name", OURS)
def test_logits_follow_the_equation(name):
    decoder = scrambled(DECODERS[name]())
    z = randn(USERS, 6).requires_grad_(), randn(ITEMS, 6, seed=1).requires_grad_()
    expected = equation(name, decoder, z[0][PAIRS[0]], z[1][PAIRS[1]])
    inputs = [*z, *decoder.parameters()]
    assert_same_with_gradients(decoder(*z, PAIRS), expected, inputs, atol=1e-4, rtol=1e-4)
    assert decoder(*z, PAIRS[:, :0]).shape == (0,)


@pytest.mark.parametrize("name", DECODERS)
def test_model_output_equals_the_decoder_applied_to_the_encoder(name):
    graph, model = small_graph(), scrambled(Model(LightGCN(USERS, ITEMS, 6), DECODERS[name]()))
    for pairs in (PAIRS, PAIRS[:, [5, 5, 40]].int()):
        expected = model.decoder(*model.encoder(graph), pairs).flatten()
        assert_same_with_gradients(model(graph, pairs), expected, [*model.parameters()])


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("tile", [1, 50, 10_000])
def test_a_scorer_is_a_snapshot_of_the_logits_at_any_tile_size(name, tile, monkeypatch):
    monkeypatch.setattr(ranking, "TILE_PAIRS", tile)
    graph, model = small_graph(), scrambled(Model(Shallow(USERS, ITEMS, 6), DECODERS[name]()))
    table, scorer = model(graph, PAIRS).detach().view(USERS, ITEMS), model_scorer(model, graph)
    scrambled(model)
    if name in OURS:  # A spawned process gets a fitted model this way.
        scorer = pickle.loads(pickle.dumps(scorer))
    users, items = torch.tensor([4, 0, 4]), torch.tensor([[1, 9], [3, 3], [10, 0]])
    torch.testing.assert_close(scorer.scores(users), table[users])
    torch.testing.assert_close(scorer.scores(users, items), table[users].gather(1, items))
    lists = top_k(scorer, torch.arange(USERS), 3, Eligible())
    torch.testing.assert_close(lists.scores, table.topk(3).values)
    assert model.training


def test_a_model_subclass_that_overrides_forward_is_refused():
    class Shifted(Model):
        def forward(self, graph, pairs):
            return super().forward(graph, pairs) + pairs[1]

    model = Shifted(Shallow(USERS, ITEMS), DotDecoder())
    for call in (materialize, model_scorer):
        with pytest.raises(TypeError, match=r"Shifted\.forward would never run"):
            call(model, small_graph())


def test_neumf_ranks_a_catalogue_in_bounded_memory():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            out = operation(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor):
                self.size = max(self.size, out.untyped_storage().nbytes() // 4)
            return out

    model = Model(Shallow(300, 2000, 48), NeuMFDecoder())
    scorer = model_scorer(model, graph_of(torch.eye(300, 2000)))
    with Largest() as largest:
        top_k(scorer, torch.arange(300), 5, Eligible())
    assert 0 < largest.size < 4 * 300 * 2000


@pytest.mark.parametrize("alpha", [0, 0.3, 0.5, 1])
def test_pretrained_neumf_starts_as_the_mix_of_its_branches(alpha):
    gmf = scrambled(Model(Shallow(USERS, ITEMS, 3), GMFDecoder(3)))
    mlp = scrambled(Model(Shallow(USERS, ITEMS, 5), MLPDecoder(5, (6, 4))))
    decoder = NeuMFDecoder.from_pretrained(gmf.decoder, mlp.decoder, alpha)
    neumf, graph = Model(Shallow.concat(gmf.encoder, mlp.encoder), decoder), small_graph()
    expected = alpha * gmf(graph, PAIRS) + (1 - alpha) * mlp(graph, PAIRS)
    scrambled(gmf), scrambled(mlp)
    torch.testing.assert_close(neumf(graph, PAIRS), expected)
    assert all(parameter.requires_grad for parameter in neumf.parameters())


def test_default_layer_sizes_of_gmf_mlp_and_neumf():
    def layers(decoder):
        return [tuple(lin.weight.T.shape) for lin in decoder.modules() if type(lin) is nn.Linear]

    tower = [(64, 32), (32, 16), (16, 8)]
    assert layers(GMFDecoder()) == [(16, 1)]
    assert layers(MLPDecoder()) == [*tower, (8, 1)]
    assert layers(NeuMFDecoder()) == [*tower, (24, 1)]


@pytest.mark.parametrize("name", list(DECODERS)[:5])
def test_reset_parameters_resets_the_encoder_and_the_decoder(name):
    models = [scrambled(Model(Shallow(USERS, ITEMS, 6), DECODERS[name]())) for _ in range(2)]
    for model in models:
        torch.manual_seed(1)
        model.reset_parameters()
    assert same_weights(*models)


@pytest.mark.parametrize("name", OURS)
def test_a_hook_on_a_decoder_changes_training_and_ranking_alike(name):
    graph, model = small_graph(), scrambled(Model(Shallow(USERS, ITEMS, 6), DECODERS[name]()))
    expected = -model(graph, PAIRS)
    model.decoder.register_forward_hook(lambda _, __, logits: -logits)
    torch.testing.assert_close(model(graph, PAIRS), expected)
    torch.testing.assert_close(
        model_scorer(model, graph).scores(PAIRS[0].unique()).flatten(), expected
    )


@pytest.mark.parametrize("name", OURS[1:])
def test_a_hook_on_a_decoders_submodule_also_changes_ranking(name):
    graph, model = small_graph(), scrambled(Model(Shallow(USERS, ITEMS, 6), DECODERS[name]()))
    model.decoder.lin.register_forward_hook(lambda _, __, logits: -logits)
    scores = model_scorer(model, graph).scores(torch.arange(USERS))
    torch.testing.assert_close(scores.flatten(), model(graph, PAIRS))


@pytest.mark.parametrize("name", OURS)
def test_bad_input_raises_an_error_that_names_the_cause(name):
    decoder, z_user, z_item = DECODERS[name](), randn(USERS, 6), randn(ITEMS, 6)
    with pytest.raises(ValueError, match="width 6"):
        decoder(z_user, z_item[:, :1], PAIRS)
    with pytest.raises(ValueError, match=r"\[2, edges\]"):
        decoder(z_user, z_item, PAIRS.T)
    with pytest.raises(ValueError, match="users holds the index 10"):
        decoder(z_user, z_item, PAIRS.flip(0))
    with pytest.raises(ValueError, match="index -1"):
        decoder(z_user, z_item, PAIRS - 1)


def test_an_encoder_or_decoder_with_the_wrong_type_or_output_is_refused():
    class Returning(nn.Module):
        def __init__(self, result):
            super().__init__()
            self.result = result

        def forward(self, *_):
            return self.result

    graph = small_graph()
    with pytest.raises(TypeError, match="decoder must be an instance"):
        Model(Shallow(USERS, ITEMS), DotDecoder)
    with pytest.raises(TypeError, match=r"\(z_user, z_item\)"):
        Model(Returning(randn(USERS + ITEMS, 2)), DotDecoder())(graph, PAIRS)
    with pytest.raises(ValueError, match=r"\[7, width\] for users"):
        Model(Returning((randn(ITEMS, 2), randn(USERS, 2))), DotDecoder())(graph, PAIRS)
    with pytest.raises(ValueError, match="one logit for each"):
        Model(Shallow(USERS, ITEMS), Returning(randn(77, 2)))(graph, PAIRS)


@pytest.mark.parametrize(
    "make", [lambda **p: MLPDecoder(4, **p), lambda **p: NeuMFDecoder(1, 3, **p)]
)
def test_dropout_acts_on_each_layers_input_only_in_training(make):
    decoder, plain, z = make(dropout=0.5), make(), (randn(500, 4), randn(500, 4, seed=1))
    plain.load_state_dict(decoder.state_dict())
    torch.testing.assert_close(decoder.eval().logits(*z), plain.logits(*z))
    passed = []
    for lin in decoder.tower.lins:
        lin.register_forward_hook(lambda _, inputs, out: passed.append((inputs[0], out.relu())))
    decoder.train().logits(*z)
    width = decoder.tower.lins[0].in_features // 2
    whole = [torch.cat([side[:, -width:] for side in z], dim=1), passed[0][1], passed[1][1]]
    for before, (after, _) in zip(whole, passed, strict=True):
        assert ((after == 0) | (after == 2 * before)).all()
        assert (after[before != 0] == 0).float().mean() == pytest.approx(0.5, abs=0.05)
    with pytest.raises(ValueError, match="dropout"):
        make(dropout=1)
