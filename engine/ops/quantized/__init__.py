"""Quantized tensors, packed weights, and the operators of quantized and mobile models."""

from . import conversion, functions, layers, mobile, recurrent  # noqa: F401
