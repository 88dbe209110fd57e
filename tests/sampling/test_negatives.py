import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.topk import PADDING
from pyg_rec.sampling.negatives import UnseenItems
from tests.helpers import matrix_of, random_mask, rng

masks = st.builds(
    random_mask,
    st.integers(1, 8),
    st.integers(1, 12),
    st.sampled_from([0, 0.5, 0.9]),
    st.integers(0, 99),
)


@given(masks, st.booleans())
def test_draws_cover_exactly_the_unseen_items(seen, weighted):
    weights = 1.0 + torch.arange(seen.size(1)) % 3 if weighted else None
    unseen = UnseenItems(matrix_of(seen), weights)
    assert unseen.available.equal(~seen.all(1))
    users = unseen.available.nonzero().flatten().repeat(600)
    drawn = torch.zeros_like(seen)
    drawn[users, unseen.draw(users, rng())] = True
    assert drawn.equal(~seen)


@given(masks, st.integers(1, 14))
def test_distinct_draws_are_unseen_and_padded_only_when_items_run_out(seen, count):
    draws = UnseenItems(matrix_of(seen)).draw_distinct(torch.arange(len(seen)), count, rng())
    for own, row in zip(seen, draws, strict=True):
        items = row[row != PADDING]
        assert len(items) == len(items.unique()) == min(count, (~own).sum())
        assert not own[items].any()


def test_distinct_draws_are_uniform():
    seen = torch.tensor([[0, 1, 0, 0, 1, 0, 0]])
    draws = UnseenItems(matrix_of(seen)).draw_distinct(torch.zeros(20_000).long(), 2, rng())
    shares = draws.flatten().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.4, 0, 0.4, 0.4, 0, 0.4, 0.4], abs=0.015)
