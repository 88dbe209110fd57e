"""Approximate top-k by dot product, for catalogues too large to scan."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pyg_rec._extras import missing_extra
from pyg_rec._random import generator_for
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.threads import release_team_before_fork
from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores
from pyg_rec.scoring.ranking import top_k
from pyg_rec.scoring.scorer import Scorer

MIN_ITEMS = 4096  # A smaller catalogue is scanned, which is quicker than any index.
_TARGET_RECALL, _TUNING_K, _TUNING_USERS = 0.965, 20, 384
_SHORTLIST = 5  # Compressed scores are rough, so this many times k are scored again exactly.
_POINTS_PER_CELL = 40  # The fewest that Faiss trains k-means on without a warning.
_USERS_AT_ONCE = 1024


class _DotProduct(Scorer, Protocol):
    z_user: Tensor
    z_item: Tensor


class FaissIndex:
    """Items in k-means cells, compressed to four bits a dimension.

    How many cells a search visits, and how many of their items it scores exactly, are tuned on a
    sample of the scorer's own users. Where no setting is good enough, searches are exact.
    """

    def __init__(self, scorer: _DotProduct, eligible: Eligible) -> None:
        self._faiss = _import_faiss()
        self._index: Any = None
        self.probes, self.shortlist = 0, _SHORTLIST
        if len(scorer.z_item) >= MIN_ITEMS and scorer.z_item.size(1) > 1:
            self._index = self._build(_array(scorer.z_item))
            self._tune(scorer, eligible)

    def search(self, scorer: _DotProduct, users: Tensor, k: int, eligible: Eligible) -> TopK:
        """As :func:`top_k`, for a scorer with the item vectors that the index was built on."""
        if self._index is None or len(users) == 0:
            return top_k(scorer, users, k, eligible)
        share = 1.0 if eligible.allowed is None else float(eligible.allowed.float().mean())
        # To meet as many eligible items as with no filter, a search must go further.
        probes = math.ceil(self.probes / max(share, 1e-9))
        if probes > self._index.nlist or k * self.shortlist > self._index.ntotal:
            return top_k(scorer, users, k, eligible)
        parts = [
            self._search(scorer, block, k, eligible, probes)
            for block in users.split(_USERS_AT_ONCE)
        ]
        lists = TopK(*map(torch.cat, zip(*parts, strict=True)))
        short = lists.items[:, -1] == PADDING
        if short.any():
            scores, items = top_k(scorer, users[short], k, eligible)
            lists.scores[short], lists.items[short] = scores.float(), items
        return lists

    def _search(
        self, scorer: _DotProduct, users: Tensor, k: int, eligible: Eligible, probes: int
    ) -> TopK:
        options = self._faiss.SearchParametersIVF(nprobe=probes)
        if eligible.allowed is not None:
            # Faiss holds only pointers to these two, so they stay in variables.
            bitmap = np.packbits(eligible.allowed.numpy(), bitorder="little")
            options.sel = selector = self._faiss.IDSelectorBitmap(bitmap)  # noqa: F841
        depths = torch.full((len(users),), max(k, _TUNING_K) * self.shortlist)
        if eligible.excluded is not None:
            # Room for a user's own items. Rounding it up lets users share a search.
            pointers = eligible.excluded.csr.pointers
            depths += (
                2 ** (pointers[users + 1] - pointers[users]).clamp(min=16).log2().ceil().long()
            )
        scores, items = torch.empty(len(users), k), torch.empty(len(users), k, dtype=torch.int64)
        for depth in depths.unique().tolist():
            rows = depths == depth
            queries = scorer.z_user[users[rows]]
            with self._on_torch_thread_count():
                _, nearest = self._index.search(_array(queries), depth, params=options)
            found = torch.from_numpy(nearest)
            slots = found.clamp(min=0).to(queries.device)
            exact = pair_dots(queries, scorer.z_item, slots).float().cpu()
            exact.masked_fill_(found == PADDING, -torch.inf)
            scores[rows], items[rows] = top_k_scores(exact, k, users[rows], eligible, found)
        return TopK(scores, items)

    def _build(self, vectors: np.ndarray) -> Any:
        count, width = vectors.shape
        cells = min(2 * math.isqrt(count), count // _POINTS_PER_CELL)
        index = self._faiss.index_factory(
            width, f"IVF{cells},PQ{width}x4fs", self._faiss.METRIC_INNER_PRODUCT
        )
        # Long vectors win most dot products, so the cells and the codes are fitted to those.
        size, lengths = _POINTS_PER_CELL * cells, np.einsum("ij,ij->i", vectors, vectors)
        longest = np.argsort(-lengths, kind="stable")[: max(size, count // 4)]
        with self._on_torch_thread_count():
            index.train(vectors[np.random.default_rng(0).choice(longest, size, replace=False)])
            index.add(vectors)
        return index

    @contextmanager
    def _on_torch_thread_count(self) -> Iterator[None]:
        """Faiss's own OpenMP knows neither the user's setting nor a container's quota."""
        before = self._faiss.omp_get_max_threads()
        self._faiss.omp_set_num_threads(torch.get_num_threads())
        try:
            yield
        finally:
            self._faiss.omp_set_num_threads(before)

    def _tune(self, scorer: _DotProduct, eligible: Eligible) -> None:
        users = torch.randperm(scorer.size[0], generator=generator_for(0))[:_TUNING_USERS]
        exact = top_k(scorer, users, _TUNING_K, eligible).items
        self.probes = 2
        while self.probes <= self._index.nlist // 2:
            found = self._search(scorer, users, _TUNING_K, eligible, self.probes).items
            if (exact[:, :, None] == found[:, None]).any(2).float().mean() >= _TARGET_RECALL:
                return
            self.probes = math.ceil(1.2 * self.probes)
            self.shortlist = _SHORTLIST + self.probes // 32
        self._index, self.probes = None, 0
        warnings.warn(
            "these item vectors form no clusters that an index could skip, so "
            'index="faiss" searches them exactly',
            stacklevel=2,
        )


def _array(vectors: Tensor) -> np.ndarray:
    return vectors.float().cpu().contiguous().numpy()


def _import_faiss() -> Any:
    try:
        import faiss
    except ImportError as error:
        raise missing_extra("faiss", 'index="faiss"') from error
    # Its wheels bring an OpenMP of their own, which is in use if Faiss was imported before torch.
    extension = sys.modules[faiss.Index.__module__.replace(".swig", "._swig")]
    release_team_before_fork(extension.__file__)
    return faiss
