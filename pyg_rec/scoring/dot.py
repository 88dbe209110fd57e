"""Scorers of fixed user and item embeddings."""

import copy
from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from pyg_rec._checks import check_indices
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import Catalogue, Eligible, TopK
from pyg_rec.scoring.base import BaseScorer, Context, Embeddings, Explainer, Explanation
from pyg_rec.scoring.faiss_index import FaissIndex
from pyg_rec.scoring.histories import Histories, VectorRegression, shared_columns
from pyg_rec.scoring.item_vectors import embedding_vectors
from pyg_rec.scoring.ranking import top_k, top_k_of_vectors
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats

S = TypeVar("S", bound=BaseScorer)

_STAND_INS = 5


class EmbeddingScorer(BaseScorer):
    """A scorer of embeddings, some of which an encoder may have computed from features alone.

    Attributes:
        described: By node type, the cold-start nodes: those with features but no interactions.
    """

    described: Mapping[str, Tensor] = MappingProxyType({})

    def known_users(self) -> Tensor:
        return self._with_described(super().known_users(), USER)

    def known_items(self) -> Tensor:
        return self._with_described(super().known_items(), ITEM)

    def _with_described(self, known: Tensor, side: str) -> Tensor:
        return known.index_fill(0, self.described[side], True) if side in self.described else known

    def _described_state(self) -> Tree:
        return {"described": dict(self.described)} if self.described else {}

    def _with_stand_ins(self, rows: SparseMatrix) -> SparseMatrix:
        """Replace each cold-start item, which has no regression term, by its neighbours."""
        if ITEM not in self.described:
            return rows
        (owners, items), values = rows.indices(), rows.csr.values
        if not (is_new := torch.isin(items, self.described[ITEM])).any():
            return rows
        trained = BaseScorer.known_items(self)
        count, distinct = min(_STAND_INS, int(trained.sum())), items[is_new].unique()
        nearest = top_k(
            self.cosines.of(distinct), torch.arange(len(distinct)), count, Eligible(None, trained)
        ).items[torch.searchsorted(distinct, items[is_new])]
        owners = torch.cat([owners[~is_new], owners[is_new].repeat_interleave(count)])
        values = torch.cat([values[~is_new], values[is_new].repeat_interleave(count) / count])
        items = torch.cat([items[~is_new], nearest.flatten()])
        return SparseMatrix.from_entries((owners, items), values, rows.shape)


def describing(scorer: S, described: Mapping[str, Tensor]) -> S:
    """Record the cold-start nodes that ``scorer`` has embeddings for, and return it."""
    for side, nodes in described.items():
        check_indices(f"its described {side}s", nodes, scorer.size[(USER, ITEM).index(side)])
    if described:
        vars(scorer)["described"] = {side: n.long().flatten() for side, n in described.items()}
    return scorer


@register
class DotScorer(EmbeddingScorer):
    """Score each (user, item) pair by the dot product of their embeddings.

    Return one from a recipe's ``solve`` or ``scorer`` to get fast ranking, saving and Faiss search
    for any embeddings. A subclass cannot override ``scores``; derive from ``BaseScorer`` for that.

    Args:
        z_user: The user embeddings, of shape ``[num_users, width]``.
        z_item: The item embeddings, of shape ``[num_items, width]``.

    Example:
        >>> import torch
        >>> from pyg_rec.recipes import DotScorer
        >>> z_user = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
        >>> scorer = DotScorer(z_user, torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]]))
        >>> scorer.size
        (2, 3)
        >>> scorer.scores(torch.tensor([1])).tolist()
        [[8.0, 0.0, 2.0]]
    """

    kind: ClassVar[str] = "dot"

    def __init__(self, z_user: Tensor, z_item: Tensor) -> None:
        if z_user.size(1) != z_item.size(1):
            raise ValueError(
                f"z_user and z_item must have one width for a dot product, got {z_user.size(1)} "
                f"for users and {z_item.size(1)} for items"
            )
        self.z_user, self.z_item = z_user.detach(), z_item.detach()
        self.size, self.device = (len(z_user), len(z_item)), z_item.device
        # A scorer of the same items, whose caches are shared.
        self._parent: DotScorer | None = None

    def __init_subclass__(cls) -> None:
        if "scores" in vars(cls):  # top_k would ignore the override, and rank by dot product.
            raise TypeError(f"{cls.__name__} has scores of its own, so derive it from BaseScorer")

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self.z_user[users] @ self.z_item.T
        return torch.linalg.vecdot(self.z_user[users].unsqueeze(1), self.z_item[items])

    def state(self) -> Tree:
        return {"users": self.z_user, "items": self.z_item} | self._described_state()

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "DotScorer":
        return describing(cls(*stored_embeddings(state, context)), state.get("described", {}))

    def to(self, device: torch.device) -> "DotScorer":
        moved, kind = copy.copy(self), type(self)
        for name, value in vars(self).items():
            if name == "context" or isinstance(getattr(kind, name, None), derived):
                delattr(moved, name)
            elif isinstance(value, Tensor):
                setattr(moved, name, value.to(device))
        moved.device, moved._parent = moved.z_item.device, None
        return moved

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        if self.z_item.dtype != torch.float32:
            return super().top_k(users, k, eligible)
        return top_k_of_vectors(self.z_user, self.catalogue, users, k, eligible)

    def approximate(self) -> BaseScorer:
        return _Approximate(self, (self._parent or self)._index)

    def with_users(self, z_user: Tensor) -> "DotScorer":
        """Return a scorer of the same items for other users."""
        scorer = DotScorer(z_user.to(self.z_item), self.z_item)
        scorer._parent = self._parent or self
        return scorer

    def for_histories(self, histories: Histories) -> "DotScorer":
        return self.with_users(self._regression.vectors(self._with_stand_ins(histories.rows)))

    def explain(self, user: int, item: int) -> Explanation:
        if self._explainer is None:
            return super().explain(user, item)
        return self._explainer.explain(user, item, self._score_of(user, item))

    def item_vectors(self) -> Tensor:
        # A column that all users share, such as a popularity term, says nothing of taste.
        return embedding_vectors(self.z_item * ~shared_columns(self.z_user))

    def embeddings(self) -> Embeddings | None:
        return Embeddings(self.z_user, self.z_item, "dot product")

    @property
    def catalogue(self) -> Catalogue:
        return (self._parent or self)._catalogue

    def _estimated_terms(self, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        return self._regression.terms(row, self.z_item[item].float().cpu())

    @derived
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.z_item)

    @derived
    def _regression(self) -> VectorRegression:
        return VectorRegression(self.context.seen, self.z_user)

    @derived
    def _explainer(self) -> Explainer | None:
        return self.context.explainer(self.z_item)

    @derived
    def _index(self) -> FaissIndex:
        return FaissIndex(self, Eligible(self.context.seen))


class _Approximate(BaseScorer):
    def __init__(self, exact: DotScorer, index: FaissIndex) -> None:
        self._exact, self._index, self.size, self.device = exact, index, exact.size, exact.device

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        return self._exact.scores(users, items)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        return self._index.search(self._exact, users, k, eligible)


def stored_embeddings(state: Tree, context: Context) -> tuple[Tensor, Tensor]:
    users, items = context.seen.shape
    z_user = checked_floats("its users' embeddings", state["users"], (users, None))
    z_item = checked_floats("its items' embeddings", state["items"], (items, None), z_user.dtype)
    return z_user, z_item
