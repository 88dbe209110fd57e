"""Hold out interactions at random."""

from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from pyg_rec._checks import check_count
from pyg_rec._random import generator_for
from pyg_rec.data.graph import EDGE
from pyg_rec.ops.sorting import permutation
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

    _follows_order = False

    def __init__(
        self, *, val: float = 0.1, test: float = 0.1, seed: int = 0, per_user: bool = False
    ) -> None:
        check_shares(val, test)
        check_count("seed", seed, minimum=0)
        self.val = float(val)
        self.test = float(test)
        self.seed = seed
        self.per_user = per_user

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        num_edges, generator = graph[EDGE].num_edges, generator_for(self.seed)
        if self.per_user:
            counts = share_counts(user_degrees(graph), self.val, self.test, generator)
            return tail_masks(graph, permutation(num_edges, generator), *counts)

        # The draw of PyG's RandomLinkSplit, without its copies and its search for negatives.
        num_val, num_test = int(self.val * num_edges), int(self.test * num_edges)
        sizes = [num_edges - num_val - num_test, num_val, num_test]
        _, val, test = permutation(num_edges, generator).split(sizes)
        return index_to_mask(val, num_edges), index_to_mask(test, num_edges)
