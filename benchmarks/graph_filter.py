"""Top-20 lists from the graph filter on Gowalla, against the same filter in plain torch.

Both have the published settings and the same singular vectors. Every user costs the same, so a
sample of them is timed.
"""

import pandas as pd
import torch
from torch import Tensor

import pyg_rec
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.baselines.graph_filter import GraphFilter
from pyg_rec.datasets import Gowalla
from pyg_rec.ops.adjacency import normalized_matrix

PUBLISHED = {"order": 8, "flatness": 1.5, "alpha": 0.2, "beta": 0.4, "num_vectors": 512}


def in_plain_torch(model: GraphFilter, users: Tensor, block_size: int) -> Tensor:
    """Chebyshev's recurrence on int32 CSR products. Returns the lists' scores."""
    matrix, vectors = normalized_matrix(model.seen), model.vectors
    to_users, to_items = matrix.to_torch(), matrix.t().to_torch()
    scale = model.seen.t().row_lengths().clamp(min=1)[:, None] ** model.beta
    first, second, *rest = model.coefficients

    def step(x: Tensor) -> Tensor:
        return torch.addmm(x, to_items, to_users @ x, alpha=-2)

    lists = []
    for block in users.split(block_size):
        rows = model.seen.take_rows(block).t().to_torch().to_dense()
        older = rows / scale
        newer = step(older)
        total = first * older + second * newer + model.alpha * vectors @ (vectors.T @ older)
        for coefficient in rest:
            older, newer = newer, step(newer).mul_(2).sub_(older)
            total.add_(newer, alpha=coefficient)
        scores = total.mul_(scale).masked_fill_(rows > 0, -torch.inf)
        lists.append(scores.T.contiguous().topk(20).values)
    return torch.cat(lists)


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else Gowalla()[0]
    settings = PUBLISHED | ({"num_vectors": 8} if args.quick else {})
    model = pyg_rec.fit(graph, "graph-filter", **settings)
    scorer, users = model._scorer, torch.arange(min(1024, len(model.user_ids)))
    ids = model.user_ids[: len(users)]
    ours = torch.tensor(model.recommend(ids, k=20)["score"].to_numpy()).view(-1, 20)
    torch.testing.assert_close(ours, in_plain_torch(scorer, users, 64), atol=1e-3, rtol=1e-3)
    contenders = {"ours": lambda: model.recommend(ids, k=20)} | {
        f"torch, blocks of {size}": lambda size=size: in_plain_torch(scorer, users, size)
        for size in (32, 64, 128)
    }
    times = interleaved(contenders, 1 if args.quick else 3) * len(model.user_ids) / len(users)
    ratios = times.div(times["ours"], axis=0)
    table = pd.DataFrame({"seconds for all users": times.median(), "ratio": ratios.median()})
    report(args.out, "graph_filter", table)


if __name__ == "__main__":
    main()
