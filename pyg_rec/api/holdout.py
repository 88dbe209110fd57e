"""The test set that is held out when the user brings none."""

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import is_ordered, predicts_future
from pyg_rec.recipes.carve import carve
from pyg_rec.transforms import LeaveOneOutSplit

TEST_SHARE = 0.2


def hold_out(graph: HeteroData, protocol: str, seed: int) -> tuple[HeteroData, HeteroData, str]:
    """(train, test, a description), which depend on the seed and never on the recipe."""
    if protocol == "sampled":
        which = "latest" if is_ordered(graph) else "random"
        train, _, test = LeaveOneOutSplit(val=False, seed=seed)(graph)
        return train, test, f"a carve of each user's one {which} interaction"
    which = "latest" if predicts_future(graph) else "random"
    description = f"a carve of each user's {which} {TEST_SHARE:.0%}"
    return *carve(graph, TEST_SHARE, seed), description
