"""Compilers of fusion groups."""
