"""From a user's own table to an interaction graph.

``sources.open_table`` makes a ``Table`` of any source, and knows nothing of graphs. ``layouts``
gives it one interaction a row, ``rows`` loads the columns that have a role, and ``interactions``
builds the graph.
"""

from pyg_rec.data.reading.interactions import read_id_list, read_interactions

__all__ = ["read_id_list", "read_interactions"]
