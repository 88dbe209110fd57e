"""Hold out one interaction of each user."""

from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_count
from pyg_rec._random import generator_for
from pyg_rec.data.graph import EDGE, chronology, is_ordered
from pyg_rec.ops.sorting import permutation
from pyg_rec.transforms.per_user import tail_masks, user_degrees
from pyg_rec.transforms.split import Split


class LeaveOneOutSplit(Split):
    """Hold out each user's latest interaction for testing, and the one before it for validation.

    This is the protocol of the `"Neural Collaborative Filtering"
    <https://arxiv.org/abs/1708.05031>`_ paper. Calling it on a graph returns
    ``(train, val, test)``, as for :class:`RandomSplit`.

    Interactions are ordered by ``time`` and then by row, or by row alone on an ordered graph with
    no times. On an unordered graph the choice is random. Every user keeps a training edge, so a
    user needs two interactions to be tested and three to be validated. If the graph was read with
    ``event`` or ``repeats``, whole baskets (a user's rows with one time) are held out.

    Args:
        val: Whether to hold out a validation interaction too. If not, ``val`` has no labels.
        seed: Seeds the choice on an unordered graph.

    Example:
        >>> import torch
        >>> from pyg_rec.data import EDGE, from_edge_index
        >>> from pyg_rec.transforms import LeaveOneOutSplit
        >>> edges = torch.tensor([[0, 0, 0], [5, 6, 7]])
        >>> graph = from_edge_index(edges, time=torch.tensor([30, 10, 20]))
        >>> train, val, test = LeaveOneOutSplit()(graph)
        >>> [part[EDGE].edge_label_index[1].tolist() for part in (train, val, test)]
        [[6], [7], [5]]
    """

    def __init__(self, *, val: bool = True, seed: int = 0) -> None:
        if val not in (True, False):
            raise ValueError(
                f"val must be True or False, got {val!r}; for a share of each user's "
                "interactions use TimeSplit or RandomSplit with per_user=True"
            )
        check_count("seed", seed, minimum=0)
        self.val = bool(val)
        self.seed = seed

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        if is_ordered(graph):
            order = chronology(graph)
        else:
            order = permutation(graph[EDGE].num_edges, generator_for(self.seed))
        degrees = user_degrees(graph)
        return tail_masks(graph, order, (degrees > 2).long() * self.val, (degrees > 1).long())
