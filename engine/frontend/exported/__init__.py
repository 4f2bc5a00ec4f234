"""Reads the `.pt2` files of `torch.export.save`, and builds the IR that a trace would have."""

from .package import read_exported

__all__ = ["read_exported"]
