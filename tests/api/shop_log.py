"""A shop's log in which users and items keep arriving, and metrics worked out with sets."""

import math

import numpy as np
import pandas as pd

import pyg_rec

CUT = "2024-03-01"


def _rows():
    draw, rows = np.random.default_rng(0), []
    for user in range(120):
        for day in draw.integers(user * 2 // 3, 90, draw.integers(3, 16)):
            item = 4 * min(draw.geometric(0.2) - 1, 5 + day // 8) + user % 4
            item = 4 * (5 + day // 8) + user % 4 if draw.random() < 0.15 else item
            moment = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day)
            rows.append((f"u{user}", f"i{item}", moment, draw.choice(["buy", "buy", "view"])))
    rows = pd.DataFrame(rows, columns=["user", "item", "day", "type"])
    return rows.sample(frac=1, random_state=0).reset_index(drop=True)


ROWS = _rows()
PAST, FUTURE = ROWS[ROWS.day < CUT], ROWS[ROWS.day >= CUT]
# It lacks the latest items, and has some that nobody has had yet.
CATALOGUE = pd.DataFrame([(f"i{n}", f"b{n % 8}") for n in range(60)], columns=["item", "brand"])


def read(rows, **keywords):
    return pyg_rec.read_interactions(rows, time="day", verbose=False, **keywords)


def sets_of(rows):
    return {user: set(items) for user, items in rows.groupby("user").item}


def by_hand(lists, truth, k):
    """(users, recall, NDCG) over the users who have anything in ``truth``."""
    ranked = lists.sort_values("rank").groupby("user").item.agg(list)
    values = []
    for user, items in truth.items():
        if items:
            ranks = [at for at, item in enumerate(ranked.get(user, [])[:k]) if item in items]
            best = sum(1 / math.log2(at + 2) for at in range(min(k, len(items))))
            values.append(
                (len(ranks) / len(items), sum(1 / math.log2(at + 2) for at in ranks) / best)
            )
    return len(values), *np.mean(values, axis=0)


def unseen(future=FUTURE, past=PAST):
    had = sets_of(past)
    return {user: items - had.get(user, set()) for user, items in sets_of(future).items()}


def known_part(truth, past=PAST):
    users, items = set(past.user), set(past.item)
    return {user: own & items for user, own in truth.items() if user in users}
