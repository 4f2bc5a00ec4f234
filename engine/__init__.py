"""The TorchScript runtime."""

from . import ops  # noqa: F401
