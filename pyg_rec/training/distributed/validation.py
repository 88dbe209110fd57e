"""Each rank ranks the items for its share of the validation users."""

from dataclasses import dataclass

from pyg_rec.evaluation.validation import Validation
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.training.distributed.team import Team


@dataclass(frozen=True, kw_only=True)
class TeamValidation(Validation):
    """Every rank gets the same figure, so all stop at the same epoch."""

    team: Team
    weight: float

    def __call__(self, scorer: Scorer) -> float:
        part = self.weight * super().__call__(scorer) if self.weight else 0.0
        return sum(self.team.from_each(part))


def shared_out(validation: Validation, team: Team) -> TeamValidation:
    users = validation.held_out.users
    own = users[team.rank :: team.size]  # Not a block, since users are often in order of activity.
    held_out = validation.held_out.of_users(own)
    return TeamValidation(held_out, validation.metric, team=team, weight=len(own) / len(users))
