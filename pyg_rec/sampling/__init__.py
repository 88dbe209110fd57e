"""Training batches and their negatives."""

from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.sampler import NegativeSampler
from pyg_rec.sampling.shared import SharedSampler
from pyg_rec.sampling.subgraphs import SubgraphSampler
from pyg_rec.sampling.users import UserSampler

__all__ = ["Batch", "NegativeSampler", "SharedSampler", "SubgraphSampler", "UserSampler"]
