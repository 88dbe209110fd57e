"""Serving the ``two-stage`` recipe's ranker."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted
from pyg_rec.reranking.people import People, entry_ages
from pyg_rec.reranking.ranker import Ranker
from pyg_rec.scoring.scorer import DotScorer, Scorer
from pyg_rec.scoring.two_stage import TwoStageScorer
from pyg_rec.serving.engine import Engine, TwoStageEngine
from pyg_rec.serving.explaining import Explanation

_VARIANTS_AT_ONCE = 64


def engine_for(fitted: Fitted, seen: SparseMatrix, graph: HeteroData) -> Engine:
    scorer = fitted.scorer
    if not (isinstance(scorer, TwoStageScorer) and isinstance(scorer.ranker, Ranker)):
        return Engine(fitted, seen, graph)
    retriever = Engine(replace(fitted, scorer=scorer.retriever), seen, graph)
    ranker = RankerEngine(replace(fitted, scorer=scorer.ranker), seen, graph, retriever)
    return TwoStageEngine(fitted, seen, graph, (retriever, ranker))


class RankerEngine(Engine):
    scorer: Ranker

    def __init__(
        self, fitted: Fitted, seen: SparseMatrix, graph: HeteroData, retriever: Engine
    ) -> None:
        super().__init__(fitted, seen, graph)
        self._retriever = retriever

    def for_histories(self, rows: SparseMatrix, order: Tensor | None = None) -> Scorer:
        ages = None
        if self.scorer.people.ages is not None:
            ages = entry_ages(rows, rows.indices() if order is None else order)
        return self.scorer.for_people(People(rows, self._vectors(rows), ages))

    def explain(self, user: int, item: int) -> Explanation:
        """An item's term is what the score would lose without it, so the terms may overlap."""
        index = torch.tensor([user])
        score = float(self.scorer.scores(index, torch.tensor([[item]])))
        person = self.scorer.people.take(index.to(self.scorer.device)).to(torch.device("cpu"))
        offset, count = person.vectors - self._vectors(person.rows), len(person.items)
        terms = [torch.zeros(0)]
        for left_out in torch.arange(count).split(_VARIANTS_AT_ONCE) if count else ():
            variants, kept = (left_out[:, None] != torch.arange(count)).nonzero().unbind(1)
            pairs, shape = (variants, person.items[kept]), (len(left_out), self.seen.shape[1])
            rows = SparseMatrix.from_entries(pairs, person.rows.csr.values[kept], shape)
            ages = None if person.ages is None else person.ages[kept]
            lesser = self.scorer.for_people(People(rows, self._vectors(rows) + offset, ages))
            scores = lesser.scores(
                torch.arange(len(left_out)), torch.full((len(left_out), 1), item)
            )
            terms.append(score - scores[:, 0].cpu())
        remainders = {"unexplained": score - float(torch.cat(terms).double().sum())}
        return Explanation(score, person.items, torch.cat(terms), remainders, exact=False)

    def _vectors(self, rows: SparseMatrix) -> Tensor:
        folded = self._retriever.for_histories(rows)
        assert isinstance(folded, DotScorer)
        return folded.z_user.cpu()
