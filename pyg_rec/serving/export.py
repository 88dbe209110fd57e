"""Embeddings as Parquet, for a vector database."""

import warnings
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.nn.decoders.ranking import TiledScorer
from pyg_rec.scoring.scorer import DotScorer
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.serving.recommender import Recommender
from pyg_rec.storage.atomic import StrPath, atomic_write

# What the model does with the embeddings, where a vector database cannot do the same.
_BEYOND_A_DOT_PRODUCT = {
    "retrieval": "only retrieve candidates, which its ranker then orders",
    "decoder": "are only the inputs of its decoder",
}


def export_embeddings(
    recommender: Recommender, path: StrPath, *, of: Literal["items", "users"] = "items"
) -> None:
    """Write the columns ``item`` or ``user``, and ``embedding``, a fixed-size list of float32.

    The file's metadata has ``score``: ``"dot product"`` where that of a user's and an item's
    embeddings is the model's score, ``"retrieval"`` where it chooses a ranker's candidates, or
    else ``"decoder"``.
    """
    check_choice("of", of, ("items", "users"))
    z_user, z_item, score = _embeddings(recommender)
    if of == "users":
        name, ids, vectors = "user", recommender.user_ids, z_user
    else:
        name, ids, vectors = "item", recommender.item_ids, z_item
    values = pa.array(vectors.detach().float().cpu().flatten().numpy())
    embeddings = pa.FixedSizeListArray.from_arrays(values, vectors.size(1))
    table = pa.table({name: pa.array(ids), "embedding": embeddings}, metadata={"score": score})
    with atomic_write(path) as draft:
        pq.write_table(table, draft)
    if score in _BEYOND_A_DOT_PRODUCT:
        warnings.warn(
            f"the embeddings of this {recommender.recipe.name} model "
            f"{_BEYOND_A_DOT_PRODUCT[score]}, so a search by their dot product gives other lists "
            "than recommend does, and usually worse ones; to serve from a vector database, fit "
            "and measure lightgcn-softmax",
            stacklevel=3,
        )


def _embeddings(recommender: Recommender) -> tuple[Tensor, Tensor, str]:
    scorer = recommender._fitted.scorer
    if isinstance(scorer, TwoStageScorer) and isinstance(scorer.retriever, DotScorer):
        return scorer.retriever.z_user, scorer.retriever.z_item, "retrieval"
    if isinstance(scorer, DotScorer) and not isinstance(scorer, Popularity):
        return scorer.z_user, scorer.z_item, "dot product"
    if isinstance(scorer, TiledScorer):
        return *scorer.embeddings, "decoder"
    raise ValueError(
        f"{recommender.recipe.name} has no embeddings to export; fit a recipe that learns them, "
        "such as lightgcn-softmax"
    )
