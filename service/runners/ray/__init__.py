"""The runner that executes models in Ray actors. It needs the `ray` extra."""

import os

# Ray reads these as it is imported. The second stops it from opening a socket towards a public
# DNS address to learn its own, which a driver takes from its node anyway.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")

from .runner import RayRunner

__all__ = ["RayRunner"]
