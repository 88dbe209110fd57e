"""Training batches and their negatives."""

from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.sampler import NegativeSampler
from pyg_rec.sampling.shared import SharedSampler
from pyg_rec.sampling.subgraphs import SubgraphSampler

__all__ = ["Batch", "NegativeSampler", "SharedSampler", "SubgraphSampler"]
