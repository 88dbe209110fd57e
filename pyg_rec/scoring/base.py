"""The base class of scorers, whose default methods need only a subclass's ``scores``."""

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
    """Parts of a ``score``: one of ``terms`` for each of ``items``, and named ``remainders``."""

    score: float
    items: Tensor
    terms: Tensor
    remainders: dict[str, float]
    exact: bool


class Embeddings(NamedTuple):
    """``score`` says if their dot product is the score, retrieves candidates, or is unused."""

    users: Tensor
    items: Tensor
    score: Literal["dot product", "retrieval", "decoder"]


class Explainer(Protocol):
    def explain(self, user: int, item: int, score: float) -> Explanation: ...


class Context(Protocol):
    """The data that a scorer was fitted to. A loaded model builds its module on first use."""

    seen: SparseMatrix  # [users, items], on the CPU.
    collaborative: bool

    @property
    def module(self) -> Any: ...

    @property
    def log(self) -> Log: ...

    @property
    def attributes(self) -> dict[str, Attributes]: ...

    def explainer(self, z_item: Tensor) -> Explainer | None:
        """Return the module's exact explainer of dot products with ``z_item``, if it has one."""


class BaseScorer(ABC):
    """Score users against items by index. Subclass this to serve a new kind of model.

    A subclass sets ``size`` and implements ``scores``. Recommendations for new users, explanations
    and similar items are then estimated from those scores. To make the model savable, also set
    ``kind``, implement ``state`` and ``from_state``, and decorate the class with
    ``pyg_rec.register``.

    Attributes:
        kind: The scorer's name in a model file. A subclass does not inherit it.
        size: The numbers of users and of items.
        device: The device of the scores. Indices may be on that device or on the CPU.
        num_parameters: The number of parameters that the scorer solved for, apart from those of a
            trained module.
        zero_is_no_evidence: Whether a score of 0 means that the model knows nothing about the pair.
            If so, those places in a list are filled with popular items.

    Example:
        >>> import torch
        >>> from pyg_rec.recipes import BaseScorer
        >>> class TableScorer(BaseScorer):
        ...     def __init__(self, table):
        ...         self.table, self.size = table, tuple(table.shape)
        ...
        ...     def scores(self, users, items=None):
        ...         rows = self.table[users]
        ...         return rows if items is None else rows.gather(1, items)
        >>> TableScorer(torch.eye(3)).scores(torch.tensor([1])).tolist()
        [[0.0, 1.0, 0.0]]
    """

    kind: ClassVar[str]
    size: tuple[int, int]
    device = CPU
    num_parameters = 0
    zero_is_no_evidence = False
    can_be_negative = True
    reads_log = False  # Whether it uses every event type, and not only the seen pairs.
    num_candidates: int | None = None  # Set by a scorer that ranks only retrieved candidates.
    context: Context  # Set by `attach`.

    @abstractmethod
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        """Score a batch of users against all items, or against their own candidates.

        Args:
            users: User indices, of shape ``[B]``.
            items: Each user's item indices, of shape ``[B, M]``, or ``None`` for all items.

        Returns:
            Scores of shape ``[B, M]``, or ``[B, num_items]``. Higher is better.

        Example:
            >>> import torch
            >>> from pyg_rec.recipes import DotScorer
            >>> z_user = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
            >>> scorer = DotScorer(z_user, torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]]))
            >>> scorer.scores(torch.tensor([0, 1])).tolist()
            [[3.0, 1.0, 0.0], [8.0, 0.0, 2.0]]
            >>> scorer.scores(torch.tensor([1]), torch.tensor([[2, 0]])).tolist()
            [[2.0, 8.0]]
        """

    def state(self) -> Tree:
        """Return the values to save in a model file, for ``from_state`` to read.

        Returns:
            A dict of dense tensors, numbers, strings, lists and dicts. The key ``"type"`` is
            reserved.

        Example:
            >>> import torch
            >>> from pyg_rec.recipes import DotScorer
            >>> z_user = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
            >>> scorer = DotScorer(z_user, torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]]))
            >>> {name: tuple(value.shape) for name, value in scorer.state().items()}
            {'users': (2, 2), 'items': (3, 2)}
        """
        raise TypeError(f"{type(self).__name__} needs state() and from_state() to be saved")

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "BaseScorer":
        """Rebuild the scorer from a model file. ``pyg_rec.load`` calls this.

        Args:
            state: The dict that ``state`` returned, with its tensors on the CPU.
            context: The data that the model was fitted to. ``context.seen`` is the sparse matrix of
                users by items, which has a ``shape`` and a ``to_scipy()``.

        Returns:
            A scorer whose ``size`` is ``context.seen.shape``.

        Example:
            >>> import torch
            >>> from types import SimpleNamespace
            >>> from pyg_rec.recipes import DotScorer
            >>> state = DotScorer(torch.ones(2, 4), torch.ones(3, 4)).state()
            >>> context = SimpleNamespace(seen=torch.zeros(2, 3))  # A stand-in with the shape.
            >>> DotScorer.from_state(state, context).size
            (2, 3)
        """
        raise ValueError(f"{cls.__name__} cannot be loaded until it implements from_state()")

    def to(self, device: torch.device) -> "BaseScorer":
        """Copy the scorer to a device. Override this to score on a GPU.

        Args:
            device: The device to score on.

        Returns:
            A copy on ``device``. The default returns this scorer, which stays on the CPU.

        Example:
            >>> import torch
            >>> from pyg_rec.recipes import DotScorer
            >>> z_user = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
            >>> scorer = DotScorer(z_user, torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]]))
            >>> scorer.to(torch.device("cpu")).device
            device(type='cpu')
        """
        return self

    def with_new_nodes(self, seen: SparseMatrix) -> "BaseScorer | None":
        """Return the same model for ``seen``, which may end in new, empty rows and columns.

        ``None`` makes the recipe solve the model again, which changes a randomly initialised model.
        """
        return copy.copy(self) if seen.shape == tuple(self.size) else None

    def attach(self, context: Context) -> None:
        """Store the data that the scorer was fitted to. This is called before serving."""
        self.context = context
        for part in vars(self).values():  # A scorer may delegate to other scorers that it holds.
            if isinstance(part, BaseScorer) and vars(part).get("context") is None:
                part.attach(context)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        """Return each user's best eligible items. ``k`` is at most the number of items."""
        return top_k_of_tiles(self, users, k, eligible)

    def approximate(self) -> "BaseScorer":
        """Return the same model, with a ``top_k`` that searches an approximate index."""
        raise ValueError(
            'index="faiss" needs a model that scores by a dot product, such as mf or lightgcn; '
            "let one of those retrieve for this model with retriever.then(model)"
        )

    def for_histories(self, histories: Histories) -> "BaseScorer":
        """Build a scorer for new users, from their histories.

        ``Recommender.recommend_from_history`` calls this. The default mixes the scores of the 32
        most similar training users, and ``DotScorer`` predicts an embedding by ridge regression.

        Args:
            histories: The new users' interactions. ``histories.rows`` is a sparse matrix of users
                by items, which has a ``shape`` and a ``to_scipy()``.

        Returns:
            A scorer of the same items, whose user ``i`` is row ``i`` of ``histories.rows``.

        Example:
            >>> import torch
            >>> import pyg_rec
            >>> from pyg_rec.recipes import DotScorer, SolvedRecipe
            >>> class SumOfItems(DotScorer):
            ...     def for_histories(self, histories):
            ...         rows = torch.from_numpy(histories.rows.to_scipy().toarray())
            ...         return SumOfItems(rows @ self.z_item, self.z_item)
            >>> class SumRecipe(SolvedRecipe):
            ...     name = "sum-of-items"
            ...
            ...     def solve(self, seen):
            ...         rows = torch.from_numpy(seen.to_scipy().toarray())
            ...         return SumOfItems(rows @ rows.T, rows.T.contiguous())
            >>> data = pyg_rec.data.from_edge_index(torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]]))
            >>> model = pyg_rec.fit(data, SumRecipe(), progress=False)
            >>> model.recommend_from_history({"guest": [2]}, k=1)["item"].tolist()
            [1]
        """
        return _Mixture(self, *self._neighbors.mixtures(histories.rows))

    def for_sessions(self, users: Tensor, before: Histories, after: Histories) -> "BaseScorer":
        """Return a scorer for known ``users``, whose histories have grown since the fit."""
        later, own = self.for_histories(after), self.embeddings()
        with_users, moved = getattr(self, "with_users", None), getattr(later, "z_user", None)
        if own is None or with_users is None or moved is None:
            return later
        # A trained embedding is better than one that is estimated from the history, so it is kept,
        # and moved by the change in the estimate.
        earlier: Any = self.for_histories(before)
        return with_users(own.users[users] + moved - earlier.z_user)

    def explain(self, user: int, item: int) -> Explanation:
        """Split a score into a contribution from each item in the user's history."""
        score, row = self._score_of(user, item), self._history_of(user)
        terms, baseline = self._estimated_terms(row, item)
        rest = score - baseline - float(terms.double().sum())
        remainders = {"average user": baseline, "unexplained": rest}
        return Explanation(score, row.csr.columns.long(), terms, remainders, exact=False)

    def item_vectors(self) -> Tensor:
        """Return the item vectors that similar items and diversity are computed from.

        The default derives them from the scores of a fixed sample of users. ``DotScorer``
        normalises its item embeddings.

        Returns:
            Unit vectors of shape ``[num_items, width]``, on the CPU. The dot product of two is the
            similarity of their items.

        Example:
            >>> import torch
            >>> from pyg_rec.recipes import DotScorer
            >>> z_user = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
            >>> scorer = DotScorer(z_user, torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 1.0]]))
            >>> vectors = scorer.item_vectors()
            >>> round(float(vectors[0] @ vectors[1]), 2)
            0.6
        """
        return score_vectors(self, self.context.seen)

    def similar_items(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        """Return the ``k`` most similar ``allowed`` items for each of ``items``."""
        queries = torch.arange(len(items))
        rows = pair_matrix(torch.stack([queries, items]), (len(items), self.size[1]))
        scorer, fallback = self._similarity(items, rows)
        return fallback.top_k(scorer, queries, k, Eligible(rows, allowed))

    def audience(self, items: Tensor, users: Tensor, k: int, had: Eligible) -> TopK:
        """Return the best of ``users`` for each item. ``had`` excludes users, by item."""
        return best_users(self, items, users, k, had)

    def known_users(self) -> Tensor:
        """Return a mask of the users that the model knows anything about."""
        return self.context.seen.row_lengths() > 0

    def known_items(self) -> Tensor:
        """Return a mask of the items that the model knows from interactions or features."""
        return item_degrees(self.context.seen) > 0

    def embeddings(self) -> Embeddings | None:
        """Return the embeddings to export, or ``None`` if the model has none."""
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
        """Return a scorer whose users are ``items``, and its fallback. ``rows`` is one-hot."""
        return self.cosines.of(items), Fallback(self.context.seen, self.context.collaborative, rows)

    def _estimated_terms(self, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        """Return a term for each item of one history, and an average user's score."""
        return self._neighbors.terms(self, row, item)

    def _score_of(self, user: int, item: int) -> float:
        return float(self.scores(torch.tensor([user]), torch.tensor([[item]])))

    def _history_of(self, user: int) -> SparseMatrix:
        return self.context.seen.take_rows(torch.tensor([user]))

    @derived
    def _neighbors(self) -> NeighborRegression:
        return NeighborRegression(self.context.seen)


class _Mixture(BaseScorer):
    """A scorer whose users are weighted sums of another model's users."""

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
    """Save the ranking tensors as they are, so that loading recomputes nothing."""
    kind, name = registered_name("scorer", scorer), type(scorer).__name__
    if kind is None:
        raise TypeError(f"to save this model, give {name} a kind and pass it to pyg_rec.register")
    if "type" in (state := scorer.state()):
        raise ValueError(
            f"the key 'type' of {name}.state() is reserved for the scorer's kind; use another key"
        )
    return {"type": kind, **state}


def restore_scorer(record: Tree, context: Context) -> BaseScorer:
    state = {key: value for key, value in record.items() if key != "type"}
    scorer = look_up("scorer", record["type"]).from_state(state, context)
    if tuple(scorer.size) != context.seen.shape:
        raise ValueError(
            f"its scorer has the size {scorer.size}, but its data has {context.seen.shape} users "
            "and items"
        )
    return scorer
