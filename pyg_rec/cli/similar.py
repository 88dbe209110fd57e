from functools import partial
from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.outputs import check_table_out
from pyg_rec.cli.startup import import_libraries


def similar(
    model_file: options.ModelFile,
    *,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="Repeat it for several. By default, all.")
    ] = None,
    k: options.Length = 10,
    among: options.Only = None,
    exclude: options.Never = None,
    unknown: options.Unknown = "popular",
    out: options.TableOut = None,
    raw_ids: options.RawIds = False,
    encoding: options.Encoding = None,
) -> None:
    """List each item's nearest others."""
    check_table_out(out, model_file, among, exclude)
    import_libraries()
    from pyg_rec.cli.lists import list_length, read_filters, write_lists

    model = pyg_rec.load(model_file)
    allowed, blocked = read_filters(model, among, exclude, encoding)
    nearest = partial(model.similar_items, k=k, among=allowed, exclude=blocked, unknown=unknown)
    length = list_length(model, k, allowed)
    write_lists(nearest, item or model.item_ids, length, out, raw_ids=raw_ids, typed=bool(item))
