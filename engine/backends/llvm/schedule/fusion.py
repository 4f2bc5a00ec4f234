"""Groups statements into kernels, from the last to the first, and drops those that none needs.

A statement joins the first kernel that reads its result, provided that they have one shape and
that each index reads just the element that the same index wrote.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..program.statements import (
    Head,
    Loop,
    Map,
    Statement,
    Step,
    Transposition,
    Update,
    statements_in,
)
from ..program.views import Buffer, View
from .arrangement import arrange
from .cost import instruction_count
from .hoisting import split_ahead
from .kernels import Repeat, Task, kernels_in

# LLVM's time grows faster than the length of a loop's body.
_MAX_INSTRUCTIONS = 400
_MAX_SERIAL_INSTRUCTIONS = 24  # more work is better left in a kernel that threads can share


def fuse(steps: Sequence[Step], needed: Iterable[Buffer], threads: int) -> list[Task]:
    """`needed` are the buffers that are read after these steps."""
    needed = set(needed)
    clusters: list[_Cluster] = []  # the last to run comes first
    readers: dict[Buffer, list[_Cluster]] = defaultdict(list)
    earliest: dict[Buffer, _Cluster] = {}
    for step in reversed(_lift_to_rows(steps)):
        cluster = None
        if isinstance(step, Statement):
            consumers = readers[step.target.buffer]
            if not consumers and step.target.buffer not in needed:
                continue
            first = earliest.get(step.target.buffer)
            cluster = next((c for c in (first, *clusters[-1:]) if c and c.accepts(step)), None)
        if cluster is None:
            clusters.append(cluster := _Cluster(len(clusters), threads))
        for buffer in cluster.add(step):
            readers[buffer].append(cluster)
            if buffer not in earliest or earliest[buffer].position < cluster.position:
                earliest[buffer] = cluster
    return [cluster.finish(needed, readers) for cluster in reversed(clusters)]


@dataclass(eq=False)
class _Cluster:
    """A kernel in the making, or one loop."""

    position: int
    threads: int
    steps: list[Step] = field(default_factory=list)  # the last comes first
    reads: dict[Buffer, set[View | None]] = field(default_factory=dict)  # None: at many indices
    reduced: frozenset[int] = frozenset()
    has_head: bool = False
    has_update: bool = False
    instructions: int = 0

    def accepts(self, statement: Statement) -> bool:
        last = self.steps[0]
        if isinstance(last, Loop | Transposition) or last.shape != statement.shape:
            return False
        if isinstance(statement, Update | Transposition):
            return False  # each starts a kernel
        instructions = self.instructions + instruction_count(statement)
        is_light = instructions <= _MAX_SERIAL_INSTRUCTIONS and not isinstance(statement, Head)
        if self.has_update and (statement.reduced or not (is_light or self.threads == 1)):
            return False
        if isinstance(statement, Head):
            fits = not self.has_head and not self.reduced
        else:
            is_free = not self.reduced and not self.has_head
            fits = not statement.reduced or statement.reduced == self.reduced or is_free
        if self.has_head and statement.target.buffer not in self.reads:
            return False  # This head does not read it, and it may be the epilogue of another.
        is_aligned = self.reads.get(statement.target.buffer, set()) <= {statement.target}
        return fits and is_aligned and instructions <= _MAX_INSTRUCTIONS

    def add(self, step: Step) -> list[Buffer]:
        """Returns the buffers that the cluster did not read before."""
        self.steps.append(step)
        reads: list[tuple[Buffer, View | None]]
        if isinstance(step, Loop):
            # Its results count as read, so that their initial values are written before it.
            read = (view.buffer for statement in statements_in(step) for view in statement.reads)
            reads = [(buffer, None) for buffer in (*read, *step.results)]
        else:
            self.reduced |= step.reduced
            self.has_head |= isinstance(step, Head)
            self.has_update |= isinstance(step, Update)
            self.instructions += instruction_count(step)
            reads = [(view.buffer, view) for view in step.elementwise_reads]
            scattered = step.reads[len(reads) :] + [step.target] * isinstance(step, Update)
            reads += [(view.buffer, None) for view in scattered]
        new = [buffer for buffer, _ in reads if buffer not in self.reads]
        for buffer, view in reads:
            self.reads.setdefault(buffer, set()).add(view)
        return new

    def finish(self, needed: set[Buffer], readers: dict[Buffer, list["_Cluster"]]) -> Task:
        if isinstance(self.steps[0], Loop):
            return _schedule_loop(self.steps[0], self.threads)
        statements = [step for step in reversed(self.steps) if isinstance(step, Statement)]
        escaping, targets = set(), {statement.target for statement in statements}
        for buffer in (target.buffer for target in targets):
            # It may also read a part of a concatenation that an earlier kernel has stored.
            is_own = self.reads.get(buffer, set()) <= targets
            if buffer in needed or not is_own or any(c is not self for c in readers[buffer]):
                escaping.add(buffer)
        return arrange(statements, self.reduced, escaping)


def _schedule_loop(loop: Loop, threads: int) -> Repeat:
    ahead, rest = split_ahead(loop)
    body = fuse(rest, loop.results, threads)
    used = (view.buffer for task in body for kernel in kernels_in(task) for view in kernel.accesses)
    early = fuse(ahead, used, threads)
    return Repeat(loop.index, loop.count, loop.conditions, body, early, loop.goes_on)


def _lift_to_rows(steps: Sequence[Step]) -> list[Step]:
    """Give arithmetic on a reduction's result the reduction's shape, so that it can join it."""
    per_row: dict[Buffer, Statement] = {}
    lifted: list[Step] = []
    for step in steps:
        if isinstance(step, Map):
            for view in step.reads:
                source = per_row.get(view.buffer)
                if source and source.target.without_axes(source.reduced) == view:
                    step = _lift(step, source)
                    break
        if isinstance(step, Statement) and step.reduced:
            per_row[step.target.buffer] = step
        lifted.append(step)
    return lifted


def _lift(statement: Map, source: Statement) -> Map:
    def with_reduced_axes(view: View) -> View:
        for axis in sorted(source.reduced):
            view = view.with_new_axis(axis, source.shape[axis])
        return view

    return replace(statement.with_views(with_reduced_axes), reduced=source.reduced)
