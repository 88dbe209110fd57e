"""A shop with four departments, in which each customer buys from one."""

import numpy as np
import pandas as pd

import pyg_rec

WORDS = ["teapot kettle oolong", "bicycle saddle helmet", "violin cello rosin", "tent lantern hike"]
OLD, NEW = np.arange(80), np.arange(80, 96)  # An id's remainder by 4 is its department.
BUYERS, NEWCOMERS = np.arange(120), np.arange(120, 128)
ITEMS, USERS = np.append(OLD, NEW), np.append(BUYERS, NEWCOMERS)
SETTLED = {"l2": 2.0, "hop_weight": 0.9}


def _rows():
    draw = np.random.default_rng(0)
    rows = [(u, i) for u in BUYERS for i in draw.choice(OLD[u % 4 :: 4], 6, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


ROWS = _rows()


def cells(role, ids=ITEMS):
    """A column that gives each id's department away, though few of its cells are equal."""
    draw = np.random.default_rng(1)
    near = 10 * (ids % 4) + draw.random(len(ids))
    return {
        "text": [f"{' '.join(draw.permutation(WORDS[n % 4].split())[:2])} no{n}" for n in ids],
        "category": [f"aisle {n % 4}" for n in ids],
        "tags": [[f"t{n % 4}", f"colour{n % 3}"] for n in ids],
        "number": 2.0**near,
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(near, "D"),
        "vector": [[48 + 1e-3 * x, 2 + 1e-3 * draw.random()] for x in near],
    }[role]


def read(items=None, users=None, rows=ROWS, **options):
    """A table is a dict of columns, each of whose names starts with its role."""
    for side, columns, ids in (("item", items, ITEMS), ("user", users, USERS)):
        if columns is not None:
            options[f"{side}s"] = pd.DataFrame({side: ids, **columns})
            options[f"{side}_features"] = {name: name.split("_")[0] for name in columns}
    return pyg_rec.read_interactions(rows, verbose=False, **options)


def fit(graph, **settings):
    return pyg_rec.fit(graph, "content", progress=False, **SETTLED | settings)


def at_home(frame):
    """Return the share of a frame's rows whose first two ids are of the same department."""
    return (frame.iloc[:, 0] % 4 == frame.iloc[:, 1] % 4).mean()
