import numpy as np
import pandas as pd
import pytest

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import all_rows
from pyg_rec.data.validation import check_graph
from pyg_rec.transforms import ColdStartSplit

LOG = pd.DataFrame(np.random.default_rng(0).integers(20, size=(400, 2)), columns=["user", "item"])
LOG = LOG.assign(kind=["view", "buy"] * 200, time=range(400))
ITEMS = pd.DataFrame({"item": range(30), "brand": [*"abc"] * 10})


def pairs(edges):
    return list(map(tuple, edges.t().tolist()))


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("how", [{}, {"repeats": True}, {"event": "kind", "target": "buy"}])
def test_whole_nodes_are_held_out_and_nothing_else(side, how):
    graph = pyg_rec.read_interactions(LOG, time="time", items=ITEMS, verbose=False, **how)
    train, val, test = ColdStartSplit(side, val=0.1, test=0.25)(graph)
    at, rows = int(side == "item"), pairs(all_rows(graph)[EDGE].edge_index)
    in_val, in_test = (set(part[EDGE].edge_label_index[at].tolist()) for part in (val, test))
    assert (len(in_val), len(in_test), in_val & in_test) == (2, 5, set())
    for part, hidden in ((train, in_val | in_test), (val, in_val | in_test), (test, in_test)):
        check_graph(part)
        assert pairs(all_rows(part)[EDGE].edge_index) == [r for r in rows if r[at] not in hidden]
        assert part[REV_EDGE].edge_index.equal(part[EDGE].edge_index.flip(0))
        assert Attributes.of(part, "item") == Attributes.of(graph, "item")
        assert part["item", "has", "item_brand"].num_edges == 30
    for part, own in ((val, in_val), (test, in_test)):
        expected = [pair for pair in pairs(graph[EDGE].edge_index) if pair[at] in own]
        assert pairs(part[EDGE].edge_label_index) == expected


def test_cold_start_split_is_seeded_and_refuses_bad_arguments():
    graph = pyg_rec.read_interactions(LOG, verbose=False)
    first, again, other = (
        pairs(ColdStartSplit(seed=seed)(graph)[2][EDGE].edge_label_index) for seed in (0, 0, 1)
    )
    assert first == again != other
    with pytest.raises(ValueError, match="leave none of the 20 items"):
        ColdStartSplit(val=0, test=0.99)(graph)
    with pytest.raises(ValueError, match="did you mean 'item'"):
        ColdStartSplit("items")
