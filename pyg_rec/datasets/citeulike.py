"""CiteULike-a, a benchmark for cold-start items."""

from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice
from pyg_rec.data.graph import ITEM, build_graph, set_edges, with_labels
from pyg_rec.data.ids import IdMap
from pyg_rec.datasets.base import RESEARCH_TERMS, InteractionDataset, Transform, add_table
from pyg_rec.datasets.download import GITHUB, Folder, Source, fetch

_PREFIXES = {"cold": ["cold_item"], "warm": ["warm"], "all": ["cold_item", "warm"]}


class CiteULike(InteractionDataset):
    """Load CiteULike-a, a cold-start benchmark of 5,551 users' libraries of 16,980 articles.

    The split is that of the `"ALDI" <https://doi.org/10.1145/3539618.3591732>`_ paper. A fifth of
    the articles have no training edge, and ``dataset.cold_items`` lists their ids. The paper ranks
    only those, so pass ``items=dataset.cold_items`` to ``evaluate`` to compare with its figures.
    ``published_split()`` returns the training and test graphs of ``splits()``.

    Args:
        root: The folder that holds ``citeulike-a/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.
        features: Whether the items have their ``title`` as a text feature.

    Example:
        >>> from pyg_rec.datasets import CiteULike
        >>> dataset = CiteULike()  # downloads on first use
        >>> dataset[0]["item"].num_nodes, len(dataset.cold_items)
        (16980, 3396)
    """

    citation = (
        "Wang and Blei, Collaborative Topic Modeling for Recommending Scientific Articles, KDD "
        "2011; Wang, Chen and Li, IJCAI 2013. Split: Huang et al., Aligning Distillation for "
        "Cold-start Item Recommendation, SIGIR 2023."
    )
    terms = RESEARCH_TERMS
    _source = Source(
        "citeulike-a",
        f"{GITHUB}/zfnWong/ALDI/87f9fe369427402bd989728c4d27b543b2d19cd4/data/CiteULike",
        {
            "warm_emb.csv": "d79b02d3a3232321973b3a2f9f32dbf56ade7f9093c16f0da592aa3a0d7870f6",
            "warm_val.csv": "4835073fbf00edd4584723853f63414eb705af54805085ab28c88f930e32a29a",
            "warm_test.csv": "da03704c86b9b09d9fef8aecfbc5ac21f0d0ba01038d38137916b222e94c4e10",
            "cold_item_val.csv": "ee3516b2577856536ef43160dc79134e8ce9ef2bca4345af514b5ae888e3a164",
            "cold_item_test.csv": (
                "c3a6975c1656af699de01bae28a7789fa9559b0a3d8b3b7611fc2c47619cef90"
            ),
        },
    )
    _titles = Source(
        "citeulike-a",
        f"{GITHUB}/ericproffitt/TopicModelsVB.jl/a91ae62af7fac40d27eb4776be8c79c59bac96b7/"
        "datasets/citeu",
        {"citeutitles.txt": "bd4a62711f732185595348c06e6a5baa470e1ee4f61b981f13b25e1822d1e7ed"},
    )

    def __init__(
        self,
        root: Folder | None = None,
        *,
        transform: Transform | None = None,
        features: bool = True,
    ) -> None:
        raw = fetch(self._source, root)
        self._pairs = {
            name.removesuffix(".csv"): torch.tensor(pd.read_csv(raw / name).to_numpy().T)
            for name in self._source.sha256
        }
        last_ids = torch.cat(list(self._pairs.values()), dim=1).amax(dim=1)
        users, items = (IdMap(np.arange(last + 1)) for last in last_ids.tolist())
        graph = build_graph(self._pairs["warm_emb"].contiguous(), users, items)
        if features:
            (name,) = self._titles.sha256
            # Not splitlines, which also cuts at the control characters in some titles.
            lines = (fetch(self._titles, root) / name).read_bytes().decode().split("\n")
            add_table(graph, ITEM, pd.DataFrame({"title": lines}), {"title": "text"})
        cold = torch.cat([self._pairs[f"cold_item_{part}"][1] for part in ("val", "test")])
        self.cold_items: list[int] = cold.unique().tolist()
        super().__init__(graph, folder=raw.parent, transform=transform)
        self._test = self.splits()[2]

    def splits(
        self, items: Literal["cold", "warm", "all"] = "cold"
    ) -> tuple[HeteroData, HeteroData, HeteroData]:
        """Return the published training, validation and test graphs.

        Args:
            items: Which items' held-out pairs are the labels: the ``"cold"`` items, which have no
                training edge, the other ``"warm"`` items, or ``"all"``.

        Returns:
            ``(train, val, test)``. ``val`` and ``test`` have their held-out pairs in
            ``edge_label_index``, and the edges of ``test`` include the validation pairs.

        Example:
            >>> from pyg_rec.data import EDGE
            >>> from pyg_rec.datasets import CiteULike
            >>> train, val, test = CiteULike(features=False).splits()  # downloads on first use
            >>> [part[EDGE].edge_label_index.size(1) for part in (val, test)]
            [19802, 20158]
        """
        check_choice("items", items, _PREFIXES)
        val, test = (
            torch.cat([self._pairs[f"{prefix}_{part}"] for prefix in _PREFIXES[items]], dim=1)
            for part in ("val", "test")
        )
        train, seen = self.get(0), self.get(0)
        edges = torch.cat([self._pairs["warm_emb"], val], dim=1)
        set_edges(seen, {"edge_index": edges, "row_order": torch.arange(edges.size(1))})
        return train, with_labels(train, val), with_labels(seen, test)
