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
    r"""The `MovieLens <https://grouplens.org/datasets/movielens/>`_ ratings. Each is one
    interaction with a :obj:`time`; its value is not a weight.

    :obj:`graph["item"].x` marks each movie's genres, which :obj:`dataset.genres` names.
    :obj:`"1m-ncf"` has no genres. It is the leave-one-out split of the `"Neural Collaborative
    Filtering" <https://arxiv.org/abs/1708.05031>`_ paper, and its test graph carries the authors'
    99 negatives for each user with the label 0. The lists are kept as published: those of 156
    users contain the held-out item.

    Args:
        name (str, optional): :obj:`"100k"`, :obj:`"1m"`, :obj:`"latest-small"` or
            :obj:`"1m-ncf"`, with or without the prefix :obj:`"ml-"`. (default: :obj:`"100k"`)
        root (str or Path, optional): The folder that holds :obj:`ml-<name>/raw`.
            (default: :obj:`$PYG_REC_DATA`, or else the user's cache folder)
        min_rating (float, optional): Drops lower ratings, and the users and movies that have no
            other. (default: :obj:`None`)
        transform (callable, optional): Applied to the graph on every access.
            (default: :obj:`None`)
        features (bool, optional): Whether the movies have a table of their :obj:`title`,
            :obj:`genres` and :obj:`year`. In :obj:`"100k"` and :obj:`"1m"` the users then have one
            too, of :obj:`gender`, :obj:`age`, :obj:`occupation` and :obj:`region`, which is the
            first digit of their postal code. (default: :obj:`False`)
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
