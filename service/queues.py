"""The jobs that wait: bounded for each module, and served from the modules in turn."""

from dataclasses import dataclass, field

from .batching import next_batch
from .errors import OverloadedError
from .jobs import Job, Lane
from .settings import Settings
from .values import size_in_bytes


@dataclass
class Backlog:
    jobs: int = 0
    bytes: int = 0
    lanes: dict[Lane, None] = field(default_factory=dict)  # those that may have a job to start


class Queues:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.backlogs: dict[str, Backlog] = {}  # by module, the next to be served first

    def check_room(self, job: Job) -> None:
        backlog, settings = self.backlogs.get(job.target.module), self._settings
        if backlog is None:
            return
        if backlog.jobs >= settings.max_queue_requests:
            limit = f"max_queue_requests={settings.max_queue_requests}"
        elif backlog.bytes + _size_of(job) > settings.max_queue_bytes:
            limit = f"max_queue_bytes={settings.max_queue_bytes}"
        else:
            return
        raise OverloadedError(f"the queue of {job.target.module} is at its limit {limit}")

    def reserve(self, job: Job) -> None:
        """Count a job against its module's bounds, before it has a place in line."""
        backlog = self.backlogs.setdefault(job.target.module, Backlog())
        job.queued_bytes = _size_of(job)
        backlog.jobs += 1
        backlog.bytes += job.queued_bytes

    def line_up(self, job: Job, first: bool = False) -> None:
        lane = job.target.lane
        lane.waiting[job] = None
        lane.waiting.move_to_end(job, last=not first)
        self.wake(job.target.module, lane)

    def wake(self, module: str, lane: Lane) -> None:
        """Have `take` look at a lane again."""
        if lane.waiting:
            self.backlogs[module].lanes[lane] = None

    def remove(self, job: Job) -> None:
        if job.queued_bytes is None:
            return
        job.target.lane.waiting.pop(job, None)
        backlog = self.backlogs[job.target.module]
        backlog.jobs -= 1
        backlog.bytes -= job.queued_bytes
        job.queued_bytes = None
        if not backlog.jobs:
            del self.backlogs[job.target.module]

    def take(self) -> list[Job] | None:
        """The next job or batch that may start. Its module and lane go to the back."""
        for module, backlog in self.backlogs.items():
            if lane := _pop_startable(backlog.lanes):
                backlog.lanes[lane] = None
                self.backlogs[module] = self.backlogs.pop(module)
                jobs = next_batch(lane)
                for job in jobs:
                    self.remove(job)
                return jobs
        return None


def _pop_startable(lanes: dict[Lane, None]) -> Lane | None:
    while lanes:
        lane = next(iter(lanes))
        del lanes[lane]
        if lane.waiting and lane.running < lane.width:
            return lane
    return None


def _size_of(job: Job) -> int:
    return size_in_bytes((job.args, job.kwargs))
