"""What both ways of dividing a step have in common."""

from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.nn.model import Model
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.distributed.agreement import batch_facts, check_agreement
from pyg_rec.training.distributed.team import Team
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings


class TeamObjective(Objective):
    """Every rank draws the whole batch, and arrives at the whole loss."""

    def __init__(
        self, model: Model, graph: HeteroData, settings: TrainingSettings, team: Team
    ) -> None:
        super().__init__(model, graph, settings)
        self.team, self._sampler_checked = team, False

    def __call__(self, batch: Batch | SharedBatch) -> Tensor:
        if not self._sampler_checked:
            advice = "a sampler must draw from the generator that it is given"
            check_agreement(self.team, batch_facts(batch), advice)
            self._sampler_checked = True
        return super().__call__(batch)
