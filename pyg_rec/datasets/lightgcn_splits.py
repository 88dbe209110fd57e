"""Gowalla and Yelp2018, as the LightGCN authors split them."""

from pyg_rec.datasets.base import InteractionDataset, Transform
from pyg_rec.datasets.download import Folder, Source, fetch
from pyg_rec.datasets.split_folder import read_split

_URL = (
    "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/"
    "947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data"
)
_SPLIT_CITATION = (
    "Split: Wang et al., Neural Graph Collaborative Filtering, SIGIR 2019; He et al., LightGCN: "
    "Simplifying and Powering Graph Convolution Network for Recommendation, SIGIR 2020."
)


class _LightGCNSplit(InteractionDataset):
    _source: Source

    def __init__(self, root: Folder | None = None, *, transform: Transform | None = None) -> None:
        raw = fetch(self._source, root)
        # The test items follow on from the end of each line, so line order stands in for time.
        super().__init__(*read_split(raw, ordered=True), folder=raw.parent, transform=transform)


class Gowalla(_LightGCNSplit):
    """Load the Gowalla check-ins of 29,858 users at 40,981 places.

    The split is that of the `"LightGCN" <https://arxiv.org/abs/2002.02126>`_ paper, with
    810,128 training and 217,242 test interactions. ``dataset[0]`` is the training graph.

    Args:
        root: The folder that holds ``gowalla/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import Gowalla
        >>> train, test = Gowalla().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (29858, 217242)
    """

    citation = f"Cho, Myers and Leskovec, Friendship and Mobility, KDD 2011. {_SPLIT_CITATION}"
    terms = (
        "Commonly stated as: published for research by SNAP, with no explicit licence; cite the "
        "papers. Check the publisher's terms before other use."
    )
    _source = Source(
        "gowalla",
        f"{_URL}/gowalla",
        {
            "train.txt": "7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62",
            "test.txt": "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
        },
    )


class Yelp2018(_LightGCNSplit):
    """Load the Yelp2018 reviews by 31,668 users of 38,048 businesses.

    The split is that of the `"LightGCN" <https://arxiv.org/abs/2002.02126>`_ paper, with
    1,237,259 training and 324,147 test interactions. ``dataset[0]`` is the training graph.

    Args:
        root: The folder that holds ``yelp2018/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pyg_rec.data import EDGE
        >>> from pyg_rec.datasets import Yelp2018
        >>> train, test = Yelp2018().published_split()  # downloads on first use
        >>> train["user"].num_nodes, test[EDGE].edge_label_index.size(1)
        (31668, 324147)
    """

    citation = f"Yelp Inc., Yelp Dataset Challenge 2018. {_SPLIT_CITATION}"
    terms = (
        "Commonly stated as: academic, non-commercial use under the Yelp Dataset terms of use, "
        "with no redistribution. Check the publisher's terms before other use."
    )
    _source = Source(
        "yelp2018",
        f"{_URL}/yelp2018",
        {
            "train.txt": "1e9568725a9e833d0ac3bae01c94cd95367f73b3bb6104fd26b5f65ea5054093",
            "test.txt": "9cd9b37926cd1447a06625ffa7914527573fb097c10cb0bbdb1d1b8ded3742fe",
        },
    )
