"""Columns as their distinct values, which are usually far fewer than their rows."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The value of each row, and whether it has one.
Parsed = tuple[np.ndarray, np.ndarray]
# Each row's code, and the values that the codes stand for, in order of first appearance.
Coded = tuple[np.ndarray, pa.Array]


def is_text(column: pa.ChunkedArray | pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def is_list(column: pa.ChunkedArray) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def joined(name: str, parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate the parts in a type that loses nothing, which is text if no other fits."""
    if len({part.type for part in parts}) > 1:  # The type of an empty part says nothing.
        parts = [
            p if p.null_count < len(p) else pa.chunked_array([pa.nulls(len(p))]) for p in parts
        ]
        parts = [_whole(part) if pa.types.is_floating(part.type) else part for part in parts]
    for as_text in (False, True):
        with suppress(pa.ArrowException):
            cells = [pa.table({"": p.cast(pa.large_string()) if as_text else p}) for p in parts]
            return pa.concat_tables(cells, promote_options="permissive")[0]
    kinds = " and ".join(sorted({str(part.type) for part in parts}))
    raise ValueError(
        f"one column of {name} mixes the types {kinds}; give it one type in every part"
    )


def _whole(floats: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas makes floats of a part's integers if it has a gap."""
    with suppress(pa.ArrowInvalid):
        if pc.max(pc.abs(floats)).as_py() <= 2**53:
            return floats.cast(pa.int64())
    return floats


def distinct(column: pa.ChunkedArray) -> Coded:
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    if not chunks:
        return np.empty(0, np.int32), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def distinct_ids(column: pa.ChunkedArray) -> Coded:
    """``distinct`` for text with no nulls, whose trailing spaces do not count."""
    if len(column) == 0 or pc.max(pc.binary_length(column)).as_py() > 8:
        return distinct(column)
    # Most ids fit in a machine word, and words hash three times as fast as text.
    padded = (pc.ascii_rpad(chunk, 8).cast(pa.binary(8)) for chunk in column.chunks)
    codes, words = distinct(pa.chunked_array([chunk.view(pa.uint64()) for chunk in padded]))
    return codes, pc.ascii_rtrim(words.view(pa.binary(8)).cast(pa.string()), " ")


def distinct_text(column: pa.ChunkedArray) -> Coded:
    """``distinct`` for numbers and dates, with full-width digits and odd spaces made plain."""
    codes, values = distinct(column)
    return codes, pc.utf8_trim_whitespace(pc.utf8_normalize(values.fill_null(""), "NFKC"))


def cells_at(column: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """A few cells. Arrow's ``take`` first joins the chunks, which fails past 2 GiB of text."""
    return pa.array([column[row] for row in rows.tolist()], column.type)


def try_cast(column: pa.ChunkedArray, *types: pa.DataType) -> pa.ChunkedArray | None:
    """Text as the first of ``types`` that fits every cell, with empty cells as nulls."""
    if pc.any(empty := pc.equal(column, "")).as_py():
        column = pc.if_else(empty, None, column)
    for cell_type in types:
        with suppress(pa.ArrowInvalid):
            column[:100].cast(cell_type)  # a cast that fails is slow, so fail on a few
            return column.cast(cell_type)
    return None


def matching(values: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(values, pattern).fill_null(False))


def by_row(found: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A mask of distinct values as a mask of rows."""
    return found[codes] if found.any() else np.zeros(len(codes), dtype=bool)


def is_blank(values: pa.Array) -> np.ndarray:
    if is_text(values):
        return matching(values.fill_null(""), r"^\s*$")
    return np.array(values.is_null(nan_is_null=True))
