"""The fixed names of the graph's nodes, edges and labels."""

from torch_geometric.data import HeteroData

USER, ITEM = "user", "item"
EDGE = (USER, "interacts", ITEM)
REV_EDGE = (ITEM, "rev_interacts", USER)
LABEL_KEYS = tuple(
    f"{prefix}edge_label{suffix}"
    for prefix in ("", "pos_", "neg_")  # the last two from RandomLinkSplit(split_labels=True)
    for suffix in ("", "_index")
)


def graph_size(graph: HeteroData) -> tuple[int, int]:
    """(users, items)."""
    return graph[USER].num_nodes, graph[ITEM].num_nodes
