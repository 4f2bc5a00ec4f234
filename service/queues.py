"""The jobs that wait, served from the modules in turn."""

from collections.abc import Callable
from itertools import islice

from .admission import Admission
from .batching import next_batch
from .jobs import CALLER_PRIORITY, MOST_PASSES, Job, Lane
from .values import size_in_bytes

_COMPARED_LANES = 16  # Each session is a lane, so there may be very many.


class Queues:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        # The lanes that may have a job to start, by module. The next to be served comes first.
        self._lanes: dict[str, dict[Lane, None]] = {}

    def reserve(self, job: Job, force: bool) -> None:
        """Count a job in its module's backlog, before it has a place in line."""
        if job.has_place:
            return
        module, size = job.target.module, size_in_bytes((job.args, job.kwargs))
        if not force:
            self._admission.check_room(module, size, job.is_stored)
        self._admission.count(module, 1, size, job.is_stored)
        job.queued_bytes = size

    def line_up(self, job: Job, first: bool = False) -> None:
        if job.target.touches_state:
            job.priority = CALLER_PRIORITY
        job.target.lane.waiting.add(job, first)
        self.wake(job.target.module, job.target.lane)

    def wake(self, module: str, lane: Lane) -> None:
        """Have `take` look at a lane again."""
        if lane.waiting.by_priority:
            self._lanes.setdefault(module, {})[lane] = None

    def remove(self, job: Job) -> None:
        job.target.lane.waiting.discard(job)
        if job.queued_bytes is not None:
            self._admission.count(job.target.module, -1, -job.queued_bytes, job.is_stored)
            job.queued_bytes = None

    def take(self, may_start: Callable[[str], bool]) -> list[Job] | None:
        """The next job or batch that may start. Its module and lane go to the back."""
        for module in filter(may_start, list(self._lanes)):
            lanes = self._lanes.pop(module)
            if lane := _pop_startable(lanes):
                lanes[lane] = None
                self._lanes[module] = lanes
                jobs = next_batch(lane)
                for job in jobs:
                    self.remove(job)
                return jobs
        return None


def _pop_startable(lanes: dict[Lane, None]) -> Lane | None:
    """The one with the most urgent job, unless the first has been passed over too often."""
    startable: list[Lane] = []
    while lanes and not startable:
        for lane in list(islice(lanes, _COMPARED_LANES)):
            if lane.waiting.by_priority and lane.running < lane.width:
                startable.append(lane)
            else:
                del lanes[lane]
    if not startable:
        return None
    chosen = first = startable[0]
    if first.passes < MOST_PASSES:
        chosen = min(startable, key=lambda lane: min(lane.waiting.by_priority))
    first.passes += 1
    chosen.passes = 0
    del lanes[chosen]
    return chosen
