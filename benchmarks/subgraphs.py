"""What training on sampled subgraphs saves, and what it costs. It needs the sparse extra."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv
from torch_geometric.typing import WITH_TORCH_SPARSE

import pyg_rec
from benchmarks import peers
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.data import EDGE
from pyg_rec.datasets import Gowalla, MovieLens
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCN, Model, bpr_loss
from pyg_rec.sampling import Batch, NegativeSampler, SubgraphSampler
from pyg_rec.transforms import RandomSplit

SAMPLERS = {"whole graph": NegativeSampler(), "subgraphs": SubgraphSampler([5, 5])}


def batch_loss(model: Model, graph: HeteroData, batches: Iterator[Batch]) -> Tensor:
    batch = next(batches)
    if batch.subgraph is not None:
        return bpr_loss(*model(batch.subgraph, batch.subgraph[EDGE].edge_label_index).chunk(2))
    items = torch.cat([batch.positives, batch.negatives[:, 0]])
    return bpr_loss(*model(graph, torch.stack([batch.users.repeat(2), items])).chunk(2))


def kept_for_backward(loss: partial) -> float:
    """MiB of the distinct storages that autograd holds after a forward pass."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss()
    return sum(storages.values()) / 2**20


def steps(graph: HeteroData, batch_size: int, rounds: int) -> pd.DataFrame:
    encoders = {
        "LightGCN": LightGCN(graph["user"].num_nodes, graph["item"].num_nodes, num_layers=2),
        "GAT": HeteroEncoder(graph, [GATConv(64, 64, add_self_loops=False)] * 2),
    }
    calls, memory = {}, {}
    for name, encoder in encoders.items():
        model = Model(encoder, DotDecoder())
        for way, sampler in SAMPLERS.items():
            loss = partial(batch_loss, model, graph, iter(sampler(graph, batch_size)))
            memory[name, way] = kept_for_backward(loss)
            calls[name, way] = peers.stepper(list(model.parameters()), loss)
            calls[name, way]()  # The first allocates the optimiser's state.
    times = 1000 * interleaved(calls, rounds).median()
    return pd.DataFrame({"ms": times.to_dict(), "MiB of activations": memory})


def accuracy(graph: HeteroData, max_epochs: int) -> pd.DataFrame:
    train, val, test = RandomSplit(per_user=True)(graph)
    settings = {"num_layers": 2, "lr": 0.01, "batch_size": 8192, "patience": 10}
    rows = {}
    for way, sampler in SAMPLERS.items():
        model = pyg_rec.fit(
            train, "lightgcn", val=val, sampler=sampler, max_epochs=max_epochs, **settings
        )
        metrics = pyg_rec.evaluate(model, test)
        rows[way] = {name: metrics[name] for name in ("recall@20", "ndcg@20")}
    return pd.DataFrame(rows).T


def main() -> None:
    args = arguments(__doc__).parse_args()
    if not WITH_TORCH_SPARSE:
        print("subgraphs are left out: install the sparse extra to measure them")
        return
    torch.manual_seed(0)
    if args.quick:
        tables = steps(tiny_graph(), 64, rounds=1), accuracy(tiny_graph(), max_epochs=1)
    else:
        tables = steps(Gowalla()[0], 1024, rounds=5), accuracy(MovieLens("100k")[0], max_epochs=200)
    report(args.out, "subgraph-steps", tables[0])
    report(args.out, "subgraph-accuracy", tables[1])


if __name__ == "__main__":
    main()
