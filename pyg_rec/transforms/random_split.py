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
    """Split the interactions at random into training, validation and test graphs.

    Calling it on a graph returns ``(train, val, test)``. As with PyG's ``RandomLinkSplit``, each
    graph has its own pairs in ``edge_label_index``. The edges of ``val`` are the training pairs,
    and those of ``test`` are the training and validation pairs. No negatives are added.

    Args:
        val: The share of the interactions that is held out for validation.
        test: The share that is held out for testing.
        seed: Seeds the split.
        per_user: Whether the shares apply within each user. Every user then keeps a training edge.

    Example:
        >>> import torch
        >>> from pyg_rec.data import EDGE, from_edge_index
        >>> from pyg_rec.transforms import RandomSplit
        >>> graph = from_edge_index(torch.ones(10, 10).nonzero().T)  # 100 interactions
        >>> train, val, test = RandomSplit(val=0.1, test=0.2)(graph)
        >>> [part[EDGE].edge_label_index.size(1) for part in (train, val, test)]
        [70, 10, 20]
        >>> [part[EDGE].num_edges for part in (train, val, test)]
        [70, 70, 80]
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
