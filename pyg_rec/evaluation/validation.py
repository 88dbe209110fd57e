"""The one number that choices are made on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.metrics import ACCURACY
from pyg_rec.evaluation.protocols import full_ranking
from pyg_rec.scoring.scorer import Scorer

DEFAULT_METRIC = "ndcg@20"


@dataclass(frozen=True)
class Validation:
    """Judges a scorer by one full-ranking metric, of which more is better."""

    held_out: HeldOut
    metric: str = DEFAULT_METRIC

    def __call__(self, scorer: Scorer) -> float:
        measured = full_ranking(scorer, self.held_out, [cutoff_of(self.metric)])
        return measured.means()[self.metric]

    def for_model(self, collaborative: bool) -> Self:
        return replace(self, held_out=self.held_out.for_model(collaborative))

    def as_served(self, per_user: Tensor, scorer: Scorer) -> Tensor:
        """Each user's metric from lists made elsewhere, corrected for those who fall back."""
        users, fallback = self.held_out.users, self.held_out.fallback
        if fallback is None or not (isolated := fallback.is_isolated(users)).any():
            return per_user
        few = self.held_out.of_users(users[isolated])
        served = full_ranking(scorer, few, [cutoff_of(self.metric)]).per_user[self.metric]
        return per_user.masked_scatter(torch.from_numpy(isolated), served)


def cutoff_of(metric: str) -> int:
    name, _, k = str(metric).partition("@")
    check_choice("metric", name, ACCURACY)
    if not k.isdecimal() or k.startswith("0"):
        raise ValueError(f"metric needs a cutoff of at least 1, as in '{name}@20', got {metric!r}")
    return int(k)
