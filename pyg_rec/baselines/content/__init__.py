"""Scores from the tables of items and users, for those with few interactions or none."""
