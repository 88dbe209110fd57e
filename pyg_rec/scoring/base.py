"""What a served model can answer, with defaults that need only its scores."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec._registry import look_up, registered_name
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import item_degrees, pair_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.scoring.audience import best_users
from pyg_rec.scoring.fallback import Fallback, Served
from pyg_rec.scoring.histories import Histories, NeighborRegression
from pyg_rec.scoring.item_vectors import Cosines, score_vectors
from pyg_rec.scoring.ranking import TILE_SCORES, top_k_of_tiles
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.storage.tree import Tree


class Explanation(NamedTuple):
    """``terms``, one for each of ``items``, and the named ``remainders`` sum to ``score``."""

    score: float
    items: Tensor
    terms: Tensor
    remainders: dict[str, float]
    exact: bool


class Embeddings(NamedTuple):
    """``score`` says whether their dot product is the score, retrieves, or is not used at all."""

    users: Tensor
    items: Tensor
    score: Literal["dot product", "retrieval", "decoder"]


class Explainer(Protocol):
    def explain(self, user: int, item: int, score: float) -> Explanation: ...


class Context(Protocol):
    """What a served scorer was fitted to. A loaded model builds its module on first use."""

    seen: SparseMatrix  # [users, items], on the CPU.
    collaborative: bool

    @property
    def module(self) -> Any: ...

    @property
    def log(self) -> Log: ...

    @property
    def attributes(self) -> dict[str, Attributes]: ...

    def explainer(self, z_item: Tensor) -> Explainer | None:
        """Return the module's own account of a dot product with these vectors, if it has one."""


class BaseScorer(ABC):
    """Scores users against items by index, and answers all that a ``Recommender`` is asked.

    A subclass sets ``size`` and writes ``scores``. To be saved, it also sets ``kind``, writes
    ``state`` and ``from_state``, and is given to ``pyg_rec.register``. Histories, explanations and
    similar items then work by regression on its scores.

    Attributes:
        kind: Its name in a model file. A subclass does not inherit it.
        size: (users, items).
        device: Where its scores are. It takes indices there or on the CPU.
        num_parameters: How many numbers it has solved for, beyond those of a trained module.
        zero_is_no_evidence: Whether a score of 0 means that it knows nothing. Such places in a
            list are filled with popular items.
    """

    kind: ClassVar[str]
    size: tuple[int, int]
    device = CPU
    num_parameters = 0
    zero_is_no_evidence = False
    can_be_negative = True
    reads_log = False  # It reads rows of every kind, and not only the seen pairs.
    num_candidates: int | None = None  # For one that ranks only a shortlist.
    context: Context  # Set once it is served.

    @abstractmethod
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        """Return [B, all items] for ``users`` [B], or [B, M] for their own ``items`` [B, M]."""

    def state(self) -> Tree:
        """Return what ``from_state`` needs: dense tensors, numbers, text, lists and dicts."""
        raise TypeError(f"{type(self).__name__} needs state() and from_state() to be saved")

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "BaseScorer":
        """Rebuild the scorer. ``context.seen`` is the matrix that it was fitted to."""
        raise ValueError(f"{cls.__name__} has no from_state()")

    def to(self, device: torch.device) -> "BaseScorer":
        """Return a copy on ``device``, or else this scorer, if it cannot run there."""
        return self

    def with_new_nodes(self, seen: SparseMatrix) -> "BaseScorer | None":
        """Return the same model for ``seen``, which may end in users and items with no entries.

        With ``None``, its recipe solves it again. One that starts at random would then change.
        """
        return copy.copy(self) if seen.shape == tuple(self.size) else None

    def attach(self, context: Context) -> None:
        """Keep what the scorer was fitted to, before it is served."""
        self.context = context
        for part in vars(self).values():  # It may pass questions on to a scorer that it holds.
            if isinstance(part, BaseScorer) and vars(part).get("context") is None:
                part.attach(context)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        """Return each user's best eligible items. ``k`` is at most the number of items."""
        return top_k_of_tiles(self, users, k, eligible)

    def approximate(self) -> "BaseScorer":
        """Return the same model, with lists that come from a search of an index."""
        raise ValueError(
            'index="faiss" needs a model that scores by a dot product, such as mf or lightgcn; '
            "let one of those retrieve for this model with retriever.then(model)"
        )

    def for_histories(self, histories: Histories) -> "BaseScorer":
        """Return a scorer whose users are the rows of ``histories.rows``."""
        return _Mixture(self, *self._neighbors.mixtures(histories.rows))

    def for_sessions(self, users: Tensor, before: Histories, after: Histories) -> "BaseScorer":
        """Return a scorer for its own ``users``, whose histories have grown since the fit."""
        later, own = self.for_histories(after), self.embeddings()
        with_users, moved = getattr(self, "with_users", None), getattr(later, "z_user", None)
        if own is None or with_users is None or moved is None:
            return later
        # A trained vector knows more than its history tells, so it moves only by the difference.
        earlier: Any = self.for_histories(before)
        return with_users(own.users[users] + moved - earlier.z_user)

    def explain(self, user: int, item: int) -> Explanation:
        """Split a score among the user's own items."""
        score, row = self._score_of(user, item), self._history_of(user)
        terms, baseline = self._estimated_terms(row, item)
        rest = score - baseline - float(terms.double().sum())
        remainders = {"average user": baseline, "unexplained": rest}
        return Explanation(score, row.csr.columns.long(), terms, remainders, exact=False)

    def item_vectors(self) -> Tensor:
        """Return unit vectors, on the CPU, whose dot product says how alike two items are."""
        return score_vectors(self, self.context.seen)

    def similar_items(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        """Return each item's nearest others."""
        queries = torch.arange(len(items))
        rows = pair_matrix(torch.stack([queries, items]), (len(items), self.size[1]))
        scorer, fallback = self._similarity(items, rows)
        return fallback.top_k(scorer, queries, k, Eligible(rows, allowed))

    def audience(self, items: Tensor, users: Tensor, k: int, had: Eligible) -> TopK:
        """Return the best of ``users`` for each item. ``had`` has a row of users for each item."""
        return best_users(self, items, users, k, had)

    def known_users(self) -> Tensor:
        """Return a mask of the users that the model knows anything about."""
        return self.context.seen.row_lengths() > 0

    def known_items(self) -> Tensor:
        """Return a mask of the items that the model can place among the others."""
        return item_degrees(self.context.seen) > 0

    def embeddings(self) -> Embeddings | None:
        """Return the vectors to export, if it has any."""
        return None

    @derived
    def cosines(self) -> Cosines:
        return Cosines(self.item_vectors())

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        if not isinstance(vars(cls).get("kind"), str):
            raise TypeError(f'{cls.__name__} needs its own name in a file, as kind = "..."')
        return "scorer", cls.kind

    def _similarity(self, items: Tensor, rows: SparseMatrix) -> tuple[Scorer, Fallback]:
        """A scorer whose users are ``items``, of which ``rows`` has one each; and its fallback."""
        return self.cosines.of(items), Fallback(self.context.seen, self.context.collaborative, rows)

    def _estimated_terms(self, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        """A term for each item of one history, and the score that an average user gives."""
        return self._neighbors.terms(self, row, item)

    def _score_of(self, user: int, item: int) -> float:
        return float(self.scores(torch.tensor([user]), torch.tensor([[item]])))

    def _history_of(self, user: int) -> SparseMatrix:
        return self.context.seen.take_rows(torch.tensor([user]))

    @derived
    def _neighbors(self) -> NeighborRegression:
        return NeighborRegression(self.context.seen)


class _Mixture(BaseScorer):
    """Each of its users is a weighted sum of the model's."""

    def __init__(self, model: BaseScorer, users: Tensor, weights: Tensor) -> None:
        self._model, self._users, self._weights = model, users, weights
        self.size = len(users), model.size[1]

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        out = self._weights.new_zeros(len(users), self.size[1] if items is None else items.size(1))
        block = max(TILE_SCORES // max(out.size(1), 1), 1)
        for row, user in enumerate(users.tolist()):
            blocks = zip(
                self._users[user].split(block), self._weights[user].split(block), strict=True
            )
            for members, weights in blocks:
                own = None if items is None else items[row].expand(len(members), -1)
                out[row] += weights @ self._model.scores(members, own).float().cpu()
        return out


def scorer_record(scorer: BaseScorer) -> Tree:
    """What ranks is kept as it is, so that loading computes nothing afresh."""
    kind, name = registered_name("scorer", scorer), type(scorer).__name__
    if kind is None:
        raise TypeError(f"to save this model, give {name} a kind and pass it to pyg_rec.register")
    if "type" in (state := scorer.state()):
        raise ValueError(f"the key 'type' of {name}.state() is taken by its kind; use another")
    return {"type": kind, **state}


def restore_scorer(record: Tree, context: Context) -> BaseScorer:
    state = {key: value for key, value in record.items() if key != "type"}
    scorer = look_up("scorer", record["type"]).from_state(state, context)
    if tuple(scorer.size) != context.seen.shape:
        raise ValueError(f"it scores {scorer.size} (users, items), and has {context.seen.shape}")
    return scorer
