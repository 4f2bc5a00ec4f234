"""Lowering rules, by family. Importing a family enters its rules in the table."""

from ..table import RULES
from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    factories,
    indexing,
    linear,
    normalization,
    pooling,
    recurrent,
    reductions,
    shapes,
)
from .numbers import NUMBER_OPERATORS

__all__ = ["NUMBER_OPERATORS", "RULES"]
