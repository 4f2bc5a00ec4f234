"""Turns a profiled graph into guarded regions whose fusion groups the backends compile.

`profiles` observes the first runs. `regions` finds runs of pure nodes and has the `tracer`
specialise them. `selection` picks backends, through `decompose` and `partition`. `fuser` puts
the results behind `guards`, and `residency` keeps them on a GPU between groups.
"""

from .fuser import Deferred, Unfused, fuse
from .selection import FusionWarning
from .standalone import specialize

__all__ = ["Deferred", "FusionWarning", "Unfused", "fuse", "specialize"]
