"""Drop users and items with too few interactions."""

from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_rec._checks import check_count
from pyg_rec.data.kcore import kcore


class KCore(BaseTransform):
    r"""Drops users and items with too few distinct interactions, until none is left to drop.

    The remaining nodes are renumbered and keep their ids and features. Apply it before a split.

    Args:
        k (int, optional): The minimum for both users and items. (default: :obj:`1`)
        min_user (int, optional): The fewest items a user may have. (default: :obj:`k`)
        min_item (int, optional): The fewest users an item may have. (default: :obj:`k`)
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
        """The graph of the users and items that remain."""
        return kcore(data, self.min_user, self.min_item)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(min_user={self.min_user}, min_item={self.min_item})"
