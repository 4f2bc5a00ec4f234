"""The runner that executes models in child processes."""

from .runner import ProcessRunner

__all__ = ["ProcessRunner"]
