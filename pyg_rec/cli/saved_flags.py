"""The flags that a model's training table was read with."""

from pyg_rec.data.reading.saved_options import Options
from pyg_rec.serving import Recommender


def saved_options(model: Recommender, ignored: bool, *, without: str = "") -> Options | None:
    """Return how the model's table was read, if recorded, less the column role ``without``."""
    record = None if ignored else getattr(model._graph, "read_options", None)
    return record and record | {
        key: {role: column for role, column in record[key].items() if role != without}
        for key in ("names", "positions")
    }
