"""``implicit``'s ALS as a peer, tuned on validation data."""

import numpy as np
import torch
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from torch_geometric.data import HeteroData

from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.validation import Validation
from pyg_rec.recipes.search import Settings, best_of, climb, per_user
from pyg_rec.scoring.dot import DotScorer

GRID = {
    "factors": (64, 4, 8, 16, 32, 128, 256),
    "alpha": (10.0, 1.0, 3.0, 30.0, 100.0, 300.0),
    "regularization": (30.0, 0.1, 1.0, 10.0, 100.0, 300.0, 1000.0),
}


def fit_als(
    graph: HeteroData, settings: Settings, iterations: int = 15, seed: int = 0
) -> DotScorer:
    with threadpool_limits(1, "blas"):  # As its authors advise.
        model = AlternatingLeastSquares(
            **settings,
            iterations=iterations,
            num_threads=torch.get_num_threads(),
            random_state=seed,
        )
        model.fit(csr_matrix(seen_matrix(graph).to_scipy(), dtype=np.float32), show_progress=False)
    return DotScorer(torch.from_numpy(model.user_factors), torch.from_numpy(model.item_factors))


def tune_als(graph: HeteroData, validation: Validation, grid: dict = GRID) -> Settings:
    return best_of(climb(grid, lambda tried: per_user(validation, fit_als(graph, tried))))[0]
