"""Linear algebra on batches of matrices."""

from . import functions, lu, orthogonal, spectral, triangular  # noqa: F401
