import numpy as np
import pytest
import torch
from numpy.polynomial import chebyshev

from pyg_rec.baselines.graph_filter import plateau_coefficients
from pyg_rec.data import from_edge_index
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.ops.spectrum import right_singular_vectors
from tests.helpers import dense_graph, graph_of, planted, quiet_fit, random_mask

PUBLISHED = {"flatness": 1.5, "alpha": 0.2, "beta": 0.4}


def by_eigenvectors(rows, order, flatness, alpha, beta, num_vectors):
    rows = rows.double().numpy()
    users, items = (np.where(rows.sum(axis) > 0, rows.sum(axis), 1) for axis in (1, 0))
    normalised = rows / np.sqrt(users)[:, None] / np.sqrt(items)
    squares, basis = np.linalg.eigh(normalised.T @ normalised)
    response = chebyshev.chebval(1 - 2 * squares, plateau_coefficients(order, flatness))
    response[len(squares) - num_vectors :] += alpha
    return (rows / items**beta) @ (basis * response) @ basis.T * items**beta


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_those_of_the_dense_spectral_formula(seed):
    draw = np.random.default_rng(seed)
    rows = random_mask(70, 20, seed=seed).float()
    rows[:, 3] = 0
    if seed % 2:
        rows *= torch.from_numpy(draw.uniform(0.5, 4, rows.shape)).float()
    settings = {
        "order": [1, 2, 3, 8, 8, 20][seed],
        "flatness": draw.uniform(0.5, 6),
        "alpha": draw.uniform(0, 1),
        "beta": draw.uniform(0, 0.6),
        "num_vectors": seed,
    }
    edges = rows.nonzero().T
    graph = from_edge_index(edges, *rows.shape, edge_weight=rows[*edges] if seed % 2 else None)
    model = quiet_fit(graph, "graph-filter", **settings)
    scores = model._scorer.scores(torch.arange(70))
    np.testing.assert_allclose(scores, by_eigenvectors(rows, **settings), atol=2e-4)


def test_the_filter_response_falls_from_one_through_a_half_to_zero():
    ends = chebyshev.chebval(chebyshev.chebpts1(9)[[0, 4, 8]], plateau_coefficients(8, 1.5))
    np.testing.assert_allclose(ends, [1, 0.5, 0], atol=1e-9)


def test_singular_vectors_span_the_top_subspace_and_stop_at_the_rank():
    train = planted()[0]
    vectors = right_singular_vectors(seen_matrix(train), 6, 4, torch.Generator().manual_seed(0))
    exact = torch.linalg.svd(dense_graph(train).float()).Vh[:6].T
    torch.testing.assert_close(vectors @ vectors.T, exact @ exact.T, atol=1e-3, rtol=0)
    rank_one = seen_matrix(graph_of(torch.ones(5, 4)))
    assert right_singular_vectors(rank_one, 3, 2, torch.Generator()).shape == (4, 1)


def test_only_unset_settings_are_searched_starting_from_the_papers_values():
    train, val, _ = planted()
    history = quiet_fit(train, "graph-filter", val=val, num_vectors=3).history
    assert set(history) == {*PUBLISHED, "ndcg@20"}
    assert history.iloc[0][list(PUBLISHED)].to_dict() == PUBLISHED
    assert len(history) > 3


@pytest.mark.parametrize(
    "setting", [{"order": 0}, {"order": 999}, {"flatness": 0}, {"beta": -1}, {"num_vectors": 1.5}]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        quiet_fit(planted()[0], "graph-filter", **setting)
