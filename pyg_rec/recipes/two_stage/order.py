"""The ranker's features of order: a user's recent items, and what tends to come next."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.recipes.two_stage.signals import GraphSignal
from pyg_rec.recipes.two_stage.users import Users

_DECAYS = (0.3, 0.75, 0.93)  # An item's weight decays by this for each later item.
_RECENT = 0.8
_HORIZON = 24  # Older items weigh under a two-hundredth of the latest.
_WINDOW, _WINDOW_DECAY = 5, 0.7


class OrderSignal:
    """Give recency features. With no log, as in format 1 files, also count item transitions."""

    def __init__(self, known: Users, directions: Tensor, graph: GraphSignal) -> None:
        assert known.ages is not None
        self._directions, self._graph = directions, graph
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
        followers = _followers(known, degrees) if known.log is None else None
        self._followers = [] if followers is None else [followers, followers.t()]
        self.num_features = 8 + len(self._followers)

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        interests = (users.mean(self._directions, users.decayed(decay)) for decay in _DECAYS)
        return [
            self._graph.two_hops(users, users.decayed(_RECENT), items),
            *self._items[items].unbind(2),
            users.mean(self._items[:, :1], users.decayed(_RECENT)),
            *(pair_dots(F.normalize(one), self._directions, items) for one in interests),
            *(self._steps(matrix, users, items) for matrix in self._followers),
        ]

    def _steps(self, matrix: SparseMatrix, users: Users, items: Tensor) -> Tensor:
        assert users.ages is not None
        latest = (users.ages < _HORIZON).nonzero().flatten()
        onward = matrix.take_rows(users.items[latest])
        sources, targets = onward.indices()
        values = onward.csr.values * users.decayed(_RECENT)[latest][sources]
        slots = users.owners[latest][sources] * matrix.shape[1] + targets
        scores = values.new_zeros(len(users) * matrix.shape[1]).index_add_(0, slots, values)
        return (100 * scores.view(len(users), -1).gather(1, items)).asinh()


def _followers(known: Users, degrees: Tensor) -> SparseMatrix:
    """Return [items, items]: how often the column item soon follows the row, popularity damped."""
    assert known.ages is not None
    sequence = torch.empty_like(known.items)
    sequence[known.rows.csr.pointers[known.owners + 1] - 1 - known.ages.long()] = known.items
    pairs, weights = [], []
    for gap in range(1, _WINDOW + 1):
        same_user = known.owners[:-gap] == known.owners[gap:]
        pairs.append(torch.stack([sequence[:-gap], sequence[gap:]])[:, same_user])
        earlier, later = degrees[pairs[-1]]
        weights.append(_WINDOW_DECAY ** (gap - 1) * earlier**-0.75 * later**-0.25)
    return SparseMatrix.from_entries(torch.cat(pairs, 1), torch.cat(weights), (len(degrees),) * 2)
