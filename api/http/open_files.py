"""The limit on open files, which the connections of every port share."""

import sys
from contextlib import suppress

from ...service import Settings


def raise_limit(settings: Settings) -> None:
    """As far as it may, for a process that is ours."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * settings.max_connections * _ports(settings)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def connections_for_each_port(settings: Settings) -> int:
    """A quarter of the files is kept for other uses."""
    if sys.platform != "win32":
        import resource

        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) != resource.RLIM_INFINITY:
            return min(settings.max_connections, soft * 3 // 4 // _ports(settings))
    return settings.max_connections


def _ports(settings: Settings) -> int:
    return 1 if settings.grpc_port is None else 2
