from functools import partial
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.outputs import check_out


def similar(
    model_file: options.ModelFile,
    *,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="Repeat it for several. By default, all.")
    ] = None,
    k: options.Length = 10,
    allow: options.Allow = None,
    block: options.Block = None,
    unknown: options.Unknown = "popular",
    out: options.TableOut = None,
    encoding: options.Encoding = None,
) -> None:
    """List each item's nearest others."""
    check_out(out, model_file, allow, block)
    from pyg_rec.cli.lists import list_length, read_filter, write_lists

    model = pyg_rec.load(model_file)
    allowed, blocked = (read_filter(model, path, encoding) for path in (allow, block))
    nearest = partial(model.similar_items, k=k, among=allowed, exclude=blocked, unknown=unknown)
    length = list_length(model, k, allowed)
    write_lists(nearest, item or model.item_ids, length, out, typed=bool(item))
