"""Any encoder learns with any decoder and any loss."""

import pytest
from torch_geometric.nn import SAGEConv

from pyg_rec import evaluate
from pyg_rec.data import EDGE
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    GMFDecoder,
    HeteroEncoder,
    LightGCN,
    MeanGNN,
    MLPDecoder,
    Model,
    NeuMFDecoder,
    Shallow,
)
from pyg_rec.sampling import NegativeSampler
from tests.helpers import CHANCE, planted, quiet_fit

TRAIN, VAL, TEST = planted()
SIZE, WIDTH = (90, 60), 16
ENCODERS = {
    "shallow": lambda: Shallow(*SIZE, WIDTH),
    "lightgcn": lambda: LightGCN(*SIZE, WIDTH, 2),
    "ngcf": lambda: NGCF(*SIZE, WIDTH // 2, 1),
    "mean": lambda: MeanGNN(*SIZE, WIDTH, 1),
    "sage": lambda: HeteroEncoder(TRAIN, [SAGEConv((-1, -1), WIDTH)], WIDTH),
}
DECODERS = {
    "dot": DotDecoder,
    "gmf": lambda: GMFDecoder(WIDTH),
    "mlp": lambda: MLPDecoder(WIDTH, (32,)),
    "neumf": lambda: NeuMFDecoder(WIDTH // 2, WIDTH // 2, (16,)),
}


def has_learned(model, row):
    """Stop once validation is well above the bar, as most models are long before the last epoch."""
    return row["epoch"] % 6 == 0 and evaluate(model, VAL, k=10)["recall@10"] > 4 * CHANCE


def recall(model, **settings):
    settings |= {"lr": 0.04, "batch_size": TRAIN[EDGE].num_edges, "callback": has_learned}
    fitted = quiet_fit(TRAIN, model, **settings)
    return evaluate(fitted, TEST, k=10)["recall@10"]


@pytest.mark.parametrize("loss", ["bpr", "binary", "softmax", "warp"])
@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_decoder_and_loss_learns_planted_communities(encoder, decoder, loss):
    model = Model(ENCODERS[encoder](), DECODERS[decoder]())
    assert recall(model, loss=loss, sampler=NegativeSampler(3), epochs=35) > 3 * CHANCE


@pytest.mark.parametrize(
    ("loss", "sampler"),
    [
        ("bpr", NegativeSampler(by="edge")),
        ("bpr", NegativeSampler(popularity=0.75)),
        ("bpr", NegativeSampler(2, hardest_of=3)),
        ("ncf", NegativeSampler(2, by="pair", hardest_of=2)),
        ("ncf", None),
        ("softmax", None),
        ("warp", None),
    ],
)
def test_every_kind_of_negative_sampling_learns_planted_communities(loss, sampler):
    model = Model(ENCODERS["lightgcn"](), DotDecoder())
    assert recall(model, loss=loss, sampler=sampler, epochs=12) > 3 * CHANCE
