from typing import Annotated

from typer import Option

import pyg_rec
from pyg_rec.cli import options
from pyg_rec.cli.messages import tell
from pyg_rec.cli.startup import import_libraries


def explain(
    model_file: options.ModelFile,
    *,
    user: Annotated[str, Option(metavar="ID", help="The user.")],
    item: Annotated[str, Option(metavar="ID", help="The item whose score is to be explained.")],
    raw_ids: options.RawIds = False,
) -> None:
    """Say which of a user's own items led to an item."""
    import_libraries()
    from pyg_rec.cli.tables import write_table

    parts = pyg_rec.load(model_file).explain(user, item)
    write_table([parts], None, len(parts), raw_ids=raw_ids)
    kind = "terms of the model's formula" if parts.attrs["exact"] else "estimates"
    tell(f"The contributions are {kind}, and sum to the score {parts.attrs['score']:.6g}")
