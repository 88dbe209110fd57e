"""Everything that a fitted model can answer, in indices."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.graph import EDGE
from pyg_rec.data.matrices import item_degrees, pair_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import PADDING, Eligible, TopK
from pyg_rec.recipes.base import Fitted
from pyg_rec.scoring.diversity import diversify
from pyg_rec.scoring.faiss_index import FaissIndex
from pyg_rec.scoring.fallback import Fallback, Served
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
    histories: SparseMatrix | None = None  # The users, if they are not the model's own.


class Engine:
    """What it derives comes from the scorer and the seen pairs, so a saved model needs no more."""

    def __init__(self, fitted: Fitted, seen: SparseMatrix, graph: HeteroData) -> None:
        self.scorer, self._model, self.seen, self._graph = fitted.scorer, fitted.model, seen, graph
        self.is_weighted = "edge_weight" in graph[EDGE]
        self.fallback = Fallback(seen, fitted.recipe.collaborative)

    @property
    def served_scorer(self) -> Scorer:
        """The scorer from which ``self.fallback`` makes the known users' lists, for evaluation."""
        return self.scorer

    def for_histories(self, rows: SparseMatrix, order: Tensor | None = None) -> Scorer:
        """``order`` holds the pairs of ``rows`` from earliest to latest."""
        return self._fold_in.scorer(rows)

    def lists(self, scorer: Scorer, users: Tensor, request: Request) -> Served:
        """From ``self.scorer``, or one that :meth:`for_histories` gave."""
        if not request.diversity:
            return self.best(scorer, users, request.k, request)
        size, blocks = self._pool_size(request.k), []
        for block in users.split(max(TILE_CANDIDATES // size, 1)):
            pool = self.best(scorer, block, size, request)
            blocks.append(self._diversified(pool, request))
        return Served(*map(torch.cat, zip(*blocks, strict=True)))

    def best(self, scorer: Scorer, users: Tensor, k: int, request: Request) -> Served:
        fallback = self.fallback
        if request.histories is not None:
            fallback = replace(fallback, histories=request.histories)
        return fallback.top_k(scorer, users, k, request.eligible, partial(self._search, request))

    def _search(
        self, request: Request, scorer: Scorer, users: Tensor, k: int, eligible: Eligible
    ) -> TopK:
        search = self._index.search if request.approximate else top_k
        return search(scorer, users, k, eligible)

    def _diversified(self, pool: Served, request: Request) -> Served:
        """Only the items before a list's first fallback are reordered."""
        kept = pool.fallback.cumsum(1) > 0
        own = TopK(pool.scores.masked_fill(kept, -torch.inf), pool.items.masked_fill(kept, PADDING))
        picks = diversify(own, self.item_vectors, request.k, request.diversity)
        pool, kept = pool.first(request.k), kept[:, : request.k]
        scores, items = pool.scores.where(kept, picks.scores), pool.items.where(kept, picks.items)
        return Served(scores, items, pool.fallback)

    def popular(self, k: int, allowed: Tensor | None) -> TopK:
        """One list, for anyone."""
        return top_k(
            self._popularity, torch.zeros(1, dtype=torch.int64), k, Eligible(None, allowed)
        )

    def similar(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        people = torch.arange(len(items))
        rows = pair_matrix(torch.stack([people, items]), (len(items), self.seen.shape[1]))
        if isinstance(self.scorer, LinearScorer):
            scorer = self.scorer.for_rows(rows)
        else:
            scorer = DotScorer(self.item_vectors[items], self.item_vectors)
            scorer.catalogue = self._cosines.catalogue
        # Popularity compares items by their audiences, though its own lists are not personal.
        collaborative = self.fallback.collaborative or self._model is None
        fallback = Fallback(self.seen, collaborative, rows)
        return fallback.top_k(scorer, people, k, Eligible(rows, allowed))

    def lacks_evidence(self, user: int, item: int, score: float) -> bool:
        """Whether the user's list could have this item only as a fallback."""
        if score == 0 and getattr(self.scorer, "zero_is_no_evidence", False):
            return True
        users = torch.tensor([user])
        if not self.has_items[user]:
            return True
        best = self.best(self.scorer, users, 1, Request(1, Eligible(self.seen)))
        return bool(best.fallback.any() and not self.seen.contains(users, torch.tensor([item])))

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
