"""Quantized tensors, packed weights, and the operators of quantized and mobile models."""

from .. import neural, numeric, structure  # noqa: F401  (`overrides` refines their operators)
from . import conversion, functions, layers, mobile, overrides, recurrent  # noqa: F401
