"""MovieLens ratings as interactions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_number
from pyg_rec.data.graph import ITEM, USER, build_graph, with_labels
from pyg_rec.data.ids import IdMap
from pyg_rec.datasets.base import InteractionDataset, Transform, add_table
from pyg_rec.datasets.download import Folder, fetch
from pyg_rec.datasets.movielens_files import SOURCES, USER_FILES, read_edition, read_ncf, read_users

_MOVIE_ROLES = {"title": "text", "genres": "tags", "year": "number"}
_USER_ROLES = dict.fromkeys(("gender", "occupation", "region"), "category")


class MovieLens(InteractionDataset):
    """Load an edition of the `MovieLens <https://grouplens.org/datasets/movielens/>`_ ratings.

    Each rating is one interaction with a ``time``. The rating's value is not used as a weight.
    ``graph["item"].x`` marks each movie's genres, and ``dataset.genres`` names its columns.

    The edition ``"1m-ncf"`` has no genres. It is the leave-one-out split of the `"Neural
    Collaborative Filtering" <https://arxiv.org/abs/1708.05031>`_ paper, and its test graph has the
    authors' 99 negatives for each user, with the label 0. The negatives are kept as published,
    although those of 156 users include the held-out item.

    Args:
        name: ``"100k"``, ``"1m"``, ``"latest-small"`` or ``"1m-ncf"``, with or without the prefix
            ``"ml-"``.
        root: The folder that holds ``ml-<name>/raw``, where missing files are downloaded to. By
            default, ``$PYG_REC_DATA``, or else ``pyg_rec`` in the user's cache folder.
        min_rating: Leave out lower ratings, and the users and movies that then have none.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.
        features: Whether the movies have the features ``title``, ``genres`` and ``year``. In
            ``"100k"`` and ``"1m"`` the users then have ``gender``, ``age``, ``occupation`` and
            ``region``, which is the first digit of their postal code.

    Example:
        >>> from pyg_rec.datasets import MovieLens
        >>> dataset = MovieLens("100k")  # downloads on first use
        >>> dataset
        MovieLens(users=943, items=1682, interactions=100000)
        >>> list(dataset[0]["item"].x.shape)
        [1682, 19]
    """

    citation = (
        "Harper and Konstan, The MovieLens Datasets: History and Context, ACM TiiS 5(4), 2015, "
        "doi:10.1145/2827872."
    )
    terms = (
        "Research use, with acknowledgement and no implied endorsement. No redistribution and no "
        "commercial use without permission from GroupLens."
    )

    def __init__(
        self,
        name: str = "100k",
        root: Folder | None = None,
        *,
        min_rating: float | None = None,
        transform: Transform | None = None,
        features: bool = False,
    ) -> None:
        self.name = str(name).lower().removeprefix("ml-")
        check_choice("MovieLens name", self.name, SOURCES)
        if min_rating is not None:
            check_number("min_rating", min_rating, zero=True)
            if self.name == "1m-ncf":
                raise ValueError(
                    f"min_rating={min_rating!r} would change the published split of '1m-ncf'; "
                    "use '1m' with LeaveOneOutSplit"
                )
        if features and self.name == "1m-ncf":
            raise ValueError(
                "features=True does not apply to '1m-ncf', whose authors renumbered the movies; "
                "use '1m' with LeaveOneOutSplit"
            )
        raw = fetch(SOURCES[self.name], root)

        self.genres: tuple[str, ...] = ()
        if self.name == "1m-ncf":
            graph, test = _ncf_split(raw)
            self.citation += " Split: He et al., Neural Collaborative Filtering, WWW 2017."
        else:
            ratings, titles, genres = read_edition(self.name, raw)
            graph, test = _rated_graph(ratings, genres, min_rating or 0), None
            self.genres = tuple(genres.columns)
            if features:
                add_table(graph, ITEM, _movies(titles, genres), _MOVIE_ROLES)
            if features and self.name in USER_FILES:
                fetch(replace(SOURCES[self.name], sha256=USER_FILES[self.name]), root)
                age = {"age": "category" if self.name == "1m" else "number"}  # 1m has age groups.
                add_table(graph, USER, read_users(self.name, raw), _USER_ROLES | age)
        if self.name == "latest-small":
            self.terms = (
                "Research use, with acknowledgement. May be redistributed under the same "
                "conditions. No commercial use without permission from GroupLens."
            )
        super().__init__(graph, test, folder=raw.parent, transform=transform)


def _movies(titles: pd.Series, genres: pd.DataFrame) -> pd.DataFrame:
    named = genres.drop(columns=["unknown", "(no genres listed)"], errors="ignore")
    tags = [list(named.columns[flags]) for flags in named.to_numpy(bool)]
    year = titles.str.extract(r"\((\d{4})\)[^(]*$", expand=False)
    return pd.DataFrame({"title": titles, "genres": tags, "year": year})


def _rated_graph(ratings: pd.DataFrame, genres: pd.DataFrame, min_rating: float) -> HeteroData:
    if min_rating > (best := ratings["rating"].max()):
        raise ValueError(f"min_rating={min_rating!r} keeps nothing: the highest rating is {best}")
    ratings = ratings[ratings["rating"] >= min_rating]
    user_indices, user_ids = pd.factorize(ratings["user"], sort=True)
    item_indices, item_ids = pd.factorize(ratings["item"], sort=True)
    graph = build_graph(
        torch.from_numpy(np.stack([user_indices, item_indices])),
        IdMap(user_ids),
        IdMap(item_ids),
        time=torch.tensor(ratings["time"].to_numpy()),
    )
    graph[ITEM].x = torch.tensor(genres.loc[item_ids].to_numpy(np.float32)).contiguous()
    return graph


def _ncf_split(raw: Path) -> tuple[HeteroData, HeteroData]:
    ratings, held_out, negatives = read_ncf(raw)
    edges = torch.tensor(ratings[["user", "item"]].to_numpy().T)
    # The ids count from 0, and some movies occur only in the test files.
    last_ids = torch.stack([pairs.amax(dim=1) for pairs in (edges, held_out, negatives)]).amax(0)
    users, items = (IdMap(np.arange(last + 1)) for last in last_ids.tolist())
    graph = build_graph(edges, users, items, time=torch.tensor(ratings["time"].to_numpy()))
    return graph, with_labels(graph, held_out, negatives)
