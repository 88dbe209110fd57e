from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import pyg_rec
from pyg_rec._wording import naming_flags
from pyg_rec.cli import options
from pyg_rec.cli.messages import one_line, tell
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_out, save_model
from pyg_rec.cli.settings import applicable
from pyg_rec.cli.startup import import_libraries, plugin_files


@with_table_options
def update(
    model_file: options.ModelFile,
    rows: Annotated[list[str], Argument(metavar="TABLE", help="The new interactions only.")],
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="Save the result here; it may be MODEL.")],
    epochs: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Train this many more; by default a share of the fit's."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
    ignore_saved: options.IgnoreSaved = False,
    plugins: options.Plugins = None,
    table: TableOptions,
) -> None:
    """Add new interactions, users and items to a model."""
    check_out(out, *rows, *plugin_files(plugins))
    import_libraries(plugins)
    from pyg_rec.cli.saved_flags import saved_options
    from pyg_rec.cli.sources import read_table
    from pyg_rec.data.graph import EDGE, is_ordered
    from pyg_rec.data.reading.table import NoRowsError

    old = pyg_rec.load(model_file, device=device)
    try:
        new_rows = read_table(rows, table, quiet=quiet, like=saved_options(old, ignore_saved))
    except NoRowsError as error:  # A quiet day should not stop a nightly job.
        tell(f"warning: {one_line(error)}, so the model stays as it is")
        save_model(old, out)
        echo(f"saved {out}, with 0 new users, 0 new items and 0 new interactions")
        return
    if "time" in old._graph[EDGE] and not is_ordered(new_rows):
        tell("note: the model has times; with no --time, these rows are its latest, in their order")
    training = applicable(old.recipe.settings(), old.recipe.name, epochs=epochs)
    with naming_flags(new_rows="the new table"):
        new = old.update(new_rows, seed=seed, progress=not quiet, **training)
    save_model(new, out)
    echo(
        f"saved {out}, with {len(new.user_ids) - len(old.user_ids):,} new users, "
        f"{len(new.item_ids) - len(old.item_ids):,} new items and "
        f"{new._seen.num_entries - old._seen.num_entries:,} new interactions"
    )
