"""Drop users and items with too few interactions."""

from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_rec._checks import check_count
from pyg_rec.data.kcore import kcore


class KCore(BaseTransform):
    """Drop users and items with too few distinct interactions, until all that remain have enough.

    The remaining nodes are renumbered, and keep their ids and features. Apply it before a split.

    Args:
        k: The fewest interactions that a user or an item may have.
        min_user: The fewest items that a user may have. By default, ``k``.
        min_item: The fewest users that an item may have. By default, ``k``.

    Example:
        >>> import torch
        >>> from pyg_rec.data import IdMap, from_edge_index
        >>> from pyg_rec.transforms import KCore
        >>> graph = from_edge_index(torch.tensor([[0, 1, 1, 2, 2], [0, 1, 2, 1, 2]]))
        >>> IdMap.of(KCore(2)(graph), "user").ids.tolist()
        [1, 2]
    """

    def __init__(
        self, k: int = 1, *, min_user: int | None = None, min_item: int | None = None
    ) -> None:
        check_count("k", k)
        self.min_user = k if min_user is None else min_user
        self.min_item = k if min_item is None else min_item
        check_count("min_user", self.min_user, minimum=0)
        check_count("min_item", self.min_item, minimum=0)

    def forward(self, data: HeteroData) -> HeteroData:
        """Filter a graph.

        Args:
            data: A graph that has not been split. It is not changed.

        Returns:
            The graph of the users and items that remain.
        """
        return kcore(data, self.min_user, self.min_item)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(min_user={self.min_user}, min_item={self.min_item})"
