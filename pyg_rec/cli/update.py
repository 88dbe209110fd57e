from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.outputs import check_out


@with_table_options
def update(
    model_file: options.ModelFile,
    rows: Annotated[Path, Argument(metavar="TABLE", help="The new interactions only.")],
    *,
    out: Annotated[Path, Option(metavar="MODEL", help="Save the result here; it may be MODEL.")],
    epochs: Annotated[
        int | None, Option(min=1, help="Train this many more; by default a share of the fit's.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Fixes the batches.")] = 0,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
    table: TableOptions,
) -> None:
    """Add new interactions, users and items to a model."""
    check_out(out, rows)
    from pyg_rec.cli.sources import read_table

    old = pyg_rec.load(model_file, device=device)
    new = old.update(
        read_table(rows, table, quiet=quiet), epochs=epochs, seed=seed, progress=not quiet
    )
    new.save(out)
    echo(
        f"saved {out}, with {len(new.user_ids) - len(old.user_ids):,} new users, "
        f"{len(new.item_ids) - len(old.item_ids):,} new items and "
        f"{new._seen.num_entries - old._seen.num_entries:,} new interactions"
    )
