from pyg_rec.data.graph import with_edge_index as with_edge_index  # Moved: import it from there.
