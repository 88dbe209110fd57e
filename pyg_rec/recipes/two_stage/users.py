"""The inputs that the ranker has for a batch of users."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product


@dataclass(frozen=True)
class Users:
    """Hold the histories and embeddings of a batch of users, trained or new.

    Args:
        rows: The [users, items] matrix of their interactions.
        vectors: Their [users, width] embeddings in the retriever.
        ages: For each entry of ``rows``, the number of that user's interactions that came later.
        best: The retriever's top scores among each user's unseen items, if already computed.
        log: Their events of every type, if the ranker reads the event log.
        sequence_vectors: Their embeddings in the sequence model, if there is one.
    """

    rows: SparseMatrix
    vectors: Tensor
    ages: Tensor | None = None
    best: Tensor | None = None
    log: Log | None = None
    sequence_vectors: Tensor | None = None

    def __len__(self) -> int:
        return self.rows.shape[0]

    @property
    def whole_log(self) -> Log:
        assert self.log is not None
        return self.log

    @cached_property
    def owners(self) -> Tensor:
        return self.rows.indices()[0]

    @cached_property
    def items(self) -> Tensor:
        return self.rows.csr.columns.long()

    @cached_property
    def _weighted(self) -> dict[tuple[float, int | None], SparseMatrix]:
        return {}

    def weighted_rows(self, decay: float, kind: int | None = None) -> SparseMatrix:
        """Return [users, items] of the log's ``weights``. Several signals ask for the same."""
        if (decay, kind) not in self._weighted:
            log = self.whole_log
            self._weighted[decay, kind] = log.matrix(log.weights(decay, kind))
        return self._weighted[decay, kind]

    def take(self, users: Tensor) -> "Users":
        ages = self.ages
        if ages is not None:
            ages = self.rows.with_values(ages).take_rows(users).csr.values
        optional = self.best, self.sequence_vectors
        best, sequences = (None if part is None else part[users] for part in optional)
        log = self.log and self.log.take(users)
        return Users(self.rows.take_rows(users), self.vectors[users], ages, best, log, sequences)

    def to(self, device: torch.device) -> "Users":
        optional = self.ages, self.best, self.sequence_vectors
        ages, best, sequences = (None if part is None else part.to(device) for part in optional)
        log = self.log and self.log.to(device)
        return Users(self.rows.to(device), self.vectors.to(device), ages, best, log, sequences)

    def decayed(self, decay: float) -> Tensor:
        """Return each entry's weight, which is multiplied by ``decay`` for each later entry."""
        if decay == 1:
            return torch.ones_like(self.rows.csr.values)
        assert self.ages is not None
        return (decay**self.ages).clamp(min=1e-12)  # Subnormal numbers are very slow to add.

    def mean(self, table: Tensor, weights: Tensor) -> Tensor:
        """Each user's weighted mean of their items' rows of ``table``."""
        totals = weights.new_zeros(len(self)).index_add_(0, self.owners, weights)
        return product(self.rows.with_values(weights / totals[self.owners]), table)

    def item_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.rows.shape[1]).index_add_(0, self.items, values)


def entry_ages(rows: SparseMatrix, pairs: Tensor) -> Tensor:
    """Compute ``Users.ages`` from ``pairs``, which are ordered from earliest to latest.

    A repeated pair takes its last position. An entry that is not in ``pairs`` counts as the latest.
    """
    owners, items = rows.indices()
    slots = torch.searchsorted(owners * rows.shape[1] + items, pairs[0] * rows.shape[1] + pairs[1])
    count = pairs.size(1)
    last = torch.full_like(owners, count)
    last.scatter_reduce_(0, slots, torch.arange(count), "amax", include_self=False)
    order = (owners * (count + 1) + last).argsort(stable=True)
    later = rows.csr.pointers[owners + 1] - 1 - torch.arange(len(order))
    return torch.empty_like(later).index_put_((order,), later).float()


def target_order(log: Log) -> Tensor:
    """Return the (user, item) pairs of the target events, from each user's earliest to latest."""
    return torch.stack([log.owners, log.items])[:, log.is_target()]
