"""The sparse parts of the content model, against dense formulas."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pyg_rec.baselines.content import encoding
from pyg_rec.baselines.content.ridge import FeatureRidge
from pyg_rec.baselines.content.scorer import ContentScorer, Side
from pyg_rec.data.attributes import Attributes
from tests.content.catalogue import cells, read
from tests.helpers import matrix_of, randn, random_mask

FEATURES = F.normalize(random_mask(30, 12, 0.3) * randn(30, 12).abs())
KNOWN = torch.arange(30) < 24


def exact_smoother(l2):
    gram = FEATURES[KNOWN].T @ FEATURES[KNOWN] + l2 * torch.eye(12)
    return FEATURES @ torch.linalg.solve(gram, FEATURES.T)


@pytest.mark.parametrize(("l2", "steps", "error"), [(0.5, 3, 0.27), (0.5, 8, 0.1), (30.0, 3, 1e-3)])
def test_the_polynomial_is_near_the_ridge_regression(l2, steps, error):
    exact = exact_smoother(l2)
    found = FeatureRidge.fit(matrix_of(FEATURES), KNOWN, l2, steps)(torch.eye(30))
    assert (found - exact).norm() < error * exact.norm()


def test_scores_match_a_dense_random_walk_followed_by_ridge_regression():
    seen = random_mask(9, 30, 0.4, seed=1) * KNOWN * (randn(9, 30).abs() + 0.5)
    known = seen.any(0)
    ridge = FeatureRidge.fit(matrix_of(FEATURES), known, 1.0, 3)
    scorer = ContentScorer(matrix_of(seen), Side(ridge, []), None, 0.7, False)
    walk = seen.T @ (seen / seen.sum(1, keepdim=True) ** 0.75) / seen.sum(0).clamp(min=1e-9) ** 0.5
    walk = torch.where(known[:, None], F.normalize(walk, p=1), torch.eye(30))
    rows = random_mask(70, 30, 0.2, seed=2).float()  # More than a block, with new items.
    expected = (0.3 * rows + 0.7 * rows @ walk) @ ridge(torch.eye(30))
    torch.testing.assert_close(scorer.row_scores(matrix_of(rows)), expected, atol=1e-5, rtol=1e-4)


def test_many_vectors_share_few_landmarks_and_keep_their_neighbours(monkeypatch):
    monkeypatch.setattr(encoding, "_LANDMARKS", 24)
    table = Attributes.of(read({"vector": cells("vector"), "category": cells("category")}), "item")
    column = encoding.encode_table(table, None)[0]
    assert len(column.basis) == 24
    rows = column.rows[:, :24].toarray()
    departments = table.column("category").to_numpy()
    nearest = (rows @ rows.T - np.diag(np.full(len(rows), np.inf))).argmax(1)
    assert (departments[nearest] == departments).mean() > 0.9
