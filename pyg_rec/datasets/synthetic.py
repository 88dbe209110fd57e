"""A seeded graph with known structure, for demos and tests."""

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._random import generator_for
from pyg_rec.data.graph import ITEM, USER, build_graph
from pyg_rec.data.ids import IdMap
from pyg_rec.datasets.base import InteractionDataset, Transform

_MAX_REDRAWS = 100


class SyntheticCommunities(InteractionDataset):
    r"""Generate a graph whose users mostly choose the popular items of their own community.

    Nothing is downloaded. Users and items both have a ``community`` attribute.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        num_communities: The number of communities, which are of equal size.
        interactions_per_user: The number of distinct items of each user. Users get fewer if their
            community has too few likely items.
        noise: The share of choices that are made from the whole catalogue.
        popularity_skew: The :math:`r`-th item of a community is chosen in proportion to
            :math:`r^{-\textrm{skew}}`.
        seed: Seeds the graph.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> dataset = SyntheticCommunities(100, 60, 3, interactions_per_user=5)
        >>> dataset
        SyntheticCommunities(users=100, items=60, interactions=500)
        >>> dataset[0]["item"].community.bincount().tolist()
        [20, 20, 20]
    """

    def __init__(
        self,
        num_users: int = 2000,
        num_items: int = 1000,
        num_communities: int = 10,
        *,
        interactions_per_user: int = 20,
        noise: float = 0.2,
        popularity_skew: float = 0.8,
        seed: int = 0,
        transform: Transform | None = None,
    ) -> None:
        check_count("num_users", num_users)
        check_count("num_items", num_items)
        for name, count in [
            ("num_communities", num_communities),
            ("interactions_per_user", interactions_per_user),
        ]:
            check_count(name, count)
            if count > num_items:
                raise ValueError(f"{name} must be at most num_items={num_items}, got {count}")
        if noise != 1:
            check_number("noise", noise, zero=True, below=1)
        check_number("popularity_skew", popularity_skew, zero=True)

        generator = generator_for(seed)
        user_community = torch.randperm(num_users, generator=generator) % num_communities
        places = torch.randperm(num_items, generator=generator)
        item_community = places % num_communities
        popularity = (places // num_communities + 1).double() ** -popularity_skew
        users = torch.arange(num_users).repeat_interleave(interactions_per_user)
        is_noise = torch.rand(len(users), generator=generator) < noise
        pools = user_community[users].masked_fill(is_noise, num_communities).view(num_users, -1)
        items = _draw_items(pools, item_community, popularity, generator)

        edges = torch.stack([users, items.flatten()])
        graph = build_graph(edges, IdMap(torch.arange(num_users)), IdMap(torch.arange(num_items)))
        graph[USER].community = user_community
        graph[ITEM].community = item_community
        super().__init__(graph, transform=transform)


def _draw_items(
    pools: Tensor, item_community: Tensor, popularity: Tensor, generator: torch.Generator
) -> Tensor:
    """An item for each cell of ``pools`` [users, choices], distinct within a row where it can be.

    A cell names the community to draw from; one past the last community is the whole catalogue.
    """
    by_community = item_community.argsort(stable=True)
    cumulative = popularity[by_community].cumsum(0)
    ends = cumulative[item_community.bincount().cumsum(0) - 1]
    zero = ends.new_zeros(1)
    lows, highs = torch.cat([zero, ends[:-1], zero]), torch.cat([ends, ends[-1:]])

    items = torch.empty_like(pools)
    rows, columns = torch.ones_like(pools).nonzero(as_tuple=True)
    for _ in range(_MAX_REDRAWS):
        pool = pools[rows, columns]
        uniform = torch.rand(len(pool), generator=generator, dtype=torch.float64)
        points = highs[pool].lerp(lows[pool], uniform)
        items[rows, columns] = by_community[torch.searchsorted(cumulative, points)]

        rows = rows.unique()
        in_order, positions = items[rows].sort(dim=1, stable=True)
        row, before = (in_order[:, 1:] == in_order[:, :-1]).nonzero(as_tuple=True)
        rows, columns = rows[row], positions[row, before + 1]
        if len(rows) == 0:
            break
    return items
