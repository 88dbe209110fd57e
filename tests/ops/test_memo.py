import weakref
from itertools import count

import torch

from pyg_rec.ops.memo import memoized


def test_a_result_is_kept_until_a_source_is_written_or_replaced():
    owner, other, builds = torch.zeros(3), torch.zeros(3), count()

    def look(*others):
        return memoized(owner, "key", builds.__next__, *others)

    assert [look(other), look(other)] == [0, 0]
    owner[1:].add_(1)
    assert [look(other), look(other)] == [1, 1]
    other[0] = 5
    assert [look(other), look(other.clone()), look(None)] == [2, 3, 4]


def test_a_new_tensor_with_a_reused_id_misses_the_cache():
    owner = torch.zeros(1)

    def look(value):
        other = torch.tensor(value)
        return memoized(owner, "key", other.item, other)

    assert [look(value) for value in range(20)] == list(range(20))


def test_a_result_is_freed_with_its_owner():
    owner = torch.zeros(3)
    result = weakref.ref(memoized(owner, "key", owner.clone))
    assert result() is not None
    del owner
    assert result() is None


def test_nothing_is_cached_for_inference_tensors():
    with torch.inference_mode():
        owner = torch.zeros(1)
        assert memoized(owner, "key", owner.item) == 0
        owner += 1
        assert memoized(owner, "key", owner.item) == 1
