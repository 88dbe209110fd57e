"""What SOURCE, ``--test`` and ``--test-from`` name."""

import warnings
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from torch_geometric.data import HeteroData

from pyg_rec.cli.messages import tell, with_flags
from pyg_rec.cli.options import TableOptions
from pyg_rec.data import EDGE, read_interactions
from pyg_rec.data.graph import ITEM, USER, keep_edges, without_labels
from pyg_rec.data.ids import IdMap
from pyg_rec.data.reading.report import describe
from pyg_rec.datasets import SplitFolder
from pyg_rec.datasets.catalogue import NAMES, named_dataset
from pyg_rec.storage.file import looks_stored
from pyg_rec.transforms import KCore, TimeSplit


@dataclass(frozen=True)
class Loaded:
    """All that may be trained on and, if there is one, a test graph and what to call that.

    ``train`` is ``graph`` itself, unless the test graph was cut out of it.
    """

    graph: HeteroData
    train: HeteroData
    test: HeteroData | None = None
    test_name: str = ""


def load_source(
    source: str,
    table: TableOptions,
    *,
    test: str | None = None,
    test_from: datetime | None = None,
    quiet: bool,
    to_fit: bool = False,
) -> Loaded:
    if test is not None and test_from is not None:
        raise ValueError("--test and --test-from both say what to measure on; give one of them")
    loaded = _load(source, table, quiet, to_fit, flags_are_used=test is not None)
    if test_from is not None:
        return _cut_at(test_from, loaded, table)
    if test is None:
        return loaded
    held_out = read_table(test, table, quiet=quiet)
    return replace(loaded, test=held_out, test_name="the given test split")


def read_table(
    path: str | Path, table: TableOptions, *, quiet: bool, to_fit: bool = False
) -> HeteroData:
    """A table that is not ``to_fit`` holds new or held-out rows."""
    if is_stored(path):
        raise ValueError(f"{str(path)!r} is a model or a checkpoint, and a table is needed here")
    if table.min_interactions is not None and not to_fit:  # Such rows are too sparse for a k-core.
        table = replace(table, min_interactions=None)
        if not quiet:
            tell(f"note: --min-interactions is for a table to fit, so it is not applied to {path}")
    graph = read_interactions(path, verbose=False, **table.given())
    if not to_fit:  # Its advice is about validation.
        graph.read_report.pop("unused_time_column", None)
    if not quiet:
        tell(with_flags(describe(graph)))
    return graph


def is_stored(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return path.is_file() and looks_stored(path)


def _load(
    source: str, table: TableOptions, quiet: bool, to_fit: bool, flags_are_used: bool
) -> Loaded:
    path = Path(source).expanduser()
    is_split_folder = (path / "train.txt").is_file()
    if path.is_file() or (path.exists() and not is_split_folder and source.lower() not in NAMES):
        graph = read_table(path, table, quiet=quiet, to_fit=to_fit)
        return Loaded(graph, graph)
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
    return Loaded(graph, graph, test, "the published test split")


def _cut_at(moment: datetime, loaded: Loaded, table: TableOptions) -> Loaded:
    if loaded.test is not None:
        raise ValueError("--test-from does not apply: this source has a test split of its own")
    if "time" not in loaded.graph[EDGE]:
        raise ValueError("--test-from needs the rows' times; name their column with --time")
    try:
        train, _, test = TimeSplit(val=0.0, test=moment)(loaded.graph)
    except ValueError as error:
        raise ValueError(str(error).replace("test=", "--test-from ")) from error
    if table.min_interactions is not None:  # Again, lest later rows decide who is trained on.
        train = _own_core(without_labels(train), table.min_interactions)
    if table.weight is not None and "merged_repeats" in loaded.graph.read_report:
        warnings.warn(
            "a pair's weight is summed over all its rows, so repeats after --test-from count in "
            "the model that is measured; to rule that out, give the later rows as --test",
            stacklevel=2,
        )
    return Loaded(loaded.graph, train, test, f"the rows from {moment}".removesuffix(" 00:00:00"))


def _own_core(past: HeteroData, k: int) -> HeteroData:
    """Every node stays, since Ctrl-C puts the weights of this fit on the whole graph."""
    try:
        core = KCore(k)(past)
    except ValueError as error:
        raise ValueError(f"among the rows before --test-from, {error}") from error
    has_user, has_item = (
        IdMap.of(core, side).indices(IdMap.of(past, side).ids) >= 0 for side in (USER, ITEM)
    )
    users, items = past[EDGE].edge_index
    return keep_edges(past, has_user[users] & has_item[items])
