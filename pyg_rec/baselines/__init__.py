"""Scorers that need no gradient."""
