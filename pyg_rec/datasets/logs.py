"""Published tasks beyond plain interactions: the next item, the next basket, the next purchase."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from pyg_rec.data import read_interactions
from pyg_rec.data.graph import EDGE, ITEM, USER, with_labels, without_labels
from pyg_rec.data.ids import IdMap
from pyg_rec.datasets.base import RESEARCH_TERMS, InteractionDataset, Transform, add_table
from pyg_rec.datasets.download import GITHUB, Folder, Source, fetch
from pyg_rec.transforms import LeaveOneOutSplit

_S3REC = f"{GITHUB}/RUCAIBox/CIKM2020-S3Rec/2a81540ae18615d88ef88227b0c066e5b74781e5/data"


class _LogDataset(InteractionDataset):
    terms = RESEARCH_TERMS
    _source: Source

    def __init__(self, root: Folder | None = None, *, transform: Transform | None = None) -> None:
        raw = fetch(self._source, root)
        super().__init__(*self._split(raw), folder=raw.parent, transform=transform)

    def _split(self, raw: Path) -> tuple[HeteroData, HeteroData]:
        raise NotImplementedError


class _Amazon(_LogDataset):
    citation = (
        "McAuley et al., Image-based Recommendations on Styles and Substitutes, SIGIR 2015. "
        "Sequences: Zhou et al., S3-Rec, CIKM 2020."
    )
    _attributes: ClassVar[dict[str, str]]  # The file of attributes, and its checksum.

    def __init__(
        self,
        root: Folder | None = None,
        *,
        transform: Transform | None = None,
        features: bool = False,
    ) -> None:
        self._has_features = features
        if features:
            fetch(replace(self._source, sha256=self._attributes), root)
        super().__init__(root, transform=transform)

    def _split(self, raw: Path) -> tuple[HeteroData, HeteroData]:
        (name,) = self._source.sha256
        lines = (line.split() for line in (raw / name).read_text("ascii").splitlines())
        rows = [(int(user), int(item)) for user, *items in lines for item in items]
        graph = _graph(rows, ordered=True)
        if self._has_features:
            (name,) = self._attributes
            tags = pd.Series(json.loads((raw / name).read_text("ascii"))).rename(int)
            add_table(graph, ITEM, tags.to_frame("attributes"), {"attributes": "tags"})
        train, _, test = LeaveOneOutSplit(val=False)(graph)
        pairs = test[EDGE].edge_label_index
        is_known = torch.isin(pairs[1], train[EDGE].edge_index[1])
        return without_labels(train), with_labels(test, pairs[:, is_known])


class AmazonBeauty(_Amazon):
    """Load the Amazon reviews by 22,363 users of 12,101 beauty products, a next-item benchmark.

    Each user's reviews are in order, and the last one is held out. As in the published protocol, a
    held-out item that has no training interaction is left out of the test.

    Args:
        root: The folder that holds ``amazon-beauty/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.
        features: Whether the items have the feature ``attributes``, whose tags are the numbers of
            their categories and brands.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import AmazonBeauty
        >>> train, test = AmazonBeauty().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (22363, 22311)
    """

    _attributes: ClassVar = {
        "Beauty_item2attributes.json": (
            "129e40f67486f6877eff0f5318cfa8530ee8ac23d8b0d1de04e1bb7a2ba0b2d4"
        )
    }
    _source = Source(
        "amazon-beauty",
        _S3REC,
        {"Beauty.txt": "226cce9c3105299ca0db9615d7d3fb32b3175e90da43100ae352599f0f0107b8"},
    )


class AmazonToys(_Amazon):
    """Load the Amazon reviews by 19,412 users of 11,924 toys and games, a next-item benchmark.

    It is split in the same way as :class:`AmazonBeauty`.

    Args:
        root: The folder that holds ``amazon-toys/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.
        features: Whether the items have the feature ``attributes``, whose tags are the numbers of
            their categories and brands.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import AmazonToys
        >>> train, test = AmazonToys().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (19412, 19365)
    """

    _attributes: ClassVar = {
        "Toys_and_Games_item2attributes.json": (
            "d371acd25101eedac04afc727626464b7acec770c4eda708705d51eb76eb1ad0"
        )
    }
    _source = Source(
        "amazon-toys",
        _S3REC,
        {"Toys_and_Games.txt": "176c680c688d497598c4a89a03b402c0fe78d795e5db335c2e78dd5f2d778a3f"},
    )


class TaFeng(_LogDataset):
    """Load the Ta-Feng grocery baskets of 13,858 customers, a next-basket benchmark.

    The graph keeps repeat purchases, and each customer's last basket is held out. A purchase's
    ``time`` is the number of its basket among that customer's baskets.

    Args:
        root: The folder that holds ``tafeng/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import TaFeng
        >>> train, test = TaFeng().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (13858, 91322)
    """

    citation = "Ta-Feng. Baskets: Li et al., A Next Basket Recommendation Reality Check, TOIS 2023."
    _source = Source(
        "tafeng",
        f"{GITHUB}/liming-7/A-Next-Basket-Recommendation-Reality-Check/"
        "ca1a58e84189998f971c0b781541d9101ec094f1/jsondata",
        {
            "tafeng_history.json": (
                "86f48475b8c7d234a332258570d2b1119014ffb18d36ce7e725c1365e06e6237"
            ),
            "tafeng_future.json": (
                "9151705916944facbe704b29072ee0ba6968c338d1156cc544c4ab9ce2e7b794"
            ),
        },
    )

    def _split(self, raw: Path) -> tuple[HeteroData, HeteroData]:
        past, future = (json.loads((raw / name).read_text("ascii")) for name in self._source.sha256)
        rows = [
            (int(user), item, number)
            for user in past
            # A list of baskets has a marker at each end.
            for number, basket in enumerate(past[user][1:-1] + future[user][1:-1])
            for item in basket
        ]
        train, _, test = LeaveOneOutSplit(val=False)(_graph(rows, time=2, repeats=True))
        return without_labels(train), test


class Taobao(_LogDataset):
    """Load the Taobao views, carts and purchases of 15,449 users, a multi-behaviour benchmark.

    The event types are ``"view"``, ``"cart"`` and ``"buy"``, which is the target. There are no
    times. One purchase of each user is held out.

    Args:
        root: The folder that holds ``taobao/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import Taobao
        >>> train, test = Taobao().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (15449, 15449)
    """

    citation = "Alibaba Tianchi. Split: Cheng et al., WWW 2023; Lee et al., MULE, CIKM 2024."
    _source = Source(
        "taobao",
        f"{GITHUB}/geonwooko/MULE/52bccb5346a17894170c76ba1619b7c86bb166ee/data/taobao",
        {
            "view.txt": "4374ccacb4a3e6f33afa2d4bab5b40384875ca7907f24447f1942b322c4eebc0",
            "cart.txt": "286b6d61c6b75806044fb421e48e7300c865836abd010c6315001f92f6304bc7",
            "train.txt": "60f963e52d72055c86efebeb960b3be9ff5d0cd3278d76678076a400d0820c7b",
            "test.txt": "5f5b3dd97ea2f8891eec83eb204cf951271ee57ef4ca91bdd8e2a7fc1a16732d",
        },
    )

    def _split(self, raw: Path) -> tuple[HeteroData, HeteroData]:
        *parts, test = (
            pd.read_csv(raw / name, sep=" ", header=None) for name in self._source.sha256
        )
        kinds = zip(parts, ("view", "cart", "buy"), strict=True)
        rows = pd.concat([part.assign(kind=kind) for part, kind in kinds])
        graph = _graph(rows.set_axis(range(3), axis=1), event=2, target="buy")
        pairs = torch.stack(
            [IdMap.of(graph, side).indices(test[at]) for at, side in enumerate((USER, ITEM))]
        )
        return graph, with_labels(graph, pairs[:, (pairs >= 0).all(0)])


def _graph(rows: Any, **arguments: Any) -> HeteroData:
    frame = pd.DataFrame(rows).rename(columns="column {}".format)
    graph = read_interactions(frame, user=0, item=1, verbose=False, **arguments)
    graph.read_options = graph.read_report = None  # They describe no table of the user's.
    return graph
