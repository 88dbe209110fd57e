"""Embeddings as Parquet, for a vector database."""

import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pyg_rec.scoring.base import Embeddings
from pyg_rec.storage.atomic import StrPath, atomic_write

# What the model does with the embeddings, where a vector database cannot do the same.
_BEYOND_A_DOT_PRODUCT = {
    "retrieval": "only retrieve candidates, which its ranker then orders",
    "decoder": "are only the inputs of its decoder",
}


def export_embeddings(
    embeddings: Embeddings | None, recipe: str, side: str, ids: pd.Index, path: StrPath
) -> None:
    """Write the column ``side``, "user" or "item", and ``embedding``, a list of float32.

    The file's metadata has the embeddings' ``score``.
    """
    if embeddings is None:
        raise ValueError(
            f"{recipe} has no embeddings to export; fit a recipe that learns them, such as "
            "lightgcn-softmax"
        )
    vectors, score = embeddings.users if side == "user" else embeddings.items, embeddings.score
    values = pa.array(vectors.detach().float().cpu().flatten().numpy())
    column = pa.FixedSizeListArray.from_arrays(values, vectors.size(1))
    table = pa.table({side: pa.array(ids), "embedding": column}, metadata={"score": score})
    with atomic_write(path) as draft:
        pq.write_table(table, draft)
    if score in _BEYOND_A_DOT_PRODUCT:
        warnings.warn(
            f"the embeddings of this {recipe} model {_BEYOND_A_DOT_PRODUCT[score]}, so a search "
            "by their dot product gives other lists than recommend does, and usually worse ones; "
            "to serve from a vector database, fit and evaluate lightgcn-softmax",
            stacklevel=3,
        )
