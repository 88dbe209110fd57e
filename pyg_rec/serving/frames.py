"""Results as data frames, under the user's own ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyg_rec.data.graph import Task
from pyg_rec.data.ids import TEXT
from pyg_rec.data.log import Log
from pyg_rec.ops.topk import PADDING, TopK
from pyg_rec.scoring.base import Explanation
from pyg_rec.scoring.fallback import Served

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # Before pandas 3.
    create_dataframe_from_blocks = None

RECOMMENDATIONS = pd.Index(["user", "item", "rank", "score", "fallback"])
SIMILAR_ITEMS = pd.Index(["item", "similar", "rank", "score", "fallback"])
AUDIENCES = pd.Index(["item", "user", "rank", "score"])


def list_frame(names: pd.Index, owners: Any, item_ids: Any, lists: Served | TopK) -> pd.DataFrame:
    """A row for each entry of ``lists``. The ids are arrays, as :func:`id_array` gives them."""
    items = lists.items.numpy()
    rows, ranks = np.nonzero(items != PADDING)
    columns = (
        owners.take(rows),
        item_ids.take(items[rows, ranks]),
        ranks + 1,
        *(part.numpy()[rows, ranks] for part in (lists.scores, *lists[2:])),
    )
    if create_dataframe_from_blocks is None:
        return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
    # The usual constructor takes longer to check its input than a small request takes to rank.
    blocks = [
        (column[None] if isinstance(column, np.ndarray) else column, np.array([position]))
        for position, column in enumerate(columns)
    ]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(rows)), names.view())


def id_array(ids: pd.Index) -> Any:
    return ids.to_numpy() if ids.dtype == np.int64 else ids.array


def explanation_frame(
    explanation: Explanation, item_ids: pd.Index, details: Mapping[int, str] | None = None
) -> pd.DataFrame:
    terms, order = explanation.terms.double().sort(descending=True, stable=True)
    remainders = explanation.remainders
    # Nullable integers, since floats would round large ids where a remainder has no item.
    items = item_ids.take(explanation.items[order].numpy())
    items = items.astype("Int64") if items.dtype == np.int64 else items
    frame = pd.DataFrame(
        {
            "source": pd.array(["history"] * len(terms) + list(remainders), dtype=TEXT),
            "item": pd.Series(items).reindex(range(len(terms) + len(remainders))),
            "contribution": np.array([*terms.tolist(), *remainders.values()], np.float64),
        }
    )
    if details is not None:
        own = [details.get(item) for item in explanation.items[order].tolist()]
        frame["detail"] = pd.array(own + [None] * len(remainders), dtype=TEXT)
    frame.attrs.update(score=explanation.score, exact=explanation.exact)
    return frame


def describe_rows(log: Log, task: Task) -> dict[int, str]:
    """Describe in words how often and how recently one user interacted with each item."""
    rows = pd.DataFrame({"item": log.items, "kind": log.kinds, "age": log.ages})
    unit, latest = "basket", "in the latest basket"
    if len(task.kinds) > 1:  # Every click has its own time, so these ages do not count orders.
        unit, latest = "event", "with no event since"
        rows["age"] = rows["age"].rank(method="min").astype(int) - 1
    words: dict[int, list[str]] = {}
    for (item, kind), count, age in (
        rows.groupby(["item", "kind"]).age.agg(["size", "min"]).itertuples()
    ):
        text = f"{task.kinds[kind]}: " * task.has_named_kinds + (
            "once" if count == 1 else f"{count} times"
        )
        if log.ordered:
            ago = f"{'last ' * (count > 1)}{age} {unit}{'s' * (age > 1)} ago"
            text += f", {ago if age else latest}"
        words.setdefault(item, []).append(text)
    return {item: "; ".join(parts) for item, parts in words.items()}
