"""Keeps a server on loopback under twice the load that it can take, and checks that it holds.

    python -m benchmarks.soak [--minutes 15] [FLAGS OF jitserve serve]

It has little memory, some peers stall, and during the first fifth it is stopped or killed now and
then. The exit status is 1 after a wrong answer, an unexpected error or a lost future, or if
the server's memory, threads or file handles do not level off. Linux only.
"""

import argparse
import asyncio
import itertools
import re
import signal
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from pathlib import Path

import torch

from jitserve.api.client import AsyncClient

from .load import Server, jitserve_command, serving
from .serving import metric
from .soak_hazards import STALL_SECONDS, Hazards
from .soak_traffic import MODELS, Traffic

# Short queues and short lives, so that whatever is bounded reaches its bound early.
_FLAGS = ["--max-queue-requests=8", "--future-ttl-seconds=120", "--max-versions=3"]
_FLAGS += [f"--stall-seconds={STALL_SECONDS}", "--drain-seconds=2", "--concurrency=2"]
_FLAGS += [f"--limits=memory_bytes={640 << 20}"]
_VISITS_PER_SECOND = 40
# Well over what the slow model runs and queues. More would only wait for the callers' own CPU.
_MOST_VISITS = 30
_RESTARTS = 4
_REGISTRATION_PAUSE_SECONDS = 5
_PATIENCE_SECONDS = 120  # A visit that takes longer counts as lost.
_GAUGES = ["running", "queue_requests", "sessions", "futures_unfinished", "bytes_in_flight"]
_ALLOWED_GROWTH = {"RSS, MB": 15, "threads": 3, "file handles": 25}

Sample = dict[str, float]


class Soak:
    def __init__(self, server: Server, traffic: Traffic, hazards: Hazards) -> None:
        self.failures: list[str] = []
        self.samples: list[Sample] = []
        self._server, self._traffic, self._hazards = server, traffic, hazards

    async def overload(self, seconds: float) -> None:
        """Start visits on a schedule, without waiting for the earlier ones."""
        room = asyncio.Semaphore(_MOST_VISITS)
        due, end = time.monotonic(), time.monotonic() + seconds
        async with asyncio.TaskGroup() as tasks:
            for keep_going in (self._keep_overloaded, self._keep_registering, self._keep_sampling):
                tasks.create_task(keep_going(end))
            tasks.create_task(self._keep_disturbing(end))
            tasks.create_task(self._restart(seconds / 5))
            while await room.acquire() and time.monotonic() < end:
                visit = tasks.create_task(self._attempt(self._traffic.visit()))
                visit.add_done_callback(lambda _: room.release())
                due = max(due + 1 / _VISITS_PER_SECOND, time.monotonic() - 1)
                await asyncio.sleep(due - time.monotonic())

    async def require_idle(self) -> None:
        end = time.monotonic() + _PATIENCE_SECONDS
        while busy := [name for name in _GAUGES if metric(self._server, f"jitserve_{name}")]:
            if time.monotonic() > end:
                self.failures.append(f"these never return to zero: {busy}")
                return
            await asyncio.sleep(1)

    def require_level(self) -> None:
        """Compares the last quarter with the second. The first is for warming up.

        By their means, since a median jumps by the size of a whole stalled reply.
        """
        quarter = len(self.samples) // 4
        spans = [self.samples[i * quarter : (i + 1) * quarter] for i in range(4)]
        for name, allowed in _ALLOWED_GROWTH.items():
            means = [statistics.fmean(sample[name] for sample in span) for span in spans]
            print(f"{name}, by quarter: {', '.join(f'{mean:.0f}' for mean in means)}")
            if means[3] > means[1] + allowed:
                self.failures.append(f"{name} grew by more than {allowed}")

    async def _attempt(self, action: Coroutine) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await action
        except Exception as error:
            if excuse := self._hazards.excuse_for(error, started):
                self._traffic.outcomes[excuse] += 1
            else:
                self.failures.append(f"{_places_of(error)}: {error!r}")

    async def _restart(self, seconds: float) -> None:
        """Only early on, since a restart would hide a leak."""
        start, signals = time.monotonic(), itertools.cycle([signal.SIGKILL, signal.SIGTERM])
        for count in range(1, _RESTARTS + 1):
            await asyncio.sleep(start + count * seconds / (_RESTARTS + 1) - time.monotonic())
            await self._hazards.restart(next(signals))

    async def _keep_disturbing(self, end: float) -> None:
        hazards = self._hazards
        kinds = itertools.cycle([hazards.stop_sending, hazards.stop_reading, hazards.be_greedy])
        async with asyncio.TaskGroup() as tasks:
            while time.monotonic() < end:
                tasks.create_task(self._attempt(next(kinds)()))
                await asyncio.sleep(0.5)

    async def _keep_overloaded(self, end: float) -> None:
        """Steer the slow model's work so that it refuses half, however much CPU there is."""
        outcomes = self._traffic.outcomes
        while time.monotonic() < end:
            before = outcomes.copy()
            await asyncio.sleep(2)
            recent = outcomes - before
            if recent["slow calls"] and not recent["cut off by a restart"]:
                is_short = 2 * recent["refused"] < recent["slow calls"]
                self._traffic.turns = int(self._traffic.turns * (1.1 if is_short else 0.9)) + 1

    async def _keep_registering(self, end: float) -> None:
        names = itertools.cycle(MODELS)
        while time.monotonic() < end:
            await self._attempt(self._traffic.register(next(names)))
            await asyncio.sleep(_REGISTRATION_PAUSE_SECONDS)

    async def _keep_sampling(self, end: float) -> None:
        while time.monotonic() < end:
            self.samples.append(usage_of(Path(f"/proc/{self._server.process.pid}")))
            await asyncio.sleep(0.5)


def _places_of(error: BaseException) -> str:
    """The soak's own functions that it came through. A timeout has them in its cause."""
    stopped = error.__cause__ if isinstance(error, TimeoutError) else None
    frames = traceback.extract_tb((stopped or error).__traceback__)
    return " > ".join(frame.name for frame in frames if "soak_" in frame.filename)


def usage_of(server: Path) -> Sample:
    """Summed over the server and its workers."""
    usage = dict.fromkeys(_ALLOWED_GROWTH, 0.0)
    for process in (server, *_children_of(server)):
        with suppress(OSError, TypeError):  # A worker may end meanwhile.
            status = (process / "status").read_text()
            usage["RSS, MB"] += int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024
            usage["threads"] += len(list((process / "task").iterdir()))
            usage["file handles"] += len(list((process / "fd").iterdir()))
    return usage


def _children_of(process: Path) -> Iterator[Path]:
    for listing in process.glob("task/*/children"):
        with suppress(OSError):
            yield from (Path("/proc", pid) for pid in listing.read_text().split())


async def soak(server: Server, minutes: float) -> list[str]:
    async with AsyncClient(server.url, retries=0) as client:
        traffic = Traffic(client)
        for name in MODELS:
            await traffic.register(name)
        hazards = Hazards(server, client, traffic.outcomes)
        await hazards.register()
        test = Soak(server, traffic, hazards)
        await test.overload(minutes * 60)
        await test.require_idle()
    print(", ".join(f"{count} {outcome}" for outcome, count in traffic.outcomes.items()))
    test.require_level()
    if 4 * traffic.outcomes["refused"] < traffic.outcomes["slow calls"]:
        test.failures.append("the server was not kept overloaded")
    return test.failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=15)
    options, flags = parser.parse_known_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(jitserve_command(Path(folder), *_FLAGS, *flags)) as server,
    ):
        server.seconds_to_first_answer("/readyz")
        failures = asyncio.run(soak(server, options.minutes))
    print(f"{len(failures)} failures", *failures[:20], sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
