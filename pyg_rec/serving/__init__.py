"""Serve a fitted model under the caller's own user and item ids."""

from pyg_rec.serving.recommender import Recommender, load

__all__ = ["Recommender", "load"]
