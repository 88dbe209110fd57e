"""Training steps as others write them. Their batches are drawn in advance, outside the timing."""

from collections.abc import Callable
from itertools import cycle

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import HeteroData
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from pyg_rec.data import EDGE
from pyg_rec.sampling import NegativeSampler

Step = Callable[[], None]
Product = Callable[[Tensor], Tensor]
WIDTH, DEPTH = 64, 3


class Square:
    """The graph in one id space, users first, which is how the peers hold it."""

    def __init__(self, graph: HeteroData) -> None:
        self.graph, self.num_users = graph, graph["user"].num_nodes
        self.num_nodes = self.num_users + graph["item"].num_nodes
        one_way = graph[EDGE].edge_index + torch.tensor([[0], [self.num_users]])
        self.edge_index = torch.cat([one_way, one_way.flip(0)], dim=1)
        normalised = gcn_norm(self.edge_index, None, self.num_nodes, add_self_loops=False)
        shape = self.num_nodes, self.num_nodes
        self.coo = torch.sparse_coo_tensor(*normalised, shape, check_invariants=True).coalesce()
        csr = self.coo.to_sparse_csr()
        indices = csr.crow_indices().int(), csr.col_indices().int()
        self.csr = torch.sparse_csr_tensor(*indices, csr.values(), shape, check_invariants=True)

    def batches(self, size: int) -> "cycle[Tensor]":
        """[3, size]: users, positives and negatives."""
        offset = self.num_users
        return cycle(
            [
                torch.stack([batch.users, batch.positives + offset, batch.negatives[:, 0] + offset])
                for batch in NegativeSampler()(self.graph, size)
            ]
        )

    def coo_product(self, x: Tensor) -> Tensor:
        return torch.sparse.mm(self.coo, x)

    def csr_product(self, x: Tensor) -> Tensor:
        return _SymmetricProduct.apply(x, self.csr.matmul)

    def torch_sparse_product(self) -> Product:
        from torch_sparse import SparseTensor

        matrix = SparseTensor.from_torch_sparse_coo_tensor(self.coo).fill_cache_()
        return lambda x: _SymmetricProduct.apply(x, matrix.matmul)

    def torch_scatter_product(self) -> Product:
        """A message for each edge, summed by the add-on's kernel for sorted targets."""
        from torch_scatter import segment_csr

        pointers, sources = self.csr.crow_indices().long(), self.csr.col_indices()
        weights = self.csr.values()[:, None]

        def product(x: Tensor) -> Tensor:
            return segment_csr(x.index_select(0, sources).mul_(weights), pointers)

        return lambda x: _SymmetricProduct.apply(x, product)


class _SymmetricProduct(torch.autograd.Function):
    """torch would transpose the matrix in every backward pass."""

    @staticmethod
    def forward(ctx, x: Tensor, product: Product) -> Tensor:
        ctx.product = product
        return product(x)

    @staticmethod
    def backward(ctx, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.product(grad), None


def stepper(parameters: list[nn.Parameter], loss: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def _bpr(z: Tensor, table: Tensor, batch: Tensor, l2: float) -> Tensor:
    users, positives, negatives = z.index_select(0, batch.flatten()).chunk(3)
    penalty = table.index_select(0, batch.flatten()).square().sum() / (2 * batch.size(1))
    return F.softplus((users * (negatives - positives)).sum(1)).mean() + l2 * penalty


def pyg_lightgcn(square: Square) -> Step:
    model, batches = (
        torch_geometric.nn.LightGCN(square.num_nodes, WIDTH, DEPTH),
        square.batches(2048),
    )

    def loss() -> Tensor:
        batch = next(batches)
        pairs = torch.stack([batch[0].repeat(2), batch[1:].flatten()])
        return model.recommendation_loss(*model(square.edge_index, pairs).chunk(2), batch.unique())

    return stepper(list(model.parameters()), loss)


def torch_lightgcn(square: Square, product: Product) -> Step:
    table, batches = nn.Parameter(0.1 * torch.randn(square.num_nodes, WIDTH)), square.batches(2048)

    def loss() -> Tensor:
        layer = total = table
        for _ in range(DEPTH):
            layer = product(layer)
            total = total + layer
        return _bpr(total / (DEPTH + 1), table, next(batches), 1e-4)

    return stepper([table], loss)


def torch_ngcf(square: Square, product: Product) -> Step:
    """The ``ngcf`` recipe's model, in the form that takes one sparse product a layer."""
    table = nn.init.xavier_normal_(nn.Parameter(torch.empty(square.num_nodes, WIDTH)))
    lins, batches = (
        nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2 * DEPTH)),
        square.batches(1024),
    )

    def loss() -> Tensor:
        batch, layer = next(batches).flatten(), table
        outputs = [table.index_select(0, batch)]
        for first, second in zip(lins[::2], lins[1::2], strict=True):
            summed = product(layer)
            layer = F.dropout(
                F.leaky_relu(first(layer + summed) + second(layer * summed), 0.2), 0.1
            )
            outputs.append(F.normalize(layer.index_select(0, batch)))
        rows = torch.arange(len(batch)).view(3, -1)
        return _bpr(torch.cat(outputs, dim=1), outputs[0], rows, 1e-5)

    return stepper([table, *lins.parameters()], loss)


def torch_neumf_epoch(graph: HeteroData) -> Step:
    """An epoch of the ``neumf`` recipe's model from a ``DataLoader``, with vectorised sampling."""
    (users, items), num_items = graph[EDGE].edge_index, graph["item"].num_nodes
    seen = torch.zeros(graph["user"].num_nodes, num_items, dtype=torch.bool)
    seen[users, items] = True
    tables = nn.ModuleList(nn.Embedding(size, width) for width in (16, 32) for size in seen.shape)
    for table in tables:
        nn.init.normal_(table.weight, std=0.01)
    tower = nn.Sequential(
        nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU()
    )
    output = nn.Linear(24, 1)
    optimizer = torch.optim.Adam(nn.ModuleList([tables, tower, output]).parameters(), fused=True)

    def epoch() -> None:
        owners = users.repeat(4)
        negatives = torch.randint(num_items, owners.shape)
        while (clash := seen[owners, negatives]).any():
            negatives[clash] = torch.randint(num_items, (int(clash.sum()),))
        labels = (torch.arange(5 * len(users)) < len(users)).float()
        rows = TensorDataset(torch.cat([users, owners]), torch.cat([items, negatives]), labels)
        for user, item, label in DataLoader(rows, batch_size=256, shuffle=True):
            hidden = tower(torch.cat([tables[2](user), tables[3](item)], dim=1))
            logits = output(torch.cat([tables[0](user) * tables[1](item), hidden], dim=1))
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits.squeeze(1), label).backward()
            optimizer.step()

    return epoch
