"""Shapes, indexing, sorting, matrix products, linear algebra and FFT."""

from . import (  # noqa: F401
    einsum,
    indexing,
    joining,
    products,
    rearranging,
    scatter,
    slices,
    sorting,
    strided,
    views,
)
