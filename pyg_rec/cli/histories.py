"""What ``--history`` names."""

import re
from pathlib import Path

import torch
from torch_geometric.data import HeteroData

from pyg_rec.cli.lists import warn_of_unknown_items
from pyg_rec.cli.options import HistoryOptions
from pyg_rec.cli.saved_flags import saved_options
from pyg_rec.cli.sources import read_table
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.data.ids import IdMap
from pyg_rec.serving import Recommender


def read_histories(
    model: Recommender, path: Path, table: HistoryOptions, ignore_saved: bool
) -> HeteroData:
    try:
        graph = read_table([path], table, quiet=True, like=saved_options(model, ignore_saved))
    except ValueError as error:
        message = re.sub(r"\b(user|item|time|weight)= ?", r"--\1-column ", str(error))
        raise ValueError(message) from error
    warn_of_unknown_items(model, IdMap.of(graph, ITEM).ids, path)
    return graph


def people_of(graph: HeteroData, people: range) -> HeteroData:
    return graph.subgraph({USER: torch.arange(people.start, people.stop)})
