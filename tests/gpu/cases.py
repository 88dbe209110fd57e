"""What the tests with and without a GPU share."""

from contextlib import contextmanager

import pytest
import torch

from pyg_rec.ops.topk import Eligible
from tests.helpers import matrix_of, randn, random_mask, rng

GPU = torch.device("cuda", 0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def assert_near(module, other):
    pair = module.state_dict(), other.state_dict()
    torch.testing.assert_close(*pair, rtol=1e-3, atol=2e-4, check_device=False)


@contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def uneven(num_rows, num_columns):
    """A dense form of a sparse matrix with a full row, an empty one, and a long tail between."""
    density = 1 / torch.arange(1.0, num_rows + 1)[:, None]
    density[num_rows // 2] = 0
    kept = torch.rand(num_rows, num_columns, generator=rng()) < density
    return kept * randn(num_rows, num_columns, seed=2) / 4


def ranking_case(seed, levels, num_users=9, num_items=30):
    """(scores with ``levels`` distinct values, users, filters, each user's candidates)."""
    generator = rng(seed)
    scores = torch.randint(levels, (num_users, num_items), generator=generator).float() - 2
    excluded = random_mask(num_users, num_items, 0.3, seed)
    excluded[0] = True
    eligible = Eligible(matrix_of(excluded), torch.rand(num_items, generator=generator) < 0.8)
    candidates = torch.rand(num_users, num_items, generator=generator).argsort(1)[:, :12]
    return scores, torch.randperm(num_users, generator=generator), eligible, candidates
