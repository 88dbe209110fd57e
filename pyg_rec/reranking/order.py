"""The ranker's features of order: what a person had lately, and what tends to come next."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.reranking.people import People

_MEMORIES = (0.3, 0.75, 0.93)  # How much of an item's weight is left after one more.
_RECENT = 0.8
_HORIZON = 24  # Older items weigh under a two-hundredth of the latest.
_WINDOW, _WINDOW_DECAY = 5, 0.7


class OrderFeatures:
    def __init__(self, known: People, directions: Tensor) -> None:
        assert known.ages is not None
        self._directions = directions
        degrees = known.item_sums(torch.ones_like(known.ages))
        lateness = 1 - known.ages / known.rows.row_lengths()[known.owners]
        self._items = torch.stack(
            [
                (known.item_sums(lateness) + 1) / (degrees + 2),
                known.item_sums(lateness**6).log1p(),
                known.item_sums(_RECENT**known.ages).log1p(),
            ],
            dim=1,
        )
        self._followers = _followers(known, degrees)

    def recent(self, people: People) -> Tensor:
        return _weights(people, _RECENT)

    def pools(self, people: People) -> list[tuple[Tensor, float]]:
        return [(_weights(people, 0.6), 0.1), (_weights(people, 0.9), 0.1)]

    def __call__(self, people: People, items: Tensor) -> list[Tensor]:
        moods = (people.mean(self._directions, _weights(people, memory)) for memory in _MEMORIES)
        return [
            *self._items[items].unbind(2),
            people.mean(self._items[:, :1], self.recent(people)),
            *(pair_dots(F.normalize(mood), self._directions, items) for mood in moods),
            self._steps(self._followers, people, items),
            self._steps(self._followers.t(), people, items),
        ]

    def _steps(self, matrix: SparseMatrix, people: People, items: Tensor) -> Tensor:
        assert people.ages is not None
        latest = (people.ages < _HORIZON).nonzero().flatten()
        onward = matrix.take_rows(people.items[latest])
        sources, targets = onward.indices()
        values = onward.csr.values * self.recent(people)[latest][sources]
        slots = people.owners[latest][sources] * matrix.shape[1] + targets
        scores = values.new_zeros(len(people) * matrix.shape[1]).index_add_(0, slots, values)
        return (100 * scores.view(len(people), -1).gather(1, items)).asinh()


def _weights(people: People, memory: float) -> Tensor:
    assert people.ages is not None
    return (memory**people.ages).clamp(min=1e-12)  # Subnormal numbers are very slow to add.


def _followers(known: People, degrees: Tensor) -> SparseMatrix:
    """[items, items]: how often the column came soon after the row, less their popularity."""
    assert known.ages is not None
    sequence = torch.empty_like(known.items)
    sequence[known.rows.csr.pointers[known.owners + 1] - 1 - known.ages.long()] = known.items
    pairs, weights = [], []
    for gap in range(1, _WINDOW + 1):
        same_person = known.owners[:-gap] == known.owners[gap:]
        pairs.append(torch.stack([sequence[:-gap], sequence[gap:]])[:, same_person])
        earlier, later = degrees[pairs[-1]]
        weights.append(_WINDOW_DECAY ** (gap - 1) * earlier**-0.75 * later**-0.25)
    return SparseMatrix.from_entries(torch.cat(pairs, 1), torch.cat(weights), (len(degrees),) * 2)
