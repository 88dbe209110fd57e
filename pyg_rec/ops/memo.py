"""Cache results that are computed from a tensor, until the tensor is freed or written to."""

from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, Generic, TypeVar
from weakref import ref

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyg_rec.ops.tracing import is_traced

T = TypeVar("T")

_derived = WeakIdKeyDictionary()


def memoized(owner: Tensor, key: Hashable, build: Callable[[], T], *others: Tensor | None) -> T:
    """``build()``, computed again only if ``owner`` or ``others`` were replaced or written to.

    Writes are seen as autograd sees them, so not through ``.data`` or NumPy. The result must not
    refer to ``owner``, or it would keep it alive.
    """
    if is_traced():  # A trace builds placeholder tensors, which must not be cached.
        return build()
    sources = [tensor for tensor in (owner, *others) if tensor is not None]
    if any(tensor.is_inference() for tensor in sources):
        return build()  # Inference tensors have no version counter.
    state = [(id(tensor), tensor._version) for tensor in sources]
    results: dict[Hashable, Any] = _derived.setdefault(owner, {})
    kept = results.get(key)
    # A freed tensor's id may be given to another.
    if kept is None or kept[0] != state or any(source() is None for source in kept[1]):
        with torch.inference_mode(False):  # The result may outlive the caller's mode.
            kept = results[key] = state, [ref(tensor) for tensor in sources], build()
    return kept[2]


def forget(owner: Tensor) -> None:
    """Drop the results cached for ``owner``, after a write that autograd may not have seen."""
    _derived.pop(owner, None)


class derived(Generic[T]):
    """A ``cached_property`` that is computed once, however many threads ask at the same moment."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build, self._name, self._lock = build, build.__name__, RLock()

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # Once the instance has the value, Python finds it there and no lock is taken.
        with self._lock:
            if self._name not in vars(instance):
                with torch.inference_mode(False), torch.no_grad():
                    vars(instance)[self._name] = self._build(instance)
            return vars(instance)[self._name]
