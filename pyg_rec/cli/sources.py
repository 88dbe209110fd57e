"""Load the data that SOURCE, ``--val``, ``--test`` and ``--test-from`` name."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from torch_geometric.data import HeteroData

from pyg_rec._launch import launched_size
from pyg_rec._wording import argument, named, naming_flags
from pyg_rec.api.holdout import hold_out
from pyg_rec.api.timeline import Timeline
from pyg_rec.cli.messages import as_flags, tell
from pyg_rec.cli.options import HistoryOptions, TableOptions
from pyg_rec.cli.outputs import check_not_read
from pyg_rec.data import EDGE, read_interactions
from pyg_rec.data.graph import positive_pairs, with_labels
from pyg_rec.data.reading.files import rereadable
from pyg_rec.data.reading.report import describe, has_numbered_users
from pyg_rec.data.reading.saved_options import Options, options_for, read_later_rows
from pyg_rec.datasets import SplitFolder
from pyg_rec.datasets.catalogue import NAMES, named_dataset
from pyg_rec.datasets.split_folder import read_pairs
from pyg_rec.storage.file import looks_stored


@dataclass(frozen=True)
class Loaded:
    """A command's data: the whole ``graph``, and its training, test and validation parts.

    ``train`` is ``graph`` itself, unless the test graph was cut out of it. ``test_name`` describes
    the test split in reports. ``repeats`` is ``False`` if ``graph`` keeps its repeated rows only
    until it is cut at a date.
    """

    graph: HeteroData
    train: HeteroData
    test: HeteroData | None = None
    test_name: str = ""
    val: HeteroData | None = None
    repeats: bool | None = None


def load_source(
    source: Sequence[str],
    table: TableOptions,
    *,
    val: str | None = None,
    test: str | None = None,
    test_from: datetime | None = None,
    quiet: bool,
    to_fit: bool = False,
    to_cut: bool = False,
    like: Options | None = None,
) -> Loaded:
    if test is not None and test_from is not None:
        raise ValueError("--test and --test-from both say what to measure on; give one of them")
    if not to_fit and table != table.of_log():
        raise ValueError(
            "a model holds its own tables of items and users, so leave out --items and --users; to "
            "add rows to those tables, run `pyg-rec update`, and to limit the recommended items, "
            "pass --among"
        )
    if "-" in (table.items, table.users) and launched_size() > 1:
        raise ValueError("the ranks cannot share standard input; save the table as a file")
    check_not_read("--val", None if val is None else Path(val), *source, test)
    is_dataset = len(source) == 1 and _is_dataset(source[0])
    val_is_table = val is not None and not (is_dataset and _is_in_split_folder(val, table))
    if is_dataset:
        loaded = _load_dataset(source[0], table, flags_are_used=test is not None or val_is_table)
        if to_fit and val is None and not quiet:
            _note_validation_file(Path(source[0]))
    else:
        # A cut at a date goes through the rows, so they are merged only afterwards.
        rows = replace(table, repeats=True) if to_cut or test_from is not None else table
        graph = read_table(source, rows, quiet=quiet, to_fit=to_fit, like=like)
        loaded = Loaded(graph, graph, repeats=None if rows == table else False)

    def read_held_out(path: str) -> HeteroData:
        like = getattr(loaded.graph, "read_options", None)
        held_out = read_table([path], table.of_log(), quiet=quiet, like=like)
        check_has_users(held_out)
        return held_out

    if test_from is not None:
        loaded = _cut_at(test_from, loaded, table.min_interactions)
    if test is not None:
        loaded = replace(loaded, test=read_held_out(test), test_name="the given test split")
    if val is not None:
        loaded = replace(loaded, val=read_held_out(val) if val_is_table else read_pairs(Path(val)))
    return loaded


def with_test_rows(loaded: Loaded, seed: int) -> Loaded:
    """Hold out test rows if the source has none, and has enough to spare."""
    if loaded.test is not None:
        return loaded
    train, test, name = hold_out(loaded.graph, "full", seed)
    if not positive_pairs(test).size(1):
        return loaded
    return replace(loaded, train=train, test=test, test_name=name)


def read_table(
    paths: Sequence[str | Path],
    table: TableOptions | HistoryOptions,
    *,
    quiet: bool,
    to_fit: bool = False,
    like: Options | None = None,
) -> HeteroData:
    """Read a table to fit or, unless ``to_fit``, a table of new or held-out rows.

    ``like`` records how a model's training table was read, and applies only to later rows.
    """
    for path in paths:
        if is_stored(path):
            raise ValueError(
                f"{str(path)!r} is a model or a checkpoint, but a table is needed here"
            )
        if str(path) == "-" and launched_size() > 1:
            raise ValueError("the ranks cannot share standard input; save the table as a file")
    given, name = table.given(), " ".join(map(str, paths))
    # New or held-out rows are too sparse for a k-core.
    if not to_fit and given.pop("min_interactions", None) is not None and not quiet:
        tell(f"note: --min-interactions applies only to training data, and is ignored for {name}")
    with rereadable(paths[0] if len(paths) == 1 else [*paths]) as source:
        saved = {} if like is None else options_for(source, like, given)
        shown = {key: value for key, value in saved.items() if key != "day_first"}
        if not quiet and shown.keys() - {"user", "item", "rating"}:
            tell(f"note: {name} is read as the model's table was, with {as_flags(shown)}")
        if to_fit:
            graph = read_interactions(source, verbose=False, **given)
        else:
            graph = read_later_rows(source, saved, given)
    if not quiet:
        tell(describe(graph))
    return graph


def check_has_users(held_out: HeteroData) -> None:
    if has_numbered_users(held_out):
        raise ValueError(
            "held-out baskets cannot be matched to users by their row numbers; name a column of "
            "users with --user, or let fit hold out a part of each basket"
        )


def is_stored(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return path.is_file() and looks_stored(path)


def _is_dataset(source: str) -> bool:
    path = Path(source).expanduser()
    if (path / "train.txt").is_file() or (source.lower() in NAMES and not path.is_file()):
        return True
    if path.exists() or source == "-" or glob.escape(source) != source:
        return False
    raise FileNotFoundError(
        f"{source!r} is not a file, a folder or a dataset; the datasets are {', '.join(NAMES)}"
    )


def _is_in_split_folder(name: str, table: TableOptions) -> bool:
    """Whether the file lies beside a ``train.txt``, and so has lines of ``user item item ...``."""
    path = Path(name).expanduser()
    is_beside = path.suffix == ".txt" and path.with_name("train.txt").is_file()
    return is_beside and not table.of_log().given().keys() - {"ordered"}


def _note_validation_file(folder: Path) -> None:
    """Mention a validation file. Using it unasked would let its presence change the results."""
    for file in sorted(folder.expanduser().glob("val*.txt"))[:1]:
        tell(f"note: to validate on {file.name}, pass {argument('val', str(file))}")


def _load_dataset(source: str, table: TableOptions, flags_are_used: bool) -> Loaded:
    path = Path(source).expanduser()
    is_split_folder = (path / "train.txt").is_file()
    unused = {key: value for key, value in table.given().items() if key != "ordered"}
    if flags_are_used:  # A held-out table uses the reading flags, but not --items or --users.
        unused = {key: value for key, value in unused.items() if key not in table.of_log().given()}
    if unused:
        raise ValueError(
            f"{named(next(iter(unused)))} applies to a table, and {source!r} is a dataset; leave "
            "out the flag"
        )
    dataset = SplitFolder(path) if is_split_folder else named_dataset(source.lower())
    graph, test = dataset.published_split() if dataset.has_published_split else (dataset[0], None)
    if table.ordered:
        graph.ordered = True
    return Loaded(graph, graph, test, "the published test split")


def _cut_at(moment: datetime, loaded: Loaded, min_interactions: int | None) -> Loaded:
    if loaded.test is not None:
        raise ValueError(
            "--test-from does not apply: this source has a test split of its own; leave out the "
            "flag"
        )
    if "time" not in loaded.graph[EDGE]:
        raise ValueError("--test-from needs the rows' times; name their column with --time")
    with naming_flags(cuts="--test-from"):
        timeline = Timeline(loaded.graph, moment, None, loaded.repeats)
    ((start, end),) = timeline.periods.values()
    try:  # Every node stays, since Ctrl-C saves the weights of this fit with the whole graph.
        train = timeline.past(start, min_interactions, keep_nodes=True)
    except ValueError as error:
        raise ValueError(f"among the rows before --test-from, {error}") from error
    if min_interactions is None:  # As in a split. The labels are part of a checkpoint's identity.
        train = with_labels(train, train[EDGE].edge_index)
    return Loaded(timeline.graph, train, timeline.future(start, end), timeline.describe(start, end))
