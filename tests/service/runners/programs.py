"""Modules that tell where they run, and that can take their worker down."""

from functools import cache

import torch

from tests.oracle import archive_of
from tests.programs import BASICS, Counter

FAULTY = f"""{BASICS}
def double_in_place(x: Tensor):
    return x.mul_(2)

def transpose(x: Tensor):
    return x.t(), [x, x[0]]

def zeros(size: int):
    return torch.zeros(size)

def threads() -> int:
    return ops.faults.threads()

def hold(gate: str) -> int:
    ops.faults.enter(gate)
    return ops.faults.hold(gate)

def held_square(gate: str, x: int) -> int:
    ops.faults.enter(gate)
    ops.faults.hold(gate)
    return x * x

def crash(gate: str) -> int:
    ops.faults.enter(gate)
    return ops.faults.crash()

def hang(gate: str) -> int:
    ops.faults.enter(gate)
    return ops.faults.hang()

def hoard(size: int) -> int:
    return ops.faults.hoard(size)
"""


class LocatedCounter(Counter):
    @torch.jit.export
    def where(self) -> int:
        return torch.ops.faults.pid()

    @torch.jit.export
    def count_when_open(self, gate: str) -> int:
        torch.ops.faults.enter(gate)
        torch.ops.faults.hold(gate)
        self.count += 1
        return self.count


@cache
def located_counter_archive():
    library = torch.library.Library("faults", "FRAGMENT")
    for schema in ("pid() -> int", "enter(str folder) -> int", "hold(str folder) -> int"):
        library.define(schema, alias_analysis="CONSERVATIVE")  # or torch drops the calls
    return archive_of(torch.jit.script(LocatedCounter()))
