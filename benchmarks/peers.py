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

    def __init__(self, graph: HeteroData, device: torch.device | str = "cpu") -> None:
        self.graph, self.num_users = graph, graph["user"].num_nodes
        self.num_nodes = self.num_users + graph["item"].num_nodes
        one_way = (graph[EDGE].edge_index + torch.tensor([[0], [self.num_users]])).to(device)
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
        drawn = [
            torch.stack([batch.users, batch.positives + offset, batch.negatives[:, 0] + offset])
            for batch in NegativeSampler()(self.graph, size)
        ]
        return cycle([batch.to(self.coo.device) for batch in drawn])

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
    optimizer = torch.optim.Adam(parameters, 1e-3, fused=True, capturable=parameters[0].is_cuda)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def pyg_lightgcn(square: Square) -> Step:
    model = torch_geometric.nn.LightGCN(square.num_nodes, WIDTH, DEPTH)
    batches = square.batches(LightGCN.batch_size)

    def loss() -> Tensor:
        batch = next(batches)
        pairs = torch.stack([batch[0].repeat(2), batch[1:].flatten()])
        return model.recommendation_loss(*model(square.edge_index, pairs).chunk(2), batch.unique())

    return stepper(list(model.parameters()), loss)


class LightGCN(nn.Module):
    batch_size, l2 = 2048, 1e-4

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(num_nodes, WIDTH))

    def forward(self, product: Product, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings of ``nodes``, and their rows of the table."""
        layer = total = self.table
        for _ in range(DEPTH):
            layer = product(layer)
            total = total + layer
        return total.index_select(0, nodes) / (DEPTH + 1), self.table.index_select(0, nodes)


class NGCF(nn.Module):
    """The ``ngcf`` recipe's model, in the form that takes one sparse product a layer."""

    batch_size, l2 = 1024, 1e-5

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        self.table = nn.init.xavier_normal_(nn.Parameter(torch.empty(num_nodes, WIDTH)))
        self.lins = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2 * DEPTH))

    def forward(self, product: Product, nodes: Tensor) -> tuple[Tensor, Tensor]:
        layer, outputs = self.table, [self.table.index_select(0, nodes)]
        for first, second in zip(self.lins[::2], self.lins[1::2], strict=True):
            summed = product(layer)
            layer = F.leaky_relu(first(layer + summed) + second(layer * summed), 0.2)
            layer = F.dropout(layer, 0.1)
            outputs.append(F.normalize(layer.index_select(0, nodes)))
        return torch.cat(outputs, dim=1), outputs[0]


MODELS = {"lightgcn": LightGCN, "ngcf": NGCF}


def torch_step(square: Square, recipe: str, product: Product, *, captured: bool = False) -> Step:
    """A published step on the square's device; if ``captured``, replayed from a CUDA graph."""
    model = MODELS[recipe](square.num_nodes).to(square.coo.device)
    batches = square.batches(model.batch_size)
    nodes = next(batches).flatten().clone()

    def loss() -> Tensor:
        z, rows = model(product, nodes)
        users, positives, negatives = z.chunk(3)
        margins = (users * (negatives - positives)).sum(1)
        return F.softplus(margins).mean() + model.l2 * rows.square().sum() / (2 * len(users))

    train, graph = stepper(list(model.parameters()), loss), None
    train()  # It allocates the optimiser's state.
    if captured:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            train()

    def step() -> None:
        nodes.copy_(next(batches).flatten())
        (train if graph is None else graph.replay)()  # And `train` keeps the weights alive.

    return step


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
