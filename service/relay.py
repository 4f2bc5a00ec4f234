"""Carries a call to the front that holds its session, by way of the table of futures."""

import asyncio
import math
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from ..engine.errors import JitError, NotFoundError, RunTimeoutError
from .catalog import Catalog
from .errors import RelayedError, RunInterruptedError, StateLostError
from .futures import StoredFutures
from .jobs import Job, Target
from .store import Store
from .store.fronts import ID_LENGTH
from .versions import Version
from .waiting import shielded

CLOSE = ""  # in place of a method's name

_SESSION_ID = re.compile(rf"([0-9a-f]{{{ID_LENGTH}}})([0-9a-f]{{32}})[0-9a-f]{{32}}")


@dataclass(eq=False, slots=True)
class RemoteTarget(Target):
    """A method in a session that another front holds."""


class Relay:
    """A shared session's id begins with its front's id and its version's key."""

    def __init__(self, store: Store, catalog: Catalog, futures: StoredFutures) -> None:
        self._store = store
        self._catalog = catalog
        self._futures = futures

    def is_remote(self, session_id: str) -> bool:
        found = self._store.is_shared and _SESSION_ID.fullmatch(session_id)
        return bool(found and found[1] != self._store.fronts.own_id)

    async def version_of(self, session_id: str) -> Version:
        fronts, front = self._store.fronts, session_id[:ID_LENGTH]
        if front not in fronts.others and front not in await fronts.look():
            raise StateLostError("the session was lost with the front that held it")
        if version := self._catalog.by_key(session_id[ID_LENGTH : ID_LENGTH + 32]):
            return version
        raise StateLostError("the session's version was deleted, so only its own front has it")

    async def target(self, version: Version, method: str, session_id: str) -> RemoteTarget:
        await version.load()
        shared = version.target(method)
        values = {field.name: getattr(shared, field.name) for field in fields(shared)}
        values["session"] = session_id
        return RemoteTarget(**values)

    async def run(self, job: Job) -> Any:
        """Its future is removed afterwards, which cancels it if it has not finished."""
        posting = asyncio.create_task(self._futures.post(job, None))
        try:
            async with asyncio.timeout(job.timeout):
                posted = await shielded(posting)
                ended = await self._futures.get(posted.id, wait=math.inf)
        except TimeoutError:
            raise RunTimeoutError(f"the call passed its timeout of {job.timeout:g} s") from None
        finally:
            with suppress(JitError):
                await asyncio.shield(self._futures.remove((await posting).id))
        if ended.error:
            raise RelayedError(ended.error)
        if not ended.finished:
            raise RunInterruptedError("the server shut down before the call finished")
        return ended.result

    async def close(self, session_id: str) -> None:
        try:
            version = await self.version_of(session_id)
            description = await version.load()
            target = await self.target(version, next(iter(description.methods)), session_id)
            target.method = CLOSE
            await self.run(Job(target, [], {}, None, asyncio.get_running_loop().create_future()))
        except JitError as error:
            if error.code == StateLostError.code:
                raise NotFoundError(str(error)) from error
            raise
