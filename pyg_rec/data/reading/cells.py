"""Columns as their distinct values, which are usually far fewer than their rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The value of each row, and whether it has one.
Parsed = tuple[np.ndarray, np.ndarray]
# Each row's code, and the values that the codes stand for, in order of first appearance.
Coded = tuple[np.ndarray, pa.Array]


def is_text(column: pa.ChunkedArray | pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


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
        try:
            column[:100].cast(cell_type)  # a cast that fails is slow, so fail on a few
            return column.cast(cell_type)
        except pa.ArrowInvalid:
            continue
    return None


def matching(values: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)
