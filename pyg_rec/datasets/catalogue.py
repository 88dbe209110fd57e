"""The datasets that the command line knows by name."""

from collections.abc import Callable
from functools import partial

from pyg_rec._checks import check_choice
from pyg_rec.datasets.base import InteractionDataset
from pyg_rec.datasets.citeulike import CiteULike
from pyg_rec.datasets.lightgcn_splits import Gowalla, Yelp2018
from pyg_rec.datasets.logs import AmazonBeauty, AmazonToys, TaFeng, Taobao
from pyg_rec.datasets.movielens import MovieLens
from pyg_rec.datasets.movielens_files import SOURCES
from pyg_rec.datasets.synthetic import SyntheticCommunities

_LOADERS: dict[str, Callable[[], InteractionDataset]] = {
    **{source.name: partial(MovieLens, edition) for edition, source in SOURCES.items()},
    "gowalla": Gowalla,
    "yelp2018": Yelp2018,
    "amazon-beauty": AmazonBeauty,
    "amazon-toys": AmazonToys,
    "tafeng": TaFeng,
    "taobao": Taobao,
    "citeulike-a": CiteULike,
    "synthetic": SyntheticCommunities,
}
NAMES = tuple(_LOADERS)


def named_dataset(name: str) -> InteractionDataset:
    check_choice("dataset", name, NAMES)
    return _LOADERS[name]()
