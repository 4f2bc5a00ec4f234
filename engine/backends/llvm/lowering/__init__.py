"""From a group's nodes to a program: one small rule for each operator."""

from . import activations, joining, layout, pointwise, products, reductions, scalars  # noqa: F401
from .registry import has_rule
from .tracer import refusal_of, trace, typical_inputs

__all__ = ["has_rule", "refusal_of", "trace", "typical_inputs"]
