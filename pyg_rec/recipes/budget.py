"""How long ``auto``'s work should take, and how much time is left for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from pyg_rec.ops.matrix import SparseMatrix

_PRIOR_SECONDS = 3.0  # So that one slow start, such as a kernel's compilation, sets no pace.


class Costs:
    """Seconds on two ordinary cores, from the data's size alone. They are good to a factor of 2."""

    def __init__(self, seen: SparseMatrix) -> None:
        (self.users, self.items), self.edges = seen.shape, seen.num_entries
        self._pairs_of_items = float(seen.row_lengths().double().square().sum())

    @property
    def usual_budget(self) -> float:
        return 45 + 6e-4 * self.edges

    def solving(self, name: str) -> float:
        side = min(self.users, self.items)
        vectors = min(side / 8, 512)
        return {
            "itemknn": 4e-9 * self._pairs_of_items + 1e-5 * self.items,
            "ease": 2e-11 * side**3 + 2e-8 * side**2 + 1e-8 * self._pairs_of_items,
            "graph-filter": vectors * (5e-9 * self.edges + 6e-10 * vectors * self.items),
        }[name]

    def ranking(self, name: str, users: int) -> float:
        mixed = self.users if self.users < self.items else 0
        each = {
            "itemknn": 5e-9 * self.items + 1e-6 * self.edges / self.users,
            "ease": 2e-10 * self.edges * max(self.items / self.users, 1) + 1e-8 * mixed,
            "graph-filter": 3e-9 * self.edges + 1e-8 * self.items,
            "lightgcn-softmax": 3e-9 * self.items,
            "two-stage": 1.2e-9 * self.edges
            + 2e-8 * self.items
            + 1e-5 * self.edges / self.users
            + 3e-4,
        }[name]
        return users * each

    def ranker_training(self, users: int) -> float:
        return min(0.5 + 5e-4 * users, 5.0)

    def epoch(self, width: int) -> float:
        per_column = 2e-9 * self.edges + 9e-11 * self.users * min(self.items, 512)
        return 4e-3 + width * (per_column + 8e-9 * (self.users + self.items))


class Budget:
    """With no ``seconds`` it counts the estimates and never reads a clock, so a run repeats."""

    def __init__(self, seconds: float | None, costs: Costs) -> None:
        self.is_timed = seconds is not None
        self.total = costs.usual_budget if seconds is None else seconds
        self.reserved = 0.0  # An estimate, for the refit.
        self._start, self._estimated, self._measured = perf_counter(), 0.0, 0.0

    @property
    def spent(self) -> float:
        return perf_counter() - self._start if self.is_timed else self._estimated

    def seconds(self, estimate: float) -> float:
        """An estimate, at this machine's pace so far."""
        if not self.is_timed:
            return estimate
        return estimate * (self._measured + _PRIOR_SECONDS) / (self._estimated + _PRIOR_SECONDS)

    @property
    def left(self) -> float:
        if not self.is_timed:  # Nobody is waiting, so one candidate need not crowd out the next.
            return self.total
        return self.total - self.spent - self.seconds(self.reserved)

    def allows(self, estimate: float) -> bool:
        return self.seconds(estimate) <= self.left

    @contextmanager
    def spending(self, estimate: float) -> Iterator[None]:
        start = perf_counter()
        yield
        self._estimated += estimate
        self._measured += perf_counter() - start
