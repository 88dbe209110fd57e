"""Engines for models in which one stage retrieves and another ranks."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.recipes.base import Fitted
from pyg_rec.reranking.people import People, entry_ages
from pyg_rec.reranking.ranker import Ranker
from pyg_rec.scoring.fallback import Served, WithFallback
from pyg_rec.scoring.ranking import top_k
from pyg_rec.scoring.scorer import DotScorer, Scorer
from pyg_rec.scoring.two_stage import Search, TwoStageScorer
from pyg_rec.serving.engine import Engine, Request
from pyg_rec.serving.explaining import Explanation
from pyg_rec.serving.lazy import derived

_VARIANTS_AT_ONCE = 64


def engine_for(fitted: Fitted, seen: SparseMatrix, graph: HeteroData) -> Engine:
    scorer = fitted.scorer
    if not (isinstance(scorer, TwoStageScorer) and isinstance(scorer.ranker, Ranker)):
        return Engine(fitted, seen, graph)
    retriever = Engine(replace(fitted, scorer=scorer.retriever), seen, graph)
    return _RankerEngine(fitted, seen, graph, retriever)


class _TwoStageEngine(Engine):
    """The retriever finds items, similar ones included. The ranker scores and explains them."""

    scorer: TwoStageScorer

    def __init__(
        self, fitted: Fitted, seen: SparseMatrix, graph: HeteroData, retriever: Engine
    ) -> None:
        super().__init__(fitted, seen, graph)
        self._retriever = retriever

    def _search(
        self, request: Request, scorer: Scorer, users: Tensor, k: int, eligible: Eligible
    ) -> TopK:
        assert isinstance(scorer, TwoStageScorer)
        return scorer.top_k(users, min(k, scorer.size[1]), eligible, self._retrieval(request))

    def _retrieval(self, request: Request) -> Search:
        """With no fallback, as in validation. Only the ranker's list is looked over for gaps."""
        return partial(self._retriever._search, request) if request.approximate else top_k

    def similar(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        return self._retriever.similar(items, k, allowed)

    @derived
    def item_vectors(self) -> Tensor:
        return self._retriever.item_vectors

    def _pool_size(self, k: int) -> int:
        return max(k, self.scorer.num_candidates)


class PairedEngine(_TwoStageEngine):
    """For ``Recommender.then``, whose ranker is a model in its own right."""

    def __init__(
        self,
        fitted: Fitted,
        seen: SparseMatrix,
        graph: HeteroData,
        retriever: Engine,
        ranker: Engine,
    ) -> None:
        super().__init__(fitted, seen, graph, retriever)
        self._ranker = ranker
        # A retriever that reads features has chosen well for a user whom the ranker cannot place.
        collaborative = retriever.fallback.collaborative and ranker.fallback.collaborative
        self.fallback = replace(self.fallback, collaborative=collaborative)

    @property
    def served_scorer(self) -> Scorer:
        retriever = WithFallback(self._retriever.served_scorer, self._retriever.fallback)
        return replace(self.scorer, retriever=retriever)

    def _retrieval(self, request: Request) -> Search:
        """The retriever's lists as it serves them, since a sparse one may have too few items."""
        best = self._retriever.best
        return lambda scorer, users, k, _: TopK(*best(scorer, users, k, request)[:2])

    def for_histories(self, rows: SparseMatrix, order: Tensor | None = None) -> Scorer:
        retriever, ranker = (e.for_histories(rows, order) for e in (self._retriever, self._ranker))
        return replace(self.scorer, retriever=retriever, ranker=ranker)

    def explain(self, user: int, item: int) -> Explanation:
        return self._ranker.explain(user, item)


class _RankerEngine(_TwoStageEngine):
    """For the ``two-stage`` recipe, whose ranker reads the retriever's vectors."""

    def for_histories(self, rows: SparseMatrix, order: Tensor | None = None) -> Scorer:
        folded, ages = self._folded(rows), None
        if self._ranker.people.ages is not None:
            ages = entry_ages(rows, rows.indices() if order is None else order)
        ranker = self._ranker.for_people(People(rows, folded.z_user.cpu(), ages))
        return replace(self.scorer, retriever=folded, ranker=ranker)

    def explain(self, user: int, item: int) -> Explanation:
        """An item's term is what the score would lose without it, so the terms may overlap."""
        ranker, index = self._ranker, torch.tensor([user])
        score = float(ranker.scores(index, torch.tensor([[item]])))
        person = ranker.people.take(index.to(ranker.device)).to(torch.device("cpu"))
        offset, count = person.vectors - self._folded(person.rows).z_user.cpu(), len(person.items)
        terms = [torch.zeros(0)]
        for left_out in torch.arange(count).split(_VARIANTS_AT_ONCE) if count else ():
            variants, kept = (left_out[:, None] != torch.arange(count)).nonzero().unbind(1)
            pairs, shape = (variants, person.items[kept]), (len(left_out), self.seen.shape[1])
            rows = SparseMatrix.from_entries(pairs, person.rows.csr.values[kept], shape)
            ages = None if person.ages is None else person.ages[kept]
            lesser = ranker.for_people(People(rows, self._folded(rows).z_user.cpu() + offset, ages))
            scores = lesser.scores(
                torch.arange(len(left_out)), torch.full((len(left_out), 1), item)
            )
            terms.append(score - scores[:, 0].cpu())
        remainders = {"unexplained": score - float(torch.cat(terms).double().sum())}
        return Explanation(score, person.items, torch.cat(terms), remainders, exact=False)

    @property
    def _ranker(self) -> Ranker:
        assert isinstance(self.scorer.ranker, Ranker)
        return self.scorer.ranker

    def _folded(self, rows: SparseMatrix) -> DotScorer:
        folded = self._retriever.for_histories(rows)
        assert isinstance(folded, DotScorer)
        return folded
