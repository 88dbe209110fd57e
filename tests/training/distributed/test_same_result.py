"""Two and four ranks give one process's model from the same seed."""

from importlib.util import find_spec
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from torch import nn

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.nn import DotDecoder, LightGCN, Model, Shallow, bpr_loss
from pyg_rec.recipes import SolvedRecipe
from pyg_rec.recipes.two_stage import recipe as two_stage
from pyg_rec.sampling import NegativeSampler, SharedSampler, SubgraphSampler
from tests.helpers import planted, quiet_fit
from tests.training.distributed.jobs import SOFTMAX_BY_SGD, assert_all_equal, fitted
from tests.training.distributed.ranks import rank


class WithSpareLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.spare = Shallow(90, 60, 8), nn.Linear(8, 8)

    def forward(self, graph):
        return self.embedding(graph)


def with_spare_layer():
    return Model(WithSpareLayer(), DotDecoder())


def with_learned_layer_weights():
    return Model(LightGCN(90, 60, 8, 1, alpha=nn.Parameter(torch.ones(2))), DotDecoder())


def unseeded():
    torch.manual_seed(rank())
    return Model(LightGCN(90, 60, 8, 1), DotDecoder())


def unit_length(model, graph, batch):
    return (model.encoder.embedding.item[batch.positives].norm(dim=1) - 1).square().mean()


def worst_rows(pos, neg):
    """Not a mean over rows, so that shares of a batch cannot be averaged."""
    return (neg[:, 0] - pos).logsumexp(0)


SHARED_BY_SGD = {
    "sampler": SharedSampler(8),
    "loss": "softmax",
    "optimizer": "sgd",
    "lr": 1.0,
    "l2": 0.05,
}
CASES = {
    "lightgcn": ("lightgcn", {"lr": 0.01, "l2": 0.05}),
    "columns that do not divide evenly": ("mf", {"embedding_dim": 7, "lr": 0.01}),
    "fewer columns than ranks": ("mf", {"embedding_dim": 1}),
    "labelled pairs": ("ncf-mf", {}),
    "hardest negatives": ("lightgcn", {"sampler": NegativeSampler(2, hardest_of=3)}),
    "sgd": ("lightgcn", {"optimizer": "sgd", "lr": 1.0, "l2": 0.05}),
    "adamw": ("lightgcn", {"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.5}),
    "an optimizer that mixes columns": ("mf", {"optimizer": torch.optim.Adafactor, "lr": 0.05}),
    "early stopping": ("lightgcn", {"validated": True, "epochs": 30, "patience": 1, "lr": 0.1}),
    "a validation split and a refit": ("mf", {"epochs": None, "max_epochs": 3, "lr": 0.01}),
    "ngcf": ("ngcf", {"message_dropout": 0.0, "embedding_dim": 8, "validated": True}),
    "three stages": ("neumf-pretrained", {"epochs": 1, "batch_size": 512}),
    # Adam would hide a gradient of the wrong size.
    "replicas by sgd": ("mean-gnn", {"optimizer": "sgd", "lr": 0.5, "l2": 0.05}),
    "a last batch of one row": (
        "gmf",
        {"loss": "bpr", "sampler": NegativeSampler(by="edge"), "batch_size": 539},
    ),
    "a loss of the user's": ("gmf", {"loss": worst_rows, "optimizer": "sgd", "lr": 0.5}),
    "an extra loss": ("lightgcn", {"extra_loss": unit_length, "optimizer": "sgd", "lr": 0.5}),
    "shared negatives": (
        "lightgcn-softmax",
        {"validated": True, "embedding_dim": 10, "patience": 5} | SOFTMAX_BY_SGD,
    ),
    "shared negatives, columns by sgd": ("mf", SHARED_BY_SGD),
    "shared negatives, fewer users than ranks": (
        "mf",
        SHARED_BY_SGD | {"batch_size": 20, "epochs": 1},
    ),
    "shared negatives, replicas by sgd": ("mean-gnn", SHARED_BY_SGD),
    "an unused layer": (with_spare_layer, {}),
    "learned layer weights": (with_learned_layer_weights, {}),
    "models that start apart": (unseeded, {}),
}


ON_FOUR = [
    "lightgcn",
    "columns that do not divide evenly",
    "ngcf",
    "replicas by sgd",
    "shared negatives",
    "shared negatives, fewer users than ranks",
]


@pytest.mark.parametrize(
    ("ranks", "case"), [("two", case) for case in CASES] + [("four", case) for case in ON_FOUR]
)
def test_ranks_end_with_the_model_of_one_process(ranks, case, request):
    recipe, keywords = CASES[case]
    keywords = {"epochs": 2} | keywords
    together = request.getfixturevalue(ranks).run(fitted, recipe, **keywords)
    assert_all_equal(together, fitted(recipe, **keywords))


def two_stage_scores(has_log, **keywords):
    """All pairs' scores, and how often this process fitted a linear model or a ranker."""
    graph = planted()[0]
    if has_log:
        rows = pd.DataFrame(graph[EDGE].edge_index.T.numpy(), columns=["user", "item"])
        graph = pyg_rec.read_interactions(rows, ordered=True, repeats=True, verbose=False)
    with (
        patch.object(two_stage, "train_ranker", wraps=two_stage.train_ranker) as ranker,
        patch.object(SolvedRecipe, "fit", autospec=True, side_effect=SolvedRecipe.fit) as linear,
    ):
        model = quiet_fit(graph, "two-stage", epochs=2, **SOFTMAX_BY_SGD, **keywords)
    pairs = pd.MultiIndex.from_product([model.user_ids, model.item_ids]).to_frame()
    return torch.tensor(model.score(pairs[0], pairs[1])), ranker.call_count, linear.call_count


@pytest.mark.parametrize(("has_log", "linear"), [(False, "graph-filter"), (True, "ease")])
def test_only_rank_zero_fits_the_linear_model_and_ranker_of_two_stage(two, has_log, linear):
    (scores, *fits), (other, *other_fits) = two.run(two_stage_scores, has_log, linear=linear)
    alone, *fits_alone = two_stage_scores(has_log, linear=linear)
    assert fits == fits_alone == [1, 2]
    assert other_fits == [0, 0]
    torch.testing.assert_close(other, scores, rtol=0, atol=0)
    # Training the ranker magnifies rounding, which differs between one process and two.
    assert torch.corrcoef(torch.stack([scores, alone]))[0, 1] > 0.999


class ScaledBPR(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(start))

    def forward(self, pos, neg):
        return bpr_loss(self.scale * pos, self.scale * neg)


def fitted_with_a_learned_loss():
    loss = ScaledBPR(5.0 + rank())
    result = fitted("lightgcn", loss=loss, optimizer="sgd", lr=2.0, epochs=2)
    return result | {"scale": loss.scale.detach()}


def test_ranks_train_one_loss_module(two):
    assert_all_equal(two.run(fitted_with_a_learned_loss), fitted_with_a_learned_loss())


@pytest.mark.skipif(not find_spec("torch_sparse"), reason="needs the sparse extra")
@pytest.mark.parametrize("recipe", ["lightgcn", "mean-gnn"])
def test_ranks_train_on_the_same_subgraphs(recipe, two):
    keywords = {"epochs": 1, "num_layers": 2, "sampler": SubgraphSampler([3, 3])}
    assert_all_equal(two.run(fitted, recipe, **keywords), fitted(recipe, **keywords))
