"""A fitted model under the user's own ids."""

from pyg_rec.serving.recommender import Recommender, load

__all__ = ["Recommender", "load"]
