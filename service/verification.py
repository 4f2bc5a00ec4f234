"""Tries a version on recent calls, before it can get any of its own."""

import asyncio
import copy
import secrets
from collections.abc import Iterable

from ..engine.errors import JitError, RunTimeoutError
from .errors import Failure, VerificationError
from .jobs import RecentCall
from .runners.protocol import Call, Runner
from .versions import Version
from .waiting import shielded

_SLOWDOWN, _GRACE_SECONDS = 10, 10.0  # A call that takes longer than both allow has failed.


async def verify(runner: Runner, candidate: Version, serving: Iterable[Version]) -> int:
    """Returns how many calls it answered. Each runs on a fresh copy of the module's state."""
    answered = 0
    for version in serving:
        recent = [(name, call) for name, each in version.histories.items() for call in each.recent]
        with version.held():
            for method, call in recent:
                error = await _error_of(runner, candidate, method, call)
                if error is None:
                    answered += 1
                # The call may have depended on state, or have written to its arguments.
                elif await _error_of(runner, version, method, call) is None:
                    raise VerificationError(
                        f"the new version fails a recent call of {method}, which version "
                        f"{version.record.number} answers: {Failure.of(error).message}"
                    )
    return answered


async def _error_of(
    runner: Runner, version: Version, method: str, recent: RecentCall
) -> JitError | None:
    await version.load()
    key, session = version.record.key, secrets.token_hex(16)
    args, kwargs = await asyncio.to_thread(copy.deepcopy, recent.arguments)
    call, seconds = Call(key, method, args, kwargs, session), _SLOWDOWN * recent.seconds
    await runner.open_session(key, session)
    try:
        version.target(method)
        running = runner.run(call)
        try:
            await asyncio.wait_for(shielded(running), seconds + _GRACE_SECONDS)
        finally:
            if not running.done():
                runner.cancel(call)
                await asyncio.gather(running, return_exceptions=True)
    except TimeoutError:
        return RunTimeoutError(f"it took more than {seconds + _GRACE_SECONDS:.0f} s")
    except JitError as error:
        return error
    finally:
        await runner.close_session(key, session)
    return None
