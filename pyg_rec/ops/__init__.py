"""Tensors in, tensors out: sparse products and top-k selection. All kernels live here."""
