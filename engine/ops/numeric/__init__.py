"""Operators that create, convert, combine and reduce tensors."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    comparison,
    conversion,
    creation,
    dropout,
    elementary,
    error_function,
    extremes,
    metadata,
    norms,
    random,
    scans,
    softmax,
    sums,
)
