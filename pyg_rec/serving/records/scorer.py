"""What a model ranks with. It is kept as it is, so that loading computes nothing afresh."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_indices, check_number
from pyg_rec.baselines.ease import ItemSideEASE, UserSideEASE
from pyg_rec.baselines.graph_filter import GraphFilter
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.nn.decoders.ranking import TiledScorer, decoder_scorer
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import name_of, not_supplied, part_record, restore_part
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.reranking.features import Features, num_features
from pyg_rec.reranking.network import Network
from pyg_rec.reranking.people import People, entry_ages
from pyg_rec.reranking.ranker import Ranker
from pyg_rec.scoring.scorer import DotScorer, Scorer
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.serving.records.tables import look_up
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats
from pyg_rec.storage.weights import load_weights, weights_of


def scorer_record(scorer: Scorer) -> Tree:
    if isinstance(scorer, Popularity):
        return {"type": "popularity"}
    if isinstance(scorer, DotScorer):
        return {"type": "dot", "users": scorer.z_user, "items": scorer.z_item}
    if isinstance(scorer, TiledScorer):
        (users, items), decoder = scorer.embeddings, scorer.decoder
        decoding = {"decoder": part_record("decoder", decoder), "weights": weights_of(decoder)}
        return {"type": "decoder", "users": users, "items": items, **decoding}
    if isinstance(scorer, ItemKNN):
        return {"type": "item-knn", **scorer.similarity.csr._asdict()}
    if isinstance(scorer, ItemSideEASE):
        return {"type": "item-ease", "weights": scorer.weights}
    if isinstance(scorer, UserSideEASE):
        solution = {"inverse": scorer.inverse, "leverage": scorer.leverage}
        return {"type": "user-ease", **solution, "l2": float(scorer.l2)}
    if isinstance(scorer, GraphFilter):
        numbers = {"alpha": float(scorer.alpha), "beta": float(scorer.beta)}
        parts = {"coefficients": scorer.coefficients, "vectors": scorer.vectors}
        return {"type": "graph-filter", **parts, **numbers}
    if isinstance(scorer, TwoStageScorer) and isinstance(ranker := scorer.ranker, Ranker):
        return {
            "type": "two-stage",
            "retriever": scorer_record(scorer.retriever),
            "linear": scorer_record(ranker.features.linear),
            "ranker": weights_of(ranker.network),
            "ages": ranker.people.ages,
            "num_candidates": int(scorer.num_candidates),
        }
    raise TypeError(f"a model that scores with {name_of(scorer)} cannot be saved")


def restore_scorer(record: Tree, seen: SparseMatrix, supplied: Model | None) -> Scorer:
    if record["type"] == "decoder":
        return _decoded(record, seen, supplied)
    return look_up("scorer", record["type"], _RESTORERS)(record, seen)


def _decoded(record: Tree, seen: SparseMatrix, supplied: Model | None) -> Scorer:
    if "own" not in record["decoder"]:
        decoder = restore_part("decoder", record["decoder"], seen.shape, record["weights"])
    elif supplied is None:
        raise not_supplied("decoder", record["decoder"]["own"], "module")
    else:
        decoder = copy.deepcopy(supplied.decoder)
        load_weights(decoder, record["weights"])
    return decoder_scorer(decoder, *_embeddings(record, seen))


def _embeddings(record: Tree, seen: SparseMatrix) -> tuple[Tensor, Tensor]:
    z_user = checked_floats("its users' embeddings", record["users"], (seen.shape[0], None))
    shape = seen.shape[1], None
    return z_user, checked_floats("its items' embeddings", record["items"], shape, z_user.dtype)


def _item_knn(record: Tree, seen: SparseMatrix) -> Scorer:
    pointers, columns, num_items = record["pointers"], record["columns"], seen.shape[1]
    check_indices("its neighbours", columns, num_items)
    check_indices("its neighbours' pointers", pointers, columns.numel() + 1)
    spans_all = pointers.shape == (num_items + 1,) and columns.shape == (int(pointers[-1]),)
    if not spans_all or pointers[0] != 0 or (pointers.diff() < 0).any():
        raise ValueError("its neighbours' pointers do not divide them among the items")
    values = checked_floats("its similarities", record["values"], (len(columns),), torch.float32)
    return ItemKNN(seen, SparseMatrix(Csr(pointers, columns, values), (num_items, num_items)))


def _item_ease(record: Tree, seen: SparseMatrix) -> Scorer:
    shape = seen.shape[1], seen.shape[1]
    return ItemSideEASE(
        seen, checked_floats("its weights", record["weights"], shape, torch.float32)
    )


def _user_ease(record: Tree, seen: SparseMatrix) -> Scorer:
    users, items = seen.shape
    check_number("l2", record["l2"])
    inverse = checked_floats("its inverse", record["inverse"], (users, users), torch.float32)
    leverage = checked_floats("its leverage", record["leverage"], (items,), torch.float32)
    return UserSideEASE(seen, inverse, leverage, record["l2"])


def _graph_filter(record: Tree, seen: SparseMatrix) -> Scorer:
    for name in ("alpha", "beta"):
        check_number(name, record[name], zero=True)
    coefficients = [float(coefficient) for coefficient in record["coefficients"]]
    check_count("its number of coefficients", len(coefficients), minimum=2)
    if not torch.tensor(coefficients, dtype=torch.float32).isfinite().all():
        raise ValueError("its coefficients are not all finite")
    vectors = checked_floats("its vectors", record["vectors"], (seen.shape[1], None), torch.float32)
    return GraphFilter(seen, coefficients, vectors, record["alpha"], record["beta"])


def _two_stage(record: Tree, seen: SparseMatrix) -> Scorer:
    retriever, linear = (restore_scorer(record[key], seen, None) for key in ("retriever", "linear"))
    if not (isinstance(retriever, DotScorer) and isinstance(linear, LinearScorer)):
        raise ValueError("its ranker does not rest on embeddings and a linear model")
    check_count("num_candidates", record["num_candidates"])
    people = People(seen, retriever.z_user, record["ages"])
    if people.ages is not None:
        checked_floats("its order", people.ages, (seen.num_entries,), torch.float32)
        if not entry_ages(seen, seen.indices()[:, (-people.ages).argsort()]).equal(people.ages):
            raise ValueError("its order does not give each of a user's items one place")
    network = Network(num_features(people.ages is not None), torch.Generator())
    load_weights(network.requires_grad_(False), record["ranker"])
    if not all(weight.isfinite().all() for weight in weights_of(network).values()):
        raise ValueError("its ranker's weights are not all finite")
    ranker = Ranker(Features(retriever, linear, people), network, people)
    return TwoStageScorer(retriever, ranker, record["num_candidates"])


_RESTORERS: dict[str, Callable[[Tree, SparseMatrix], Scorer]] = {
    "popularity": lambda record, seen: Popularity(seen),
    "dot": lambda record, seen: DotScorer(*_embeddings(record, seen)),
    "item-knn": _item_knn,
    "item-ease": _item_ease,
    "user-ease": _user_ease,
    "graph-filter": _graph_filter,
    "two-stage": _two_stage,
}
