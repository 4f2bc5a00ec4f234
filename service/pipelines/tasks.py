"""Work that goes on side by side, and fails as one."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def failing_together() -> Iterator[None]:
    """Put it around a task group, to raise the first failure as it is."""
    try:
        yield
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
