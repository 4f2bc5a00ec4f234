"""Shapes, indexing, sorting, matrix products, linear algebra and FFT."""

from . import (  # noqa: F401
    distances,
    einsum,
    fourier,
    histograms,
    indexing,
    joining,
    linalg,
    products,
    rearranging,
    scatter,
    searching,
    slices,
    sorting,
    strided,
    view_forms,
    views,
)
