import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops import sorting
from pyg_rec.ops.pages import on_huge_pages
from tests.helpers import rng


@pytest.mark.parametrize(
    ("bits", "count"),
    [(5, 0), (5, 300), (54, 300), (55, 300), (63, 300), (63, 2**16 - 1), (63, 2**16)],
    ids=["none", "packed", "just packed", "2 groups", "512 groups", "most groups", "argsort"],
)
def test_keys_of_any_width_sort_stably(bits, count, monkeypatch):
    monkeypatch.setattr(sorting, "_BLOCK", 128)
    draw = np.random.default_rng(0)
    keys = draw.choice(np.append(draw.integers(2**bits, size=40), [0, 2**bits - 1]), count)
    expected = keys.argsort(kind="stable")
    ordered, positions = sorting.sort_keys(keys.copy())
    assert np.array_equal(positions, expected)
    assert np.array_equal(ordered, keys[expected])


@given(
    st.lists(st.sampled_from([-(2**63), -3, 0, 0, 1, 2**40, 2**63 - 1]), max_size=20),
    st.sampled_from([torch.int64, torch.float64]),
)
def test_positions_sort_stably_by_their_values(values, dtype):
    order = torch.randperm(len(values), generator=rng())
    found = sorting.sorted_by(order, torch.tensor(values, dtype=dtype))
    assert found.tolist() == sorted(order.tolist(), key=values.__getitem__)


def test_places_from_end_counts_backwards_within_each_group_across_blocks():
    count = sorting._BLOCK + 50
    groups = torch.randint(3, (count,), generator=rng())
    order = sorting.permutation(count, rng(1))
    assert order.equal(torch.randperm(count, generator=rng(1)))
    places = sorting.places_from_end(groups, order, 4)[order]
    for group in range(3):
        own = places[groups[order] == group]
        assert own.equal(torch.arange(len(own), 0, -1))


def test_asking_for_huge_pages_changes_no_value():
    table = torch.arange(2**22 + 3)[1:]  # Not on a page boundary.
    assert on_huge_pages(table) is table
    assert table.equal(torch.arange(1, 2**22 + 3))
