"""What the tables need of a database, and the batching that lets many callers share a commit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ..errors import DatabaseAwayError

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Rows = list[Any]

_BATCH_ITEMS = 128
_BATCH_BYTES = 8 << 20


class Database(Protocol):
    """Each statement is a transaction, so a front that stalls never holds a lock.

    Statements are in the SQL that SQLite and PostgreSQL share, with `?` for parameters. Where the
    two differ they say `{blob}`, `{now}` and `{skip_locked}`. Failures are `StorageError`s.
    """

    is_shared: bool
    listeners: dict[str, Callable[[str], object]]  # to what other fronts announce, by topic

    async def read(self, query: str, *parameters: Any) -> Rows: ...

    def read_blocking(self, query: str, *parameters: Any) -> Rows: ...

    async def read_payload(self, future_id: str, size: int) -> bytes | None:
        """The payload of a future, if it still has that size. It may be very large."""

    async def write(self, statement: str, *parameters: Any, is_vital: bool = False) -> Rows:
        """It is on disk on return. A vital write, such as a deletion, works on a full disk too."""

    def announce(self, topic: str, word: str = "") -> None:
        """Tell the other fronts, soon. It may be lost, so it only ever saves them a wait."""

    async def close(self) -> None: ...


class _Waiting(NamedTuple):
    item: Any
    size: int
    answer: asyncio.Future[Any]


class Batcher(Generic[Item, Answer]):
    """Items that arrive while one statement runs all go into the next."""

    def __init__(self, apply: Callable[[list[Item]], Awaitable[Sequence[Answer]]]) -> None:
        self._apply = apply
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    def add(self, item: Item, size: int = 0) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(item, size, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._apply_all())
        return answer

    async def _apply_all(self) -> None:
        while self._waiting:
            await self._answer(self._next_batch())

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        room = _BATCH_BYTES - batch[0].size
        while self._waiting and len(batch) < _BATCH_ITEMS and self._waiting[0].size <= room:
            batch.append(self._waiting.popleft())
            room -= batch[-1].size
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            answers = await self._apply([each.item for each in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, DatabaseAwayError):
                for each in batch:  # One item that does not fit must not fail the others.
                    await self._answer([each])
            for each in batch:
                if not each.answer.done():
                    each.answer.set_exception(error)
        else:
            for each, answer in zip(batch, answers, strict=True):
                if not each.answer.done():
                    each.answer.set_result(answer)


def repeated(placeholder: str, count: int) -> str:
    return ", ".join([placeholder] * count)
