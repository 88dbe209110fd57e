"""Modules from a graph to ``(z_user, z_item)``."""
