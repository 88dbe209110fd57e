"""What SOURCE and ``--test`` name."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch_geometric.data import HeteroData

from pyg_rec.cli.options import TableOptions
from pyg_rec.data import read_interactions
from pyg_rec.datasets import SplitFolder
from pyg_rec.datasets.catalogue import NAMES, named_dataset


@dataclass(frozen=True)
class Loaded:
    """A training graph and, if there is one, its test graph and what to call that."""

    graph: HeteroData
    test: HeteroData | None = None
    test_name: str = ""


def load_source(source: str, test: str | None, table: TableOptions, *, quiet: bool) -> Loaded:
    loaded = _load(source, table, quiet, flags_are_used=test is not None)
    if test is None:
        return loaded
    # The k-core shapes what is trained on; a test table is too sparse to have one.
    options = replace(table, min_interactions=None).given()
    held_out = read_interactions(test, verbose=not quiet, **options)
    return Loaded(loaded.graph, held_out, "the given test split")


def _load(source: str, table: TableOptions, quiet: bool, flags_are_used: bool) -> Loaded:
    path = Path(source).expanduser()
    is_split_folder = (path / "train.txt").is_file()
    if path.is_file() or (path.exists() and not is_split_folder and source.lower() not in NAMES):
        return Loaded(read_interactions(path, verbose=not quiet, **table.given()))
    if not is_split_folder and source.lower() not in NAMES:
        raise FileNotFoundError(
            f"{source!r} is no file, folder or dataset; the datasets are {', '.join(NAMES)}"
        )
    unused = replace(table, ordered=False).given()
    if unused and not flags_are_used:
        raise ValueError(f"{next(iter(unused))}= applies to a table, and {source!r} is a dataset")
    dataset = SplitFolder(path) if is_split_folder else named_dataset(source.lower())
    graph, test = dataset.published_split() if dataset.has_published_split else (dataset[0], None)
    if table.ordered:
        graph.ordered = True
    return Loaded(graph, test, "the published test split")
