"""Protocols and metrics over any ``Scorer``."""
