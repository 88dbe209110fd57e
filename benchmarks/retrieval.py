"""The Faiss index against the exact search, on a catalogue of a million items.

The vectors are generated, since no dataset here has so many items. Trained ones form clusters and
differ in length with popularity, as the "clustered" ones do. The "unstructured" ones are
independent normal draws, the worst case for any index.
"""

import time

import pandas as pd
import torch
from torch import Tensor

from benchmarks.common import arguments, interleaved, report
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.ops.topk import Eligible
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.faiss_index import FaissIndex
from pyg_rec.scoring.ranking import top_k

K, WIDTH, SEEN_PER_USER = 20, 64, 20


def vectors(kind: str, num_users: int, num_items: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator)

    if kind == "unstructured":
        return normal(num_users, WIDTH), normal(num_items, WIDTH)
    topics = normal(max(num_items // 500, 10), WIDTH)

    def some_topics(count: int) -> Tensor:
        return topics[torch.randint(len(topics), (count,), generator=generator)]

    items = (some_topics(num_items) + 0.7 * normal(num_items, WIDTH)) * (
        0.2 * normal(num_items, 1)
    ).exp()
    users = sum(some_topics(num_users) for _ in range(3)) + normal(num_users, WIDTH)
    return users, items


def measure(kind: str, num_users: int, num_items: int) -> dict[str, float]:
    z_user, z_item = vectors(kind, 2 * num_users, num_items)
    # The index is tuned on the first half of the users, and measured on the second.
    scorer = DotScorer(z_user[num_users:], z_item)
    tuning = scorer.with_users(z_user[:num_users])
    users = torch.arange(num_users)

    def unseen(by: DotScorer) -> Eligible:
        """Each user already has half of their best items."""
        best = top_k(by, users, 2 * SEEN_PER_USER, Eligible()).items[:, ::2]
        pairs = torch.stack([users.repeat_interleave(SEEN_PER_USER), best.flatten()])
        return Eligible(pair_matrix(pairs, by.size))

    eligible, while_tuning = unseen(scorer), unseen(tuning)
    start = time.perf_counter()
    index = FaissIndex(tuning, while_tuning)
    row = {"build (s)": time.perf_counter() - start, "cells visited": index.probes}
    exact, found = (search(scorer, users, K, eligible).items for search in (top_k, index.search))
    row[f"share of top {K}"] = float((exact[:, :, None] == found[:, None]).any(2).float().mean())
    for label, blocks in (("batch", [users]), ("single", users[:20].split(1))):
        calls = {
            name: lambda search=search, blocks=blocks: [
                search(scorer, block, K, eligible) for block in blocks
            ]
            for name, search in (("exact", top_k), ("faiss", index.search))
        }
        each = interleaved(calls, rounds=3).median() * 1e3 / sum(map(len, blocks))
        row |= {f"{label} {name} (ms)": value for name, value in each.items()}
        row[f"{label} speed-up"] = each.exact / each.faiss
    return row


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--kinds", nargs="+", default=["clustered", "unstructured"])
    args = parser.parse_args()
    size, kinds = ((32, 4096), args.kinds[:1]) if args.quick else ((480, args.items), args.kinds)
    report(args.out, "retrieval", pd.DataFrame({kind: measure(kind, *size) for kind in kinds}))


if __name__ == "__main__":
    main()
