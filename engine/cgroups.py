"""The limits that a container, systemd or Slurm has put on this process. Linux only.

A limit on any cgroup above the process's own binds it too, so the least of them counts.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_limit(root: Path = ROOT) -> float | None:
    files = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]  # versions 2 and 1
    quotas = _numbers(root, "cpu", files)
    return min((quota / period for quota, period in quotas if quota > 0), default=None)


def memory_limit(root: Path = ROOT) -> int | None:
    """In bytes. Version 1 writes a huge number where there is no limit."""
    files = [["memory.max"], ["memory.limit_in_bytes"]]
    return min((size for (size,) in _numbers(root, "memory", files) if size < 2**60), default=None)


def _numbers(root: Path, controller: str, files: list[list[str]]) -> Iterator[list[int]]:
    for folder in _folders(root, controller):
        for names in files:
            with suppress(OSError, ValueError):  # It is the other version's, or says "max".
                yield [int(word) for name in names for word in (folder / name).read_text().split()]


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """A container may see its own cgroup as the root, whatever its membership says."""
    yield from (root, root / controller)
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / controller if controllers else root
                own = PurePosixPath(path.lstrip("/"))
                yield from (mount / each for each in (own, *own.parents))
