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
    r"""Holds out each user's latest interaction for testing, as in the `"Neural Collaborative
    Filtering" <https://arxiv.org/abs/1708.05031>`_ paper, and returns :obj:`(train, val, test)`.

    Latest means by :obj:`time`, where the later row wins a tie, or by row on an ordered graph
    without times. On an unordered graph the choice is random. Every user keeps a training edge:
    it takes two interactions to be tested and three to be validated.

    Args:
        val (bool, optional): Whether the interaction before the latest goes to validation.
            (default: :obj:`True`)
        seed (int, optional): Fixes the choice on an unordered graph. (default: :obj:`0`)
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
