"""Hold the model that a server answers from, and reload it when its file changes."""

import ctypes
import gc
import logging
import math
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread
from typing import Any

import pandas as pd

import pyg_rec
from pyg_rec.cli.http_json import wide_id_columns
from pyg_rec.cli.messages import one_line
from pyg_rec.serving import Recommender

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 30
_WARM_USERS = 16
_WARM_SECONDS = 30  # After this long, a new model serves while its warm-up goes on.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    """A model and its metadata. A request reads this once, so a reload cannot split a reply."""

    model: Recommender
    summary: dict[str, Any]
    wide_ids: frozenset[str]
    reload_error: str | None = None


class WatchedModel:
    """``current`` is the last model that loaded from ``path`` and could recommend."""

    def __init__(self, path: Path, device: str) -> None:
        self._path, self._device = path, device
        # Once a client uses Faiss, a new model builds its index before it serves.
        self.uses_faiss = False
        self._seen = self._tried = self._version()
        self._retry_at = math.inf
        self._retired: list[weakref.ref[Recommender]] = []
        self.current = self._load()

    def start(self) -> None:
        """Start a thread that watches the file, and one that finishes the model's warm-up."""

        def watch() -> None:
            while True:
                time.sleep(_POLL_SECONDS)
                self.poll()

        _warm_in_background(self.current.model, wait_seconds=0)
        Thread(target=watch, name="pyg_rec-reload", daemon=True).start()

    def poll(self) -> None:
        """Load the file if it has changed, and has since stayed the same for one poll."""
        if self._retired:
            # A model has reference cycles, which can go once its last request has been answered.
            self._retired = [model for model in self._retired if model() is not None]
            _free_memory()
        before, self._seen = self._seen, self._version()
        if self._seen == before and (before != self._tried or time.monotonic() > self._retry_at):
            self._tried, self._retry_at = before, math.inf
            self._reload()

    def _reload(self) -> None:
        try:
            loaded = self._load()
            if failure := _warm_in_background(loaded.model, _WARM_SECONDS):
                raise failure
        except Exception as error:  # After any failure, the old model keeps serving.
            if isinstance(error, MemoryError | OSError):  # These can clear up without a new file.
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            cause = one_line(error) or type(error).__name__
            if cause != self.current.reload_error:
                _log.warning("kept the old model: %s", cause)
            self.current = replace(self.current, reload_error=cause)
        else:
            self._retired.append(weakref.ref(self.current.model))
            self.current = loaded
            _log.info("reloaded %s: %r", self._path, loaded.model)

    def _version(self) -> tuple[int, ...] | None:
        try:
            status = self._path.expanduser().stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self) -> Loaded:
        model = pyg_rec.load(self._path, device=self._device)
        _warm(model, self.uses_faiss)
        summary = {
            "recipe": model.recipe.name,
            "users": len(model.user_ids),
            "items": len(model.item_ids),
            "loaded_at": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }
        return Loaded(model, summary, wide_id_columns(model))


def _free_memory() -> None:
    gc.collect()
    # glibc would keep the freed pages, and the process would stay the size of two models.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _warm(model: Recommender, faiss: bool) -> None:
    """Make one call of each kind, so that no client waits for what a first call builds."""
    user, item = _known_pair(model)
    model.recommend([user])
    calls: dict[str, Callable[[], object]] = {
        "rows": lambda: model.recommend([user], items=pd.DataFrame({"user": [user], "item": item})),
        "diversity": lambda: model.recommend([user], diversity=0.5),
        "/similar": lambda: model.similar_items([item]),
        "/audience": lambda: model.audience([item], among=[user], unknown="skip"),
    }
    if faiss:
        calls["index 'faiss'"] = lambda: model.recommend([user], index="faiss")
    _try_each(calls)


def _warm_in_background(model: Recommender, wait_seconds: float) -> Exception | None:
    """Run ``_warm_graph`` in a thread, and return its error if it fails within ``wait_seconds``."""
    errors: list[Exception] = []

    def warm() -> None:
        try:
            _warm_graph(model)
        except Exception as error:
            errors.append(error)
            _log.warning("this model may fail on histories and /explain: %s", one_line(error))

    thread = Thread(target=warm, name="pyg_rec-warm-up", daemon=True)
    thread.start()
    thread.join(wait_seconds)
    return errors.pop() if errors else None


def _warm_graph(model: Recommender) -> None:
    """Make the calls that may build the graph and import PyG. The port opens before they end."""
    user, item = _known_pair(model)
    calls: dict[str, Callable[[], object]] = {
        "history": lambda: model.recommend([user, ""], history={user: [item], "": [item]}),
        "/explain": lambda: model.explain(user, item),
    }
    _try_each(calls)


def _known_pair(model: Recommender) -> Any:
    """Return a user with at most the median number of items, so not a bot, and their top item."""
    lengths = model._seen.row_lengths().numpy()
    users = (-lengths).argsort(kind="stable")[(lengths > 0).sum() // 2 :][:_WARM_USERS]
    lists = model.recommend(model.user_ids[users], k=1, exclude_seen=False)
    return lists.sort_values("fallback", kind="stable")[["user", "item"]].to_numpy()[0]


def _try_each(calls: dict[str, Callable[[], object]]) -> None:
    for name, call in calls.items():
        try:
            call()
        except (ValueError, NotImplementedError) as error:  # It can still recommend.
            _log.warning("this model cannot answer requests for %s: %s", name, one_line(error))
