"""Published and synthetic interaction graphs, as PyG datasets."""

from pyg_rec.datasets.citeulike import CiteULike
from pyg_rec.datasets.lightgcn_splits import Gowalla, Yelp2018
from pyg_rec.datasets.logs import AmazonBeauty, AmazonToys, TaFeng, Taobao
from pyg_rec.datasets.movielens import MovieLens
from pyg_rec.datasets.split_folder import SplitFolder
from pyg_rec.datasets.synthetic import SyntheticCommunities

__all__ = [
    "AmazonBeauty",
    "AmazonToys",
    "CiteULike",
    "Gowalla",
    "MovieLens",
    "SplitFolder",
    "SyntheticCommunities",
    "TaFeng",
    "Taobao",
    "Yelp2018",
]
