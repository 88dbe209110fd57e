"""What a sampler says of the memory that training with it takes."""

from typing import NamedTuple


class SamplerMemory(NamedTuple):
    """Lower bounds. The defaults are all that can be said of a sampler that is only a function."""

    edge_bytes: int = 0
    batch_bytes: int = 0
    full_pass: bool = True  # Whether a step encodes the whole graph.
    whole_users: bool = False  # Whether a batch holds all of its users' positives.

    @staticmethod
    def of(sampler: object, batch_size: int, num_edges: int) -> "SamplerMemory":
        estimate = getattr(sampler, "_training_memory", None)
        return SamplerMemory() if estimate is None else estimate(batch_size, num_edges)
