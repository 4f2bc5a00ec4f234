"""The one thread budget that BLAS, the backends and the default launcher share."""

import math
import os
from pathlib import Path

from . import cgroups
from .errors import ArgumentError

_budget: int | None = None


def get_num_threads() -> int:
    """How many threads one operator or fusion group may use."""
    return _budget or _apply(available_cpus())


def set_num_threads(count: int) -> None:
    """Set the budget. Call it before the first run: compiled plans keep their threads."""
    if not isinstance(count, int) or count < 1:
        raise ArgumentError(f"the number of threads must be a positive integer, not {count!r}")
    _apply(count)


def available_cpus(cgroup: Path = cgroups.ROOT) -> int:
    """The CPUs that this process may use, by its affinity and its cgroups' quotas."""
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
    quota = cgroups.cpu_limit(cgroup)
    return cpus if quota is None else max(1, min(cpus, math.ceil(quota)))


def _apply(count: int) -> int:
    from threadpoolctl import ThreadpoolController

    global _budget
    _budget = count
    ThreadpoolController().select(user_api="blas").limit(limits=count)
    return count
