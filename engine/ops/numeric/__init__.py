"""Tensor creation, pointwise mathematics, reductions and random draws."""
