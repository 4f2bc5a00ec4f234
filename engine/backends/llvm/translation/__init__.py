"""Turns a computation's terms into the statements of a program, and chooses their layouts."""

from . import attention, indexing, products  # noqa: F401  (each registers its primitives)
from .preparation import prepared
from .translator import refusal_of, translate

__all__ = ["prepared", "refusal_of", "translate"]
