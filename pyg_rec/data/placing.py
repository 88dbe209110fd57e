from pyg_rec.data.graph import graph_on as graph_on  # Moved: import it from there.
