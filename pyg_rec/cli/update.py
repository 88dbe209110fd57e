import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

import pyg_rec
from pyg_rec._wording import named, naming_flags
from pyg_rec.cli import options
from pyg_rec.cli.messages import one_line, tell
from pyg_rec.cli.options import UpdateOptions, with_table_options
from pyg_rec.cli.outputs import check_out, save_model
from pyg_rec.cli.settings import applicable
from pyg_rec.cli.startup import import_libraries, plugin_files

if TYPE_CHECKING:
    from pyg_rec import Recommender

# The flags that apply to every table, with their defaults.
_FORMAT: dict[str, Any] = {"encoding": "utf-8", "decimal": None, "day_first": None}


@with_table_options
def update(
    model_file: options.ModelFile,
    rows: Annotated[
        list[str] | None, Argument(metavar="[TABLE]", help="A table of only the new interactions.")
    ] = None,
    *,
    out: Annotated[
        Path,
        Option(metavar="MODEL", help="Save the updated model to this file, which may be MODEL."),
    ],
    epochs: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Train for this many more epochs. Default: about a seventh of the original fit's.",
        ),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: UpdateOptions,
) -> None:
    """Add new interactions, items or users to a saved model.

    The new table is read with the flags that the model's training table was read with. With only
    --items or --users, nothing is trained.

    \b
    Example:
      pyg-rec update shop.rec today.csv --items new-products.csv --out shop.rec
    """
    rows, of_log = rows or [], table.of_log()
    if not rows and table.items is None and table.users is None:
        raise ValueError(
            "there is nothing to add; give a table of interactions, --items or --users"
        )
    for name in () if rows else sorted(of_log.given().keys() - _FORMAT.keys()):
        raise ValueError(
            f"{named(name)} describes a table of interactions, which is not given; give the table, "
            "or leave out the flag"
        )
    check_out(out, *rows, *plugin_files(plugins))
    import_libraries(plugins)
    from pyg_rec.cli.saved_flags import saved_options
    from pyg_rec.cli.sources import read_table
    from pyg_rec.data.graph import EDGE, has_log, is_ordered
    from pyg_rec.data.reading.table import NoRowsError

    old = pyg_rec.load(model_file, device=device)
    like = saved_options(old, ignore_saved)
    readers: dict[str, Callable[[], Any]] = {
        "new_rows": lambda: read_table(rows, of_log, quiet=quiet, like=like) if rows else None,
        "items": lambda: _read_rows_of("item", old, table, quiet, ignore_saved),
        "users": lambda: _read_rows_of("user", old, table, quiet, ignore_saved),
    }
    added, empty = {}, []
    for name, read in readers.items():
        try:
            if (found := read()) is not None:
                added[name] = found
        except NoRowsError as error:  # A quiet day should not stop a nightly job.
            empty.append(one_line(error))
    for problem in empty:
        tell(f"warning: {problem}{', so the model stays as it is' * (not added)}")
    if "new_rows" in added and "time" in old._graph[EDGE] and not is_ordered(added["new_rows"]):
        tell(
            "note: the model has times and the new rows have none, so each user's new rows count "
            "as their latest basket; to use their own times, pass --time, or to use the file's "
            "order, pass --ordered"
        )
    if rows and "new_rows" not in added:
        epochs = None  # There is nothing to train on today.
    new = old
    if added:
        training = applicable(old.recipe.settings(), old.recipe.name, epochs=epochs)
        with naming_flags(new_rows="the new table"):
            new = old.update(**added, seed=seed, progress=not quiet, **training)
    save_model(new, out)
    before, after = (_num_rows(model) for model in (old, new))
    echo(
        f"saved {out}, with {len(new.user_ids) - len(old.user_ids):,} new users, "
        f"{len(new.item_ids) - len(old.item_ids):,} new items and "
        f"{after - before:,} new interactions{', counting every event' * has_log(old._graph)}"
    )


def _num_rows(model: "Recommender") -> int:
    """Count the events of a model that keeps its log, or else the distinct user-item pairs."""
    from pyg_rec.data.graph import event_types

    events = sum(model._graph[edge_type].num_edges for edge_type in event_types(model._graph))
    return events or model._seen.num_entries


def _read_rows_of(
    side: str, model: "Recommender", table: UpdateOptions, quiet: bool, ignore_saved: bool
) -> Any:
    """Return the rows of --items or --users as an Arrow table, read with this command's flags."""
    from pyg_rec.data.reading.node_tables import checked_features, with_id_column
    from pyg_rec.data.reading.report import describe_table, discontinued_note
    from pyg_rec.serving.merging import read_new_table

    given = table.given()
    source = given.get(f"{side}s")
    features = checked_features(side, source, given.get(f"{side}_features"))
    if source is None:
        return None
    if set(features.values()) - {"id"}:
        raise ValueError(
            f"a model keeps the features that it was fitted with, so here --{side}-features can "
            "only name the id column, as COL=id"
        )
    form = (_FORMAT if ignore_saved else {}) | {key: given[key] for key in _FORMAT if key in given}
    read = read_new_table(model._graph, side, source, features or None, **form)
    if not quiet:
        tell(describe_table(side, read.report | {"new": 0, "without_row": 0}))
        # A table with most of the model's items is probably meant to replace the catalogue.
        if side == "item" and 0 < (missing := read.report["without_row"]) < len(model.item_ids) / 2:
            tell(f"note: the table lacks {missing:,} of the model's items; {discontinued_note()}")
    for warning in read.warnings:
        warnings.warn(warning, stacklevel=1)
    return with_id_column(read.rows.table, read.ids.ids[read.nodes])
