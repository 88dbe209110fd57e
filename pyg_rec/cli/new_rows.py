"""Read a table of new interactions with the flags that a model's training table was read with."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyg_rec.cli.messages import as_flags, tell
from pyg_rec.cli.options import HistoryOptions, TableOptions
from pyg_rec.cli.sources import is_stored
from pyg_rec.data.reading.files import rereadable
from pyg_rec.data.reading.report import describe
from pyg_rec.data.reading.saved_options import Options, options_for, read_later_rows

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def read_new_rows(
    paths: Sequence[str | Path],
    table: TableOptions | HistoryOptions,
    like: Options | None,
    *,
    quiet: bool,
) -> "HeteroData":
    """``like`` records how the model's table was read, and ``table`` overrides it."""
    for path in filter(is_stored, paths):
        raise ValueError(f"{str(path)!r} is a model or a checkpoint, but a table is needed here")
    given, name = table.given(), " ".join(map(str, paths))
    # New rows are too sparse for a k-core.
    if given.pop("min_interactions", None) is not None and not quiet:
        tell(f"note: --min-interactions applies only to training data, and is ignored for {name}")
    with rereadable(paths[0] if len(paths) == 1 else [*paths]) as source:
        saved = {} if like is None else options_for(source, like, given)
        shown = {key: value for key, value in saved.items() if key != "day_first"}
        if not quiet and shown.keys() - {"user", "item", "rating"}:
            tell(f"note: {name} is read as the model's table was, with {as_flags(shown)}")
        graph = read_later_rows(source, saved, given)
    if not quiet:
        tell(describe(graph))
    return graph
