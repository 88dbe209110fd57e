"""Attributes that are derived on first use."""

from collections.abc import Callable
from threading import RLock
from typing import Any, Generic, TypeVar

import torch

T = TypeVar("T")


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
