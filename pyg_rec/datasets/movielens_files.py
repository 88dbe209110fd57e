"""The files of each MovieLens edition, and how to parse them."""

from csv import QUOTE_NONE
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec.datasets.download import Source

_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_NCF = (
    "https://raw.githubusercontent.com/hexiangnan/neural_collaborative_filtering/"
    "4aab159e81c44b062c091bdaed0ab54ac632371f/Data"
)
SOURCES = {
    "100k": Source(
        "ml-100k",
        f"{_GROUPLENS}/ml-100k.zip",
        {
            "u.data": "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490",
            "u.item": "553841ebc7de3a0fd0d6b62a204ea30c1e651aacfb2814c7a6584ac52f2c5701",
            "u.genre": "9757e0d3e6b298159a80dd48eaf938114690e911e39af97a76949ef1663610bb",
        },
    ),
    "1m": Source(
        "ml-1m",
        f"{_GROUPLENS}/ml-1m.zip",
        {
            "ratings.dat": "506d64ca44484487c11dc2d9a28de5c54948213e6b96285e298afe28d6ea4e0f",
            "movies.dat": "0140fc2356357c1a851d0f52e893a1e4d3696df632c4141cea8d5bc3d621f0b9",
        },
    ),
    "latest-small": Source(
        "ml-latest-small",
        f"{_GROUPLENS}/ml-latest-small.zip",
        {
            "ratings.csv": "aa289ca83157595d0df6aea1be6a4ded676ddc4385472e8313a8ed9805352646",
            "movies.csv": "5a5f32dd9bb3797b8e728a1b98958789d2b13f294a69fdfbc5727f8a9611aa07",
        },
        stable=False,
    ),
    "1m-ncf": Source(
        "ml-1m-ncf",
        _NCF,
        {
            "ml-1m.train.rating": (
                "7fb2920a6977c7e6f16517e76ffabebca7b5558a8189436e2c37bbb824532cd7"
            ),
            "ml-1m.test.rating": "231ae11eb060b643a8c58c063cd17ffc743b54f569afb073d1abb6cf126b88b5",
            "ml-1m.test.negative": (
                "127853228a76b7d21c0481e8ef8d00dd009cd5c88670dbdd9e9debfdb9f93de4"
            ),
        },
    ),
}
USER_FILES = {
    "100k": {"u.user": "f120e114da2e8cf314fd28f99417c94ae9ddf1cb6db8ce0e4b5995d40e90e62c"},
    "1m": {"users.dat": "1dc3a95300cb19f7c10e027daf29b8cdf1d908dab65b5edfb45950aa389a10a3"},
}
_COLUMNS = ["user", "item", "rating", "time"]


def read_edition(name: str, raw: Path) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """The ratings; and by movie id, the titles and a 0/1 table of genres."""
    if name == "100k":
        genres = pd.read_csv(raw / "u.genre", sep="|", header=None)[0].tolist()
        movies = pd.read_csv(
            raw / "u.item",
            sep="|",
            header=None,
            index_col=0,
            encoding="latin-1",
            quoting=QUOTE_NONE,
        )
        flags = movies.iloc[:, -len(genres) :].set_axis(genres, axis=1)
        return pd.read_csv(raw / "u.data", sep="\t", names=_COLUMNS), movies[1], flags
    if name == "1m":
        # Only pandas' slow parser takes "::". Ratings hold no other colon, unlike titles.
        ratings = pd.read_csv(raw / "ratings.dat", sep=":", header=None, usecols=[0, 2, 4, 6])
        movies = pd.read_csv(
            raw / "movies.dat",
            sep="::",
            header=None,
            index_col=0,
            encoding="latin-1",
            engine="python",
        )
    else:
        ratings = pd.read_csv(raw / "ratings.csv")
        movies = pd.read_csv(raw / "movies.csv", index_col=0)
    flags = movies.iloc[:, -1].str.get_dummies("|")
    return ratings.set_axis(_COLUMNS, axis=1), movies.iloc[:, 0], flags


def read_users(name: str, raw: Path) -> pd.DataFrame:
    """The users' attributes, by id."""
    (file,) = USER_FILES[name]
    separator, first = ("|", ["age", "gender"]) if name == "100k" else ("::", ["gender", "age"])
    rows = [line.split(separator) for line in (raw / file).read_text("ascii").splitlines()]
    users = pd.DataFrame(rows, columns=["user", *first, "occupation", "zip"])
    users["region"] = users.pop("zip").str.extract(r"^(\d)", expand=False)
    return users.set_index(users.pop("user").astype(int))


def read_ncf(raw: Path) -> tuple[pd.DataFrame, Tensor, Tensor]:
    """The training ratings from earliest to latest, the test pairs, and the negative pairs."""
    train = pd.read_csv(raw / "ml-1m.train.rating", sep="\t", names=_COLUMNS)
    test = pd.read_csv(raw / "ml-1m.test.rating", sep="\t", names=_COLUMNS)
    # Line n is "(user,item)" of test row n, and then that user's negatives.
    items = pd.read_csv(raw / "ml-1m.test.negative", sep="\t", header=None, index_col=0).to_numpy()
    negatives = np.stack([test["user"].to_numpy().repeat(items.shape[1]), items.ravel()])
    # The file lists each user's latest rating first, so in a tie the earlier row is the later.
    train = train[::-1].sort_values("time", kind="stable")
    return train, torch.tensor(test[["user", "item"]].to_numpy().T), torch.from_numpy(negatives)
