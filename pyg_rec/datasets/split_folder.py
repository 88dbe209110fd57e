"""Folders in the ``train.txt`` / ``test.txt`` layout that graph recommender papers publish."""

import re
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count, repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import build_graph, distinct_pairs, pairs_in, with_labels
from pyg_rec.data.ids import IdMap
from pyg_rec.data.reading.columns import matches
from pyg_rec.datasets.base import InteractionDataset, Transform
from pyg_rec.datasets.download import Folder

# Only text that an int64 prints back unchanged, so "007" stays text.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class SplitFolder(InteractionDataset):
    r"""Load a folder with a ``train.txt`` and, optionally, a ``test.txt``, as papers publish them.

    Each line of a file reads ``user item item ...``. The files are read anew each time, and nothing
    is written. Ids are integers if all of them are written as plain integers, and otherwise text. A
    pair that is in both files is left out of the training graph, with a warning.

    Args:
        folder: The folder that holds the files.
        ordered: Whether each line lists its items from earliest to latest.
        transform: A function that is applied to the graph on each access to ``dataset[0]``.

    Example:
        >>> from pathlib import Path
        >>> from pyg_rec.datasets import SplitFolder
        >>> _ = Path("train.txt").write_text("ann tea jam\nbob tea\n")
        >>> SplitFolder(".")
        SplitFolder(users=2, items=2, interactions=3)
    """

    def __init__(
        self, folder: Folder, *, ordered: bool = False, transform: Transform | None = None
    ) -> None:
        path = Path(folder).expanduser()
        super().__init__(*read_split(path, ordered=ordered), transform=transform)


def read_split(folder: Path, *, ordered: bool) -> tuple[HeteroData, HeteroData | None]:
    """The training graph and, if ``test.txt`` has any pairs, the test graph."""
    train_file, test_file = folder / "train.txt", folder / "test.txt"
    if not train_file.is_file():
        raise FileNotFoundError(
            f"{train_file} does not exist; give a folder with a train.txt whose lines read "
            "'user item item ...'"
        )
    user_codes: dict[str, int] = defaultdict(count().__next__)
    item_codes: dict[str, int] = defaultdict(count().__next__)
    train = _read_lines(train_file, user_codes, item_codes)
    test = _read_lines(test_file, user_codes, item_codes) if test_file.exists() else train[:, :0]
    if train.size(1) == 0:
        raise ValueError(
            f"{train_file} holds no interactions; its lines must read 'user item item ...', "
            "with spaces, tabs or commas between the ids"
        )
    (users, user_indices), (items, item_indices) = _id_map(user_codes), _id_map(item_codes)
    for pairs in (train, test):
        pairs[0], pairs[1] = user_indices[pairs[0]], item_indices[pairs[1]]

    if (in_both := pairs_in(train, test, len(items))).any():
        warnings.warn(
            f"{int(in_both.sum())} pairs of {train_file} are also in test.txt, and are left out "
            "of the training graph",
            stacklevel=3,
        )
        train = train[:, ~in_both]
    graph = build_graph(train, users, items, ordered=ordered)
    return graph, with_labels(graph, distinct_pairs(test, len(items))) if test.size(1) else None


def read_pairs(path: Path) -> HeteroData:
    """Read one more file of the same layout, such as ``valid.txt``, as a graph of its own."""
    user_codes: dict[str, int] = defaultdict(count().__next__)
    item_codes: dict[str, int] = defaultdict(count().__next__)
    pairs = _read_lines(path.expanduser(), user_codes, item_codes)
    if pairs.size(1) == 0:
        raise ValueError(f"{path} holds no interactions; its lines must read 'user item item ...'")
    return build_graph(pairs, IdMap(list(user_codes)), IdMap(list(item_codes)), ordered=False)


def _read_lines(path: Path, user_codes: dict[str, int], item_codes: dict[str, int]) -> Tensor:
    """A (user code, item code) column for each item in the file. New ids get the next code."""
    users, items = array("q"), array("q")
    widths: Counter[int] = Counter()
    for user, *line_items in _split_lines(path):
        users.extend(repeat(user_codes[user], len(line_items)))
        items.extend(map(item_codes.__getitem__, line_items))
        widths[len(line_items)] += 1
    pairs = torch.from_numpy(np.stack([np.asarray(users), np.asarray(items)]))
    if len(widths) == 1 and min(widths) > 1 and len(pairs[0].unique()) < widths.total():
        raise ValueError(
            f"{path} has {min(widths) + 1} columns and several lines for one user, so its last "
            "columns look like ratings or times, not items; read it as a table, with "
            "pyg_rec.read_interactions"
        )
    return pairs


def _split_lines(path: Path) -> Iterator[list[str]]:
    """The ids on each line, without comments or a header. Commas count as spaces."""
    try:
        with path.open(encoding="utf-8-sig") as lines:
            rows = (line.replace(",", " ").split() for line in lines if not line.startswith("# "))
            for number, row in enumerate(filter(None, rows)):
                if number or not (row[1:] and matches(row[:1], "user")):
                    yield row
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error


def _id_map(codes: dict[str, int]) -> tuple[IdMap, Tensor]:
    """The ids, and each code's index. Integers are sorted, so ids 0 to n - 1 are the indices."""
    if not all(map(_PLAIN_INTEGER.fullmatch, codes)):
        return IdMap(list(codes)), torch.arange(len(codes))
    ids, indices = torch.tensor([int(text) for text in codes]).unique(return_inverse=True)
    return IdMap(ids), indices
