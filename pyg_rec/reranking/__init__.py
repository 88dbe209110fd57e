"""A small learned ranker, over the scores of other models."""
