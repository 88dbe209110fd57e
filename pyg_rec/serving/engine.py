"""Everything that a fitted model can answer, in indices."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.graph import EDGE
from pyg_rec.data.matrices import item_degrees, pair_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.recipes.base import Fitted
from pyg_rec.scoring.diversity import diversify
from pyg_rec.scoring.faiss_index import FaissIndex
from pyg_rec.scoring.item_vectors import audience_vectors, embedding_vectors, score_vectors
from pyg_rec.scoring.ranking import TILE_CANDIDATES, top_k
from pyg_rec.scoring.scorer import DotScorer, Scorer
from pyg_rec.serving.explaining import Explanation, Messages
from pyg_rec.serving.fold_in import ExactFoldIn, FoldIn, fold_in_for, shared_columns
from pyg_rec.serving.lazy import derived

_DIVERSITY_POOL = 100


@dataclass(frozen=True)
class Request:
    """How lists are to be made, whoever they are for."""

    k: int
    eligible: Eligible
    approximate: bool = False
    diversity: float = 0.0


class Engine:
    """What it derives comes from the scorer and the seen pairs, so a saved model needs no more."""

    def __init__(self, fitted: Fitted, seen: SparseMatrix, graph: HeteroData) -> None:
        self.scorer, self._model, self.seen, self._graph = fitted.scorer, fitted.model, seen, graph
        self.is_weighted = "edge_weight" in graph[EDGE]

    def for_histories(self, rows: SparseMatrix, order: Tensor | None = None) -> Scorer:
        """``order`` holds the pairs of ``rows`` from earliest to latest."""
        return self._fold_in.scorer(rows)

    def lists(self, scorer: Scorer, users: Tensor, request: Request) -> TopK:
        """From ``self.scorer``, or one that :meth:`for_histories` gave."""
        if not request.diversity:
            return self.best(scorer, users, request.k, request)
        size, blocks = self._pool_size(request.k), []
        for block in users.split(max(TILE_CANDIDATES // size, 1)):
            pool = self.best(scorer, block, size, request)
            blocks.append(diversify(pool, self.item_vectors, request.k, request.diversity))
        return TopK(*map(torch.cat, zip(*blocks, strict=True)))

    def best(self, scorer: Scorer, users: Tensor, k: int, request: Request) -> TopK:
        search = self._index.search if request.approximate else top_k
        return search(scorer, users, k, request.eligible)

    def popular(self, k: int, allowed: Tensor | None) -> TopK:
        """One list, for anyone."""
        return top_k(
            self._popularity, torch.zeros(1, dtype=torch.int64), k, Eligible(None, allowed)
        )

    def similar(self, items: Tensor, k: int, allowed: Tensor | None) -> TopK:
        people = torch.arange(len(items))
        rows = pair_matrix(torch.stack([people, items]), (len(items), self.seen.shape[1]))
        if isinstance(self.scorer, LinearScorer):
            scorer = self.for_histories(rows)
        else:
            scorer = DotScorer(self.item_vectors[items], self.item_vectors)
            scorer.catalogue = self._cosines.catalogue
        # An item that nobody has was never placed among the others.
        allowed = self.has_users if allowed is None else allowed & self.has_users
        return top_k(scorer, people, k, Eligible(rows, allowed))

    def explain(self, user: int, item: int) -> Explanation:
        score = float(self.scorer.scores(torch.tensor([user]), torch.tensor([[item]])))
        if self._messages is not None:
            return self._messages.explain(user, item, score)
        row = self.seen.take_rows(torch.tensor([user]))
        items = row.csr.columns.long()
        if isinstance(self.scorer, Popularity):
            return Explanation(score, items[:0], torch.zeros(0), {"popularity": score}, exact=True)
        terms, baseline = self._fold_in.parts(row, item)
        if isinstance(self._fold_in, ExactFoldIn):
            return Explanation(score, items, terms, {}, exact=True)
        rest = score - baseline - float(terms.double().sum())
        remainders = {"average user": baseline, "unexplained": rest}
        return Explanation(score, items, terms, remainders, exact=False)

    @derived
    def has_items(self) -> Tensor:
        return self.seen.row_lengths() > 0

    @derived
    def has_users(self) -> Tensor:
        return item_degrees(self.seen) > 0

    @derived
    def item_vectors(self) -> Tensor:
        if isinstance(self.scorer, Popularity | LinearScorer):
            return audience_vectors(self.seen)
        if isinstance(self.scorer, DotScorer):
            # A column that all users share, such as a popularity term, says nothing of taste.
            return embedding_vectors(self.scorer.z_item * ~shared_columns(self.scorer.z_user))
        return score_vectors(self.scorer, self.seen)

    def _pool_size(self, k: int) -> int:
        return max(_DIVERSITY_POOL, 2 * k)

    @derived
    def _cosines(self) -> DotScorer:
        return DotScorer(self.item_vectors, self.item_vectors)

    @derived
    def _popularity(self) -> Popularity:
        return Popularity(self.seen)

    @derived
    def _fold_in(self) -> FoldIn:
        return fold_in_for(self.scorer, self.seen)

    @derived
    def _messages(self) -> Messages | None:
        return Messages.of(self._model, self.scorer, self._graph)

    @derived
    def _index(self) -> FaissIndex:
        if not isinstance(self.scorer, DotScorer):
            raise ValueError(
                'index="faiss" needs a model that scores by a dot product, such as mf or lightgcn; '
                "let one of those retrieve for this model with retriever.then(model)"
            )
        return FaissIndex(self.scorer, Eligible(self.seen))
