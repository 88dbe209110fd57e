"""Join encoded columns into one matrix, weighting each by how well it predicts interactions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, hstack

from pyg_rec.baselines.content.encoding import EncodedColumn
from pyg_rec.ops.matrix import Csr, SparseMatrix

_MAX_TERMS = 64  # Of one cell. Scoring takes time in step with them.
_PAIRS = 50_000
_EVIDENCE = 3.0  # Standard errors.


def feature_matrix(columns: Sequence[EncodedColumn], links: SparseMatrix) -> SparseMatrix:
    """Return [nodes, features] with rows of unit length, for nodes with the [nodes, others] links.

    A node that has links and no feature is its own feature, so that those links still count.
    """
    blocks = [block for block in map(_unit_block, columns) if block.nnz]
    weights = block_weights(blocks, links.to_scipy())
    blocks = [block * weight**0.5 for block, weight in zip(blocks, weights, strict=True) if weight]
    count = links.shape[0]
    lengths = sum((np.diff(block.indptr) for block in blocks), np.zeros(count))
    bare = np.flatnonzero((lengths == 0) & (links.row_lengths().numpy() > 0))
    ids = csr_array((np.ones(len(bare)), (bare, np.arange(len(bare)))), (count, len(bare)))
    joined = _unit_rows(hstack([*blocks, ids], format="csr", dtype=np.float32))
    joined.sort_indices()
    pointers, indices = (torch.from_numpy(part).int() for part in (joined.indptr, joined.indices))
    return SparseMatrix(Csr(pointers, indices, torch.from_numpy(joined.data)), joined.shape)


def block_weights(blocks: Sequence[csr_array], links: csr_array) -> np.ndarray:
    """Weight each block by how well it tells two nodes that share a neighbour from a random pair.

    The weight is the slope of a regression of that label on the block's similarity, less a margin
    for chance, so a column of noise gets 0. If no block passes, as on very little data, all get
    equal weight.
    """
    draw = np.random.default_rng(0)
    linked = np.flatnonzero(np.diff(links.indptr))
    if len(blocks) < 2 or len(linked) < 2:
        return np.ones(len(blocks))
    first = draw.choice(linked, min(_PAIRS, 50 * len(linked)))
    second = _step(links.T.tocsr(), _step(links, first, draw), draw)
    first, second = first[first != second], second[first != second]
    anyone = draw.permutation(second)
    first, second, anyone = (nodes[first != anyone] for nodes in (first, second, anyone))
    weights = np.zeros(len(blocks))
    for at, block in enumerate(blocks if len(first) else []):
        rows = block[first]
        near, far = ((rows * block[others]).sum(1, dtype=np.float64) for others in (second, anyone))
        gains = near - far
        # Pairs that share a node are not independent, so their deviations are summed by node.
        deviations = np.tile(gains - gains.mean(), 2)
        error = np.linalg.norm(np.bincount(np.append(first, second), deviations)) / len(gains)
        if (gain := gains.mean() - _EVIDENCE * error) > 0:
            weights[at] = gain / np.append(near, far).var()
    return weights / weights.max() if weights.any() else np.ones(len(blocks))


def _step(links: csr_array, nodes: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    return links.indices[draw.integers(links.indptr[nodes], links.indptr[nodes + 1])]


def _unit_block(column: EncodedColumn) -> csr_array:
    """Return the features that two nodes or more have, with counts as TF-IDF."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rows = column.rows
    _, places, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
    block = csr_array(
        (rows.data, places.astype(np.int32), rows.indptr), (rows.shape[0], len(counts))
    )
    block = block[:, counts > 1]
    if column.holds_counts and block.nnz:
        block = _largest(csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(block)))
    return _unit_rows(block)


def _largest(block: csr_array) -> csr_array:
    for row in np.flatnonzero(np.diff(block.indptr) > _MAX_TERMS):
        values = block.data[block.indptr[row] : block.indptr[row + 1]]
        values[np.argsort(-values, kind="stable")[_MAX_TERMS:]] = 0
    block.eliminate_zeros()
    return block


def _unit_rows(block: csr_array) -> csr_array:
    lengths = np.sqrt(block.astype(np.float64).power(2).sum(1))
    return (diags_array(1 / np.where(lengths > 0, lengths, 1)) @ block).astype(np.float32)
