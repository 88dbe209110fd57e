"""The interaction graph: a plain ``HeteroData`` with fixed names.

================================  ==========================================================
``graph[EDGE].edge_index``        distinct (user, item) pairs that may be seen
``graph[EDGE].row_order``         the source row of each pair's first occurrence
``graph[EDGE].time``              optional: its first time
``graph[EDGE].edge_weight``       optional: the sum of its weights
``graph[EDGE].edge_label_index``  optional: pairs to predict, where ``edge_label`` is 1
``graph[REV_EDGE]``               the same edges and attributes, from item to user
``graph.ordered``                 whether ``time``, or else ``row_order``, is chronological
``graph[USER, kind, ITEM]``       optional: each row of one event type, with ``is_target``
``graph.repeats``                 optional: whether repeat purchases are predicted
``graph.split_at_random``         optional: it is ordered, but its held-out pairs are random
================================  ==========================================================
"""

from pyg_rec.data.graph.building import (
    build_graph,
    check_times,
    has_summed_weights,
    is_merged,
    merge_repeats,
)
from pyg_rec.data.graph.edges import edge_bytes, graph_on, keep_edges, set_edges, with_edge_index
from pyg_rec.data.graph.events import (
    MAX_KINDS,
    UNNAMED,
    Task,
    all_rows,
    baskets,
    build_log,
    event_types,
    from_rows,
    has_log,
    joined_rows,
    rows_in_terms_of,
    without_log,
)
from pyg_rec.data.graph.labels import (
    has_labels,
    negative_pairs,
    positive_pairs,
    positives_are_edges,
    with_labels,
    without_labels,
)
from pyg_rec.data.graph.pairs import distinct_pairs, pair_keys, pairs_in, same_pairs, take_pairs
from pyg_rec.data.graph.schema import (
    EDGE,
    ITEM,
    LABEL_KEYS,
    REV_EDGE,
    USER,
    chronology,
    empty_graph,
    graph_size,
    is_ordered,
    predicts_future,
)

__all__ = [
    "EDGE",
    "ITEM",
    "LABEL_KEYS",
    "MAX_KINDS",
    "REV_EDGE",
    "UNNAMED",
    "USER",
    "Task",
    "all_rows",
    "baskets",
    "build_graph",
    "build_log",
    "check_times",
    "chronology",
    "distinct_pairs",
    "edge_bytes",
    "empty_graph",
    "event_types",
    "from_rows",
    "graph_on",
    "graph_size",
    "has_labels",
    "has_log",
    "has_summed_weights",
    "is_merged",
    "is_ordered",
    "joined_rows",
    "keep_edges",
    "merge_repeats",
    "negative_pairs",
    "pair_keys",
    "pairs_in",
    "positive_pairs",
    "positives_are_edges",
    "predicts_future",
    "rows_in_terms_of",
    "same_pairs",
    "set_edges",
    "take_pairs",
    "with_edge_index",
    "with_labels",
    "without_labels",
    "without_log",
]
