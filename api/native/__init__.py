"""jitserve's own routes."""

from . import futures, methods, modules, operations, processors, runs, sessions

# Hot routes are tried in this order.
FAMILIES = [
    each.family for each in (runs, futures, processors, modules, methods, sessions, operations)
]
