import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pyg_rec import evaluate
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import CosineDecoder, MLPDecoder, Model, Shallow
from pyg_rec.sampling import NegativeSampler
from pyg_rec.scoring.histories import Histories
from pyg_rec.transforms import RandomSplit
from tests.helpers import dense_graph, normalized, planted, quiet_fit

TRAIN, VAL, _ = RandomSplit(per_user=True)(SyntheticCommunities(200, 80, 4, popularity_skew=1.5)[0])
SMALL = {"embedding_dim": 8, "epochs": 10}


def test_score_is_the_cosine_of_propagated_embeddings_plus_popularity():
    settings = {"temperature": 0.2, "popularity": 0.7, "alpha": (1.0, 2.0), "num_layers": 1}
    model = quiet_fit(TRAIN, "lightgcn-softmax", **SMALL, **settings)
    table, rows = model.module.encoder.embedding, dense_graph(TRAIN)
    users = F.normalize(table.user + 2 * normalized(rows) @ table.item).detach()
    items = F.normalize(table.item + 2 * normalized(rows).T @ table.user).detach()
    expected = users[5] @ items.T / 0.2 + 0.7 * rows.sum(0).log1p()
    np.testing.assert_allclose(model.score(5, range(80)), expected, atol=1e-4)

    parts = model.explain(5, 9)
    assert parts.attrs["exact"]
    remainders = parts[parts.source != "history"].set_index("source").contribution
    own = (
        table.user[5] / (table.user + 2 * normalized(rows) @ table.item)[5].norm() @ items[9] / 0.2
    )
    assert remainders["popularity"] == pytest.approx(0.7 * rows[:, 9].sum().log1p().item())
    assert remainders["user's own vector"] == pytest.approx(own.item(), abs=1e-4)


def test_popularity_is_left_out_of_training():
    model, pairs = (
        Model(Shallow(200, 80, 4), CosineDecoder(), popularity=2),
        torch.tensor([[0], [1]]),
    )
    bonus = model.eval()(TRAIN, pairs) - model.train()(TRAIN, pairs)
    assert bonus.item() == pytest.approx(2 * dense_graph(TRAIN)[:, 1].sum().log1p().item())
    with pytest.raises(ValueError, match="popularity needs"):
        Model(Shallow(200, 80, 4), MLPDecoder(4), popularity=1)


def test_validation_chooses_popularity_and_history_reports_the_final_metric():
    chosen = quiet_fit(TRAIN, "lightgcn-softmax", val=VAL, **SMALL)
    figure = evaluate(chosen, VAL)["ndcg@20"]
    assert chosen.history["ndcg@20"].iloc[-1] == pytest.approx(figure)
    for popularity in (0.0, 3.0):
        other = quiet_fit(TRAIN, "lightgcn-softmax", popularity=popularity, **SMALL)
        assert evaluate(other, VAL)["ndcg@20"] < figure


def test_every_epoch_is_validated_only_with_patience():
    train, val, _ = planted()
    assert len(quiet_fit(train, "lightgcn-softmax", val=val, max_epochs=12).history) == 12
    patient = quiet_fit(train, "lightgcn-softmax", val=val, patience=2)
    assert patient.history["ndcg@20"].notna().all()
    assert len(patient.history) == patient.recipe.epochs + 2
    assert quiet_fit(train, patient.recipe).recommend().equals(patient.recommend())


def test_a_new_users_embedding_has_the_same_norm_as_a_known_users():
    model = quiet_fit(TRAIN, "lightgcn-softmax", temperature=0.25, popularity=0.5, **SMALL)
    rows = model._seen.take_rows(torch.arange(5))
    vectors = model._scorer.for_histories(Histories(rows)).z_user
    torch.testing.assert_close(vectors[:, :-1].norm(dim=1), torch.full((5,), 4.0))
    torch.testing.assert_close(vectors[:, -1], torch.full((5,), 0.5))


def test_a_user_whose_weights_are_all_zero_can_be_explained():
    edges = TRAIN[EDGE].edge_index
    graph = from_edge_index(edges, 200, 80, edge_weight=(edges[0] != 3).float())
    model = quiet_fit(graph, "lightgcn-softmax", **SMALL)
    assert model.explain(3, 9).contribution.notna().all()
    assert model._scorer._regression._length == pytest.approx(1 / model.recipe.temperature)


def test_another_sampler_needs_its_own_batch_size():
    with pytest.raises(ValueError, match="give a batch_size"):
        quiet_fit(TRAIN, "lightgcn-softmax", sampler=NegativeSampler())
