"""Modules from ``(z_user, z_item, edge_label_index)`` to logits."""
