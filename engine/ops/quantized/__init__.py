"""Quantized tensors, packed weights, and the operators of quantized and mobile models."""

from . import packed  # noqa: F401
