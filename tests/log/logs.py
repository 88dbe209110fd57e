"""Made-up logs, as frames."""

from functools import cache

import numpy as np
import pandas as pd

import pyg_rec
from pyg_rec.data import EDGE, IdMap


def read(rows, **arguments):
    return pyg_rec.read_interactions(rows, user="user", item="item", verbose=False, **arguments)


def table_of(graph, way=EDGE, key="edge_index"):
    """The edges of one type as a sorted list of (user id, item id)."""
    users, items = (IdMap.of(graph, side).ids for side in ("user", "item"))
    return sorted((users[u], items[i]) for u, i in graph[way][key].T.tolist())


@cache
def groceries(num_users=300, num_items=200, baskets=8):
    """Most of a basket is the user's own staples. The rest follows on from the basket before."""
    draw, rows = np.random.default_rng(0), []
    for user in range(num_users):
        staples, at = draw.choice(num_items, 6, replace=False), draw.integers(num_items)
        for day in range(baskets):
            at = (at + 1) % num_items
            rows += [(user, item, day) for item in {*staples[draw.random(6) < 0.5], at}]
    return pd.DataFrame(rows, columns=["user", "item", "time"]).sample(frac=1, random_state=0)


@cache
def browsing(num_users=300, num_items=150, visits=5):
    """On each visit a user views three items and carts one, which is bought on the next."""
    draw, rows = np.random.default_rng(0), []
    for user in range(num_users):
        items = draw.choice(num_items, (visits, 3), replace=False)
        for day, viewed in enumerate(items):
            rows += [(user, item, "view", 2 * day) for item in viewed]
            rows += [(user, viewed[0], "cart", 2 * day), (user, viewed[0], "buy", 2 * day + 1)]
    return pd.DataFrame(rows, columns=["user", "item", "type", "time"])
