"""An objective gives the whole loss of a batch, as a keyword or as a recipe's method."""

import copy
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from pyg_rec import evaluate, load
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.recipes.bpr import MFRecipe
from pyg_rec.sampling import Batch, NegativeSampler, SharedSampler, UserSampler
from tests.helpers import CHANCE, planted, quiet_fit, same_weights

TRAIN, _, TEST = planted()
PAIRS = {"sampler": NegativeSampler(0, by="edge"), "batch_size": TRAIN[EDGE].num_edges}


def table():
    torch.manual_seed(0)
    return Model(Shallow(90, 60, 8), DotDecoder())


def distance(model, graph, batch):
    users, items = model.encoder(graph, nodes=(batch.users, batch.positives))
    return (users - items).square().sum()


def multinomial(model, graph, batch):
    z_user, z_item = model.encoder(graph)
    return F.cross_entropy(z_user[batch.users] @ z_item.T, batch.histories.to_dense())


def test_an_objective_is_the_whole_loss():
    model = table()
    expected = copy.deepcopy(model)
    loss = distance(expected, TRAIN, Batch(*TRAIN[EDGE].edge_index, None))
    loss.backward()
    torch.optim.SGD(expected.parameters(), lr=0.01).step()
    fitted = quiet_fit(
        TRAIN, model, objective=distance, optimizer="sgd", lr=0.01, epochs=1, **PAIRS
    )
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    assert fitted.history["loss"][0] == pytest.approx(loss.item())


def test_a_recipes_method_reads_its_settings_and_extra_loss_is_added():
    @dataclass(frozen=True, kw_only=True)
    class Constant(MFRecipe):
        value: float = 1.0

        def objective(self, model, graph, batch):
            return self.value + 0 * model.encoder.user.sum()

    fitted = quiet_fit(TRAIN, Constant(), value=3.0, extra_loss=lambda *_: 0.5, epochs=1)
    assert fitted.history["loss"].tolist() == [3.5]


def test_an_objective_on_user_histories_trains_resumes_and_updates(tmp_path):
    def interrupt(_, row):
        if row["epoch"] == 9:
            raise KeyboardInterrupt

    keywords = {"objective": multinomial, "sampler": UserSampler(), "batch_size": 32}
    keywords |= {"epochs": 12, "lr": 0.05}
    whole = quiet_fit(TRAIN, table(), **keywords)
    assert evaluate(whole, TEST, k=10)["recall@10"] > 3 * CHANCE

    keywords |= {"checkpoint": tmp_path / "fit.ckpt", "on_interrupt": "raise"}
    with pytest.raises(KeyboardInterrupt):
        quiet_fit(TRAIN, table(), callback=interrupt, **keywords)
    assert same_weights(quiet_fit(TRAIN, table(), **keywords).module, whole.module)

    whole.save(tmp_path / "a")
    loaded = load(tmp_path / "a", objective=multinomial)
    updated = loaded.update(from_edge_index(torch.tensor([[90, 90], [3, 4]])), progress=False)
    assert len(updated.module.encoder.user) == 91


@pytest.mark.parametrize(
    ("sampler", "kind"), [(lambda *_: [{"mine": 1}], dict), (SharedSampler(4), Batch)]
)
def test_an_objective_takes_any_samplers_batches(sampler, kind):
    kinds = set()

    def objective(model, graph, batch):
        kinds.add(type(batch))
        return model.encoder.user.sum()

    quiet_fit(TRAIN, table(), objective=objective, sampler=sampler, epochs=1)
    assert kinds == {kind}


def test_an_objective_that_reads_another_model_is_refused():
    other = table()
    with pytest.raises(ValueError, match="gave the model no gradient"):
        quiet_fit(TRAIN, table(), objective=lambda _, *rest: distance(other, *rest), epochs=1)


@pytest.mark.parametrize("setting", [{"l2": 0.1}, {"loss": "softmax"}])
def test_loss_or_l2_with_an_objective_gives_a_warning(setting):
    with pytest.warns(UserWarning, match=f"ignores {next(iter(setting))}, since its objective"):
        quiet_fit(TRAIN, table(), objective=distance, epochs=1, **setting)


@pytest.mark.parametrize("sampler", [NegativeSampler(0), UserSampler()])
def test_a_ranking_loss_refuses_a_sampler_with_no_negatives(sampler):
    with pytest.raises(ValueError, match="needs negatives"):
        quiet_fit(TRAIN, "mf", sampler=sampler)
