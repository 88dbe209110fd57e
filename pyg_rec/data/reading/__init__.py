"""From a user's own table to an interaction graph."""

from pyg_rec.data.reading.interactions import read_interactions
from pyg_rec.data.reading.lists import read_id_list

__all__ = ["read_id_list", "read_interactions"]
