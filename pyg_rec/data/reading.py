"""Tables of interactions."""

from os import PathLike

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import build_graph
from pyg_rec.data.ids import IdMap


def read_interactions(
    source: str | PathLike[str] | pd.DataFrame,
    *,
    user: str = "user",
    item: str = "item",
    time: str | None = None,
    weight: str | None = None,
    ordered: bool = False,
) -> HeteroData:
    """A graph from a DataFrame or a CSV file with one interaction a row."""
    frame = source
    if not isinstance(frame, pd.DataFrame):
        frame = pd.read_csv(source, dtype={user: "str", item: "str"}, keep_default_na=False)
    (user_index, users), (item_index, items) = pd.factorize(frame[user]), pd.factorize(frame[item])
    return build_graph(
        torch.from_numpy(np.stack([user_index, item_index])),
        IdMap(users),
        IdMap(items),
        weight=None if weight is None else torch.tensor(frame[weight].to_numpy()),
        time=None if time is None else torch.tensor(frame[time].to_numpy()),
        ordered=ordered,
    )
