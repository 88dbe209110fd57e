"""Accuracy by segment: for new, light and heavy users, and on head, tail and new items."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.data.matrices import item_degrees
from pyg_rec.evaluation.metrics import accuracy_at
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import PADDING

ALL_USERS, NEW_USERS = "all users", "new users"
USER_SEGMENTS = (ALL_USERS, NEW_USERS, "light users", "heavy users")
ITEM_SEGMENTS = ("head items", "tail items", "new items")
SEGMENTS = USER_SEGMENTS + ITEM_SEGMENTS
COUNTS = ("users", "pairs", "without_list")
_TOP_SHARE = 0.2


class Segments:
    """Takes lists a block at a time, and keeps each user's metrics within each segment.

    Args:
        truth: All held-out pairs, also those of users and items that no model knows.
        seen: The training pairs, in the same shape.
        active: A mask of the users who have a training row of any kind.
    """

    def __init__(
        self, truth: SparseMatrix, seen: SparseMatrix, active: Tensor, ks: Sequence[int]
    ) -> None:
        self._truth, self._ks, degrees = truth, ks, item_degrees(seen)
        heavy, head = (
            _top_by_degree(seen.row_lengths(), active),
            _top_by_degree(degrees, degrees > 0),
        )
        self._user_masks = torch.ones_like(active), ~active, active & ~heavy, heavy
        self._item_masks = head, (degrees > 0) & ~head, degrees == 0
        self._blocks: dict[str, list[dict[str, Tensor]]] = defaultdict(list)

    def add(self, users: Tensor, lists: Tensor) -> None:
        """Measure these users' ``lists`` [users, depth]."""
        truth, num_items = self._truth.take_rows(users), self._truth.shape[1]
        owners, items = truth.indices()
        # The ideal list may be longer than a model's catalogue, since it holds new items too.
        missing = max(min(max(self._ks), num_items) - lists.size(1), 0)
        lists = F.pad(lists.cpu(), (0, missing), value=PADDING)
        hits = truth.contains(torch.arange(len(users))[:, None], lists)
        rows = {"user": users, "without_list": (lists == PADDING).all(1)}
        whole = rows | self._measured(hits, truth.row_lengths())
        for name, mask in zip(USER_SEGMENTS, self._user_masks, strict=True):
            self._keep(name, whole, mask[users])
        for name, mask in zip(ITEM_SEGMENTS, self._item_masks, strict=True):
            pairs = torch.bincount(owners[mask[items]], minlength=len(users))
            own = hits & mask[lists.where(hits, 0)]
            self._keep(name, rows | self._measured(own, pairs), pairs > 0)

    def rows(self) -> dict[str, dict[str, Tensor]]:
        """Return each segment's users, with their numbers of pairs and their metrics."""
        return {
            name: {key: torch.cat([block[key] for block in blocks]) for key in blocks[0]}
            for name, blocks in self._blocks.items()
        }

    def _measured(self, hits: Tensor, pairs: Tensor) -> dict[str, Tensor]:
        return {"pairs": pairs} | accuracy_at(hits, pairs.clamp(min=1), self._ks)

    def _keep(self, name: str, values: dict[str, Tensor], kept: Tensor) -> None:
        positions = kept.nonzero()[:, 0]
        self._blocks[name].append({key: column[positions] for key, column in values.items()})


def segment_table(segments: dict[str, dict[str, Tensor]]) -> pd.DataFrame:
    """Return a row for each segment. One with no users has NaN for its metrics."""
    table = [
        {"users": len(rows["user"])}
        | {name: int(rows[name].sum()) for name in COUNTS[1:]}
        | {name: float(values.mean()) for name, values in rows.items() if "@" in name}
        for rows in segments.values()
    ]
    index = pd.Index(list(segments), name="segment")
    return pd.DataFrame(table, index, columns=None if table else COUNTS)


def _top_by_degree(degrees: Tensor, among: Tensor) -> Tensor:
    """Return a mask of the top fifth by degree. Nodes that tie at the border are all left out."""
    if not len(own := degrees[among]):
        return among
    return degrees > own.kthvalue(len(own) - int(_TOP_SHARE * len(own))).values
