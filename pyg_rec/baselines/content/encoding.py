"""The columns of a table as sparse rows, whose dot product says how alike two cells are.

Words and labels are hashed, so that a word which first comes with a new row needs no vocabulary.
Numbers are spread over knots, and vectors over their nearest landmarks. Encoding reads no
interaction, so one result serves every split of a graph.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec._random import generator_for
from pyg_rec.baselines.item_knn import stored_matrix
from pyg_rec.data.attributes import Attributes
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats

Embedder = Callable[[list[str]], Tensor]

# A model file holds what these give, and `update` adds rows to that. So a new way to encode must
# be a new method.
WIDTH = 2**30
_MAX_WORDS, _MAX_CHARACTERS, _STEM = 128, 4096, 5
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese, by the character.
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_KNOTS = 12
_LANDMARKS, _NEAREST = 8192, 48
_BLOCK_ROWS = 1024
_LARGEST = 1e15  # A placeholder such as the largest float must not overflow a distance.


@dataclass(frozen=True)
class EncodedColumn:
    """One way to read one column.

    Attributes:
        rows: [nodes, WIDTH], with no negative value. A missing value is an empty row.
        basis: The knots or the landmarks, if the method has any.
        digests: A hash of each cell, by which a later table is matched to these rows.
    """

    name: str
    method: str
    rows: csr_array
    basis: Tensor
    digests: np.ndarray

    @property
    def holds_counts(self) -> bool:
        return _METHODS[self.method].fit is None

    def state(self) -> Tree:
        parts = {"pointers": self.rows.indptr, "columns": self.rows.indices}
        parts |= {"values": self.rows.data, "digests": self.digests}
        tensors = {key: torch.from_numpy(part) for key, part in parts.items()}
        return {"name": self.name, "method": self.method, "basis": self.basis, **tensors}

    @classmethod
    def from_state(cls, state: Tree, num_nodes: int) -> Self:
        check_choice("encoding", state["method"], _METHODS)
        rows = stored_matrix("its encoded cells", state, (num_nodes, WIDTH)).to_scipy()
        basis, digests = checked_floats("its basis", state["basis"], (None, None)), state["digests"]
        if (digests.shape, digests.dtype) != ((num_nodes,), torch.int64):
            raise ValueError("its encoded cells do not have one digest each")
        return cls(str(state["name"]), state["method"], rows, basis, digests.numpy())


def encode_table(
    table: Attributes, embed: Embedder | None, earlier: Sequence[EncodedColumn] = ()
) -> list[EncodedColumn]:
    """Encode each feature, and with ``embed`` each text a second time, by its meaning.

    Equal cells are encoded once, and those that ``earlier`` holds are not encoded again.
    """
    known = {(column.name, column.method): column for column in earlier}
    encoded = []
    for name, role in table.roles.items():
        cells = table.table.column(name).combine_chunks()
        digests = _digests(_vectors(cells, name) if role == "vector" else _values(cells))
        for method in [role, "meaning"] if role == "text" and embed else [role]:
            encoded.append(_encode(name, method, cells, digests, embed, known.get((name, method))))
    return encoded


def _encode(
    name: str,
    method: str,
    cells: pa.Array,
    digests: np.ndarray,
    embed: Embedder | None,
    earlier: EncodedColumn | None,
) -> EncodedColumn:
    fit, transform = _METHODS[method]
    if earlier is None or (fit is not None and len(earlier.basis) < 2):  # It had no two values.
        nothing = csr_array((0, WIDTH), dtype=np.float32)
        earlier = EncodedColumn(name, method, nothing, torch.zeros(0, 0), digests[:0])
    # Find the first cell that equals each cell: among the earlier rows, or else in this table.
    count = len(earlier.digests)
    codes = pd.factorize(np.concatenate([earlier.digests, digests]))[0]
    first = np.unique(codes, return_index=True)[1][codes[count:]]
    fresh = np.unique(first[(first >= count) & (digests != 0)]) - count
    parts, basis = [earlier.rows], earlier.basis
    if len(fresh):
        values = _inputs(cells.take(pa.array(fresh)), name, method, embed)
        if fit is not None and not len(basis):
            basis = fit(values)
        elif fit is not None and values.size(1) != basis.size(1):
            raise ValueError(
                f"the vectors of the column {name!r} have {values.size(1)} values, but those that "
                f"the model was fitted to had {basis.size(1)}"
            )
        parts.append(_widened(transform(values, basis)))
    parts.append(csr_array((1, WIDTH), dtype=np.float32))
    places = np.where(first < count, first, count + np.searchsorted(fresh, first - count))
    places[digests == 0] = count + len(fresh)
    return EncodedColumn(name, method, vstack(parts, format="csr")[places], basis, digests)


def _inputs(cells: pa.Array, name: str, method: str, embed: Embedder | None) -> Any:
    if method == "vector":
        return torch.from_numpy(np.stack(_vectors(cells, name))).clamp_(-_LARGEST, _LARGEST)
    values = _values(cells)
    if method == "meaning":
        assert embed is not None
        return embed([text[:_MAX_CHARACTERS] for text in values])
    if method in ("number", "date"):
        numbers = torch.tensor(values, dtype=torch.float64).clamp(-(_LARGEST**2), _LARGEST**2)
        return numbers.where(numbers.abs() > _LARGEST**-2, 0)[:, None]
    return values


def _values(cells: pa.Array) -> list[Any]:
    """Return Python's values, with dates as seconds and ``None`` for any missing value."""
    if pa.types.is_timestamp(cells.type):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
        cells = pa.array(cells.cast(pa.int64()).to_numpy(zero_copy_only=False) / ticks)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        return [number if math.isfinite(number) else None for number in numbers.tolist()]
    return [value or None for value in cells.to_pylist()]


def _vectors(cells: pa.Array, name: str) -> list[Any]:
    vectors = [
        one if one is not None and len(one) and np.isfinite(one).all() else None
        for one in cells.cast(pa.large_list(pa.float32())).to_numpy(zero_copy_only=False)
    ]
    if len(widths := sorted({len(one) for one in vectors if one is not None})) > 1:
        raise ValueError(
            f"the vectors of the column {name!r} must all have the same length, got "
            f"{widths[0]} and {widths[-1]}"
        )
    return vectors


def _digests(values: list[Any]) -> np.ndarray:
    """Return 64 bits for each value, and 0 for a missing one."""

    def digest(value: Any) -> bytes:
        data = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
        return bytes(8) if value is None else blake2b(data, digest_size=8).digest()

    return np.frombuffer(b"".join(map(digest, values)), "<i8").astype(np.int64)


def _widened(rows: Any) -> csr_array:
    rows = csr_array(rows, dtype=np.float32)
    rows.eliminate_zeros()
    rows.sort_indices()
    return csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], WIDTH))


def _hashed(terms: Any) -> Any:
    from sklearn.feature_extraction import FeatureHasher

    return FeatureHasher(WIDTH, input_type="string", alternate_sign=False).transform(terms)


def _words(texts: list[str], _: Tensor) -> Any:
    """Count words, their first letters, which stand for a stem in any language, and pairs."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, strip_accents_unicode

    def terms(text: str) -> list[str]:
        found = _WORD.findall(strip_accents_unicode(text[:_MAX_CHARACTERS]).casefold())
        words = [word for word in found if word not in ENGLISH_STOP_WORDS][:_MAX_WORDS] or found
        stems = [word[:_STEM] + "-" for word in words]
        return [*words, *stems, *map("".join, pairwise(stems))]

    return _hashed(map(terms, texts))


def _tags(cells: list[list[str | None]], _: Tensor) -> Any:
    return _hashed([*{tag.strip().casefold() for tag in tags if tag}] for tags in cells)


def _categories(cells: list[str], basis: Tensor) -> Any:
    return _tags([[cell] for cell in cells], basis)


def _fit_knots(numbers: Tensor) -> Tensor:
    shares = np.linspace(0, 1, min(_KNOTS, len(numbers)))
    knots = np.unique(np.quantile(numbers.numpy(), shares, method="nearest"))
    return torch.from_numpy(knots)[:, None]


def _between_knots(numbers: Tensor, knots: Tensor) -> Any:
    """Share each number between the knots on either side, so that near numbers are alike."""
    from sklearn.preprocessing import SplineTransformer

    if len(knots) < 2:
        return csr_array((len(numbers), 1))
    splines = SplineTransformer(degree=1, knots=knots.numpy()).fit(knots.numpy())
    return splines.transform(numbers.clamp(knots[0], knots[-1]).numpy()).clip(min=0)


def _fit_landmarks(vectors: Tensor) -> Tensor:
    """Draw some of the vectors, and move each to the mean of those that are nearest to it."""
    if len(vectors) <= _LANDMARKS:
        return vectors
    sample = vectors[torch.randperm(len(vectors), generator=generator_for(0))[: 4 * _LANDMARKS]]
    landmarks = sample[:_LANDMARKS]
    nearest = _nearest(sample, landmarks, 1)[1][:, 0]
    sums, counts = landmarks.index_add(0, nearest, sample), nearest.bincount(minlength=_LANDMARKS)
    return sums / (counts[:, None] + 1)  # Each counts itself once more, so that none is empty.


def _near_landmarks(vectors: Tensor, landmarks: Tensor) -> Any:
    """Weigh the nearest landmarks by how much nearer they are than the first one left out."""
    count = min(_NEAREST, max(len(landmarks) // 6, 2), len(landmarks) - 1)
    closeness, columns = _nearest(vectors, landmarks, count + 1)
    weights = (closeness[:, :-1] - closeness[:, -1:]).nan_to_num(0, 0, 0).flatten().numpy()
    parts = weights, columns[:, :-1].flatten().numpy(), np.arange(len(vectors) + 1) * count
    return csr_array(parts, (len(vectors), len(landmarks)))


def _nearest(vectors: Tensor, landmarks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return minus half the squared distances, up to a constant for each row; and the indices."""
    centre = landmarks.median(0).values  # Coordinates lie close together and far from 0.
    scale = float((landmarks - centre).abs().max()) or 1.0
    points = (landmarks - centre) / scale
    offsets = -points.square().sum(1) / 2
    found = [
        torch.addmm(offsets, (block - centre) / scale, points.T).topk(count)
        for block in vectors.split(_BLOCK_ROWS)
    ]
    return torch.cat([one.values for one in found]), torch.cat([one.indices for one in found])


class _Method(NamedTuple):
    fit: Callable[[Tensor], Tensor] | None
    transform: Callable[[Any, Tensor], Any]


_METHODS = {
    "text": _Method(None, _words),
    "category": _Method(None, _categories),
    "tags": _Method(None, _tags),
    **dict.fromkeys(("number", "date"), _Method(_fit_knots, _between_knots)),
    **dict.fromkeys(("vector", "meaning"), _Method(_fit_landmarks, _near_landmarks)),
}
