"""Waiting for work that outlives a cancel."""

import asyncio
from typing import TypeVar

T = TypeVar("T")


async def shielded(work: asyncio.Future[T]) -> T:
    """As `asyncio.shield`, which from Python 3.14 logs a failure after the cancel as an error.

    It is for callers that expect such a failure, or that see to it themselves. Those whose failure
    nobody else would report, such as a write to the database, use `asyncio.shield`.
    """
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([work])
    return work.result()
