"""Hold out interactions at random."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import index_to_mask

from pyg_rec._checks import check_count
from pyg_rec._random import generator_for, seeded
from pyg_rec.data.graph import EDGE, ITEM, USER
from pyg_rec.transforms.per_user import share_counts, tail_masks, user_degrees
from pyg_rec.transforms.split import Split, check_shares


class RandomSplit(Split):
    r"""Splits the interactions at random into :obj:`(train, val, test)` graphs.

    As with :class:`~torch_geometric.transforms.RandomLinkSplit`, :obj:`val` sees the training
    edges, :obj:`test` sees the training and validation edges, and each holds its own pairs in
    :obj:`edge_label_index`. No negatives are added.

    Args:
        val (float, optional): The share of validation edges. (default: :obj:`0.1`)
        test (float, optional): The share of test edges. (default: :obj:`0.1`)
        seed (int, optional): Fixes the split. (default: :obj:`0`)
        per_user (bool, optional): If set to :obj:`True`, the shares apply within each user, and
            every user keeps a training edge. (default: :obj:`False`)
    """

    def __init__(
        self, *, val: float = 0.1, test: float = 0.1, seed: int = 0, per_user: bool = False
    ) -> None:
        check_shares(val, test)
        check_count("seed", seed, minimum=0)
        self.val = float(val)  # PyG would read an integer as a count
        self.test = float(test)
        self.seed = seed
        self.per_user = per_user

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        num_edges = graph[EDGE].num_edges
        if self.per_user:
            generator = generator_for(self.seed)
            counts = share_counts(user_degrees(graph), self.val, self.test, generator)
            return tail_masks(graph, torch.randperm(num_edges, generator=generator), *counts)

        # With each edge's position as its label, PyG's split says where every edge went.
        positions = HeteroData(
            {name: {"num_nodes": graph[name].num_nodes} for name in (USER, ITEM)}
        )
        positions[EDGE].edge_index = graph[EDGE].edge_index
        positions[EDGE].edge_label = torch.arange(num_edges)
        split = RandomLinkSplit(self.val, self.test, neg_sampling_ratio=0.0, edge_types=EDGE)
        with seeded(self.seed):
            _, val, test = split(positions)
        return (
            index_to_mask(val[EDGE].edge_label, num_edges),
            index_to_mask(test[EDGE].edge_label, num_edges),
        )
