"""The interaction graph, its ids, and the ways to make one."""

from pyg_rec.data.convert import from_edge_index, from_hetero_data, from_scipy
from pyg_rec.data.graph import EDGE, REV_EDGE
from pyg_rec.data.ids import IdMap
from pyg_rec.data.reading import read_interactions

__all__ = [
    "EDGE",
    "REV_EDGE",
    "IdMap",
    "from_edge_index",
    "from_hetero_data",
    "from_scipy",
    "read_interactions",
]
