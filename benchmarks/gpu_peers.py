"""The published steps in plain torch on a GPU, from the authors' way to the quickest."""

from collections.abc import Callable
from itertools import cycle, islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.peers import DEPTH, WIDTH, Product, Square, Step, _SymmetricProduct


class LightGCN(nn.Module):
    l2 = 1e-4

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(num_nodes, WIDTH))

    def forward(self, product: Product, nodes: Tensor) -> Tensor:
        layer = total = self.table
        for _ in range(DEPTH):
            layer = product(layer)
            total = total + layer
        return total.index_select(0, nodes) / (DEPTH + 1)


class NGCF(nn.Module):
    l2 = 1e-5

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.table = nn.init.xavier_normal_(nn.Parameter(torch.empty(num_nodes, WIDTH)))
        self.lins = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2 * DEPTH))

    def forward(self, product: Product, nodes: Tensor) -> Tensor:
        layer, outputs = self.table, [self.table.index_select(0, nodes)]
        for first, second in zip(self.lins[::2], self.lins[1::2], strict=True):
            summed = product(layer)
            layer = F.leaky_relu(first(layer + summed) + second(layer * summed), 0.2)
            layer = F.dropout(layer, 0.1)
            outputs.append(F.normalize(layer.index_select(0, nodes)))
        return torch.cat(outputs, dim=1)


MODELS = {"lightgcn": LightGCN, "ngcf": NGCF}


def steps(square: Square, recipe: str, batch_size: int, device: torch.device) -> dict[str, Step]:
    coo, csr = square.coo.to(device), square.csr.to(device)
    batches = [batch.flatten().to(device) for batch in islice(square.batches(batch_size), 50)]

    def csr_product(x: Tensor) -> Tensor:
        return _SymmetricProduct.apply(x, csr.matmul)

    def fresh(product: Product) -> Callable[[Tensor], None]:
        return _trainer(MODELS[recipe](square.num_nodes).to(device), product, batches[0])

    trainers = {"torch COO": fresh(lambda x: torch.sparse.mm(coo, x))}
    trainers["torch CSR"] = fresh(csr_product)
    if device.type == "cuda":
        trainers["torch CSR, in a CUDA graph"] = _captured(fresh(csr_product), batches[0].clone())
    stream = cycle(batches)
    return {name: lambda train=train: train(next(stream)) for name, train in trainers.items()}


def _trainer(model: nn.Module, product: Product, first: Tensor) -> Callable[[Tensor], None]:
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=first.is_cuda)

    def train(nodes: Tensor) -> None:
        optimizer.zero_grad()
        users, positives, negatives = model(product, nodes).chunk(3)
        penalty = model.table.index_select(0, nodes).square().sum() / (2 * len(users))
        margins = (users * (negatives - positives)).sum(1)
        (F.softplus(margins).mean() + model.l2 * penalty).backward()
        optimizer.step()

    train(first)  # It allocates the optimiser's state.
    return train


def _captured(train: Callable[[Tensor], None], nodes: Tensor) -> Callable[[Tensor], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train(nodes)

    def replay(batch: Tensor) -> None:
        nodes.copy_(batch)
        graph.replay()

    replay.owner = train  # The graph does not keep the weights alive.
    return replay
