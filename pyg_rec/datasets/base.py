"""A dataset of one interaction graph, with its published test split kept apart."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from torch_geometric.data import HeteroData, InMemoryDataset

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.data.ids import IdMap
from pyg_rec.data.reading.node_tables import read_node_table

Transform = Callable[[HeteroData], Any]
RESEARCH_TERMS = (
    "The publisher's copy states no licence that we have checked. Use it for research, cite the "
    "papers, and check the publisher's terms before other use."
)


def add_table(graph: HeteroData, side: str, frame: pd.DataFrame, roles: dict[str, str]) -> None:
    """Attach ``frame``, whose index has the ids, as the features of the graph's known nodes."""
    ids = IdMap.of(graph, side)
    read_node_table(frame[frame.index.isin(ids.ids)].rename_axis(side), side, ids, roles).add_to(
        graph
    )


class InteractionDataset(InMemoryDataset):
    """``dataset[0]`` is the graph to train on, and never holds published test edges.

    There is no ``process`` method on purpose. PyG unpickles its processed files, and parsing
    takes about a second, so without them the folder can be untrusted or read-only.
    """

    def __init__(
        self,
        graph: HeteroData,
        test: HeteroData | None = None,
        *,
        folder: Path | None = None,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(None if folder is None else str(folder), transform)
        self.data = graph
        self._test = test

    @property
    def has_published_split(self) -> bool:
        """Whether the dataset comes with a test split, which ``published_split`` returns."""
        return self._test is not None

    def published_split(self) -> tuple[HeteroData, HeteroData]:
        r"""Return the training and test graphs as their authors published them.

        The dataset's ``transform`` is not applied.

        Returns:
            ``(train, test)``. ``test`` has the held-out pairs in its ``edge_label_index``, and its
            edges are the interactions that a model may see.

        Raises:
            ValueError: If ``has_published_split`` is false.

        Example:
            >>> from pathlib import Path
            >>> from pyg_rec.data import EDGE
            >>> from pyg_rec.datasets import SplitFolder
            >>> _ = Path("train.txt").write_text("0 0 1\n1 1 2\n")
            >>> _ = Path("test.txt").write_text("0 2\n")
            >>> train, test = SplitFolder(".").published_split()
            >>> train[EDGE].num_edges, test[EDGE].edge_label_index.tolist()
            (4, [[0], [2]])
        """
        if self._test is None:
            raise ValueError(
                f"{self!r} has no published split; make one from dataset[0] with RandomSplit, "
                "LeaveOneOutSplit or TimeSplit from pyg_rec.transforms"
            )
        return self.get(0), copy.copy(self._test)

    def __repr__(self) -> str:
        graph = self.get(0)
        users, items = graph_size(graph)
        counts = f"users={users}, items={items}, interactions={graph[EDGE].num_edges}"
        return f"{type(self).__name__}({counts})"
