"""What SOURCE and ``--test`` name."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch_geometric.data import HeteroData

from pyg_rec.cli.messages import tell, with_flags
from pyg_rec.cli.options import TableOptions
from pyg_rec.data import read_interactions
from pyg_rec.data.reading.report import describe
from pyg_rec.datasets import SplitFolder
from pyg_rec.datasets.catalogue import NAMES, named_dataset
from pyg_rec.storage.file import looks_stored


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
    held_out = read_table(test, replace(table, min_interactions=None), quiet=quiet)
    return Loaded(loaded.graph, held_out, "the given test split")


def read_table(path: str | Path, table: TableOptions, *, quiet: bool) -> HeteroData:
    if is_stored(path):
        raise ValueError(f"{str(path)!r} is a model or a checkpoint, and a table is needed here")
    graph = read_interactions(path, verbose=False, **table.given())
    if not quiet:
        tell(with_flags(describe(graph)))
    return graph


def is_stored(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return path.is_file() and looks_stored(path)


def _load(source: str, table: TableOptions, quiet: bool, flags_are_used: bool) -> Loaded:
    path = Path(source).expanduser()
    is_split_folder = (path / "train.txt").is_file()
    if path.is_file() or (path.exists() and not is_split_folder and source.lower() not in NAMES):
        return Loaded(read_table(path, table, quiet=quiet))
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
