"""Measures the figures of `engine/machine.py`, and prints each beside the one in use.

    python -m benchmarks.machine

A compiled figure is the slope between two calls that differ in just one kind of work. Each time is
the least of many, on one thread, and the data is float32.
"""

import io
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from jitserve.engine import compile_source, load, set_num_threads
from jitserve.engine.backends.llvm.machine.functions import Function
from jitserve.engine.backends.llvm.machine.values import F32, VOID
from jitserve.engine.backends.llvm.schedule.cost import PER_THREAD
from jitserve.engine.backends.llvm.translation.formulas import formula_of
from jitserve.engine.fusion.group_node import FusionGroup
from jitserve.engine.machine import MACHINE, Machine
from jitserve.engine.ops.dispatch import aten
from jitserve.engine.prims.elementwise import tanh
from jitserve.engine.threads import available_cpus

Call = Callable[[], object]

CACHED, UNCACHED = 1 << 15, 1 << 22  # elements
SIDE = 768  # of the matrices


def seconds(call: Call) -> float:
    count = max(int(1e-3 / min(timeit.repeat(call, number=1, repeat=3))), 1)
    return min(timeit.repeat(call, number=count, repeat=100)) / count


def floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def group_seconds(method, x: np.ndarray) -> float:
    """Of the method's one group, without the guard and the argument checks."""
    for _ in range(2):
        method(x)
    (group,) = (node for node in method.current_plan().walk() if isinstance(node, FusionGroup))
    compiled = group.compiled
    assert isinstance(compiled(x), tuple), "the group declined"
    return seconds(lambda: compiled(x))


def timed(step: str, x: np.ndarray, times: int = 1) -> float:
    """A group that applies `step` to `x` so many times."""
    source = "def forward(x):\n" + f"    x = {step}\n" * times + "    return x"
    return group_seconds(compile_source(source).forward, x)


def per_step(step: str, x: np.ndarray, few: int = 2, many: int = 34) -> float:
    return (timed(step, x, many) - timed(step, x, few)) / (many - few)


def per_element(step: str, count: int) -> float:
    return (timed(step, floats(count)) - timed(step, floats(count // 2))) / (count // 2)


def instructions_of_tanh() -> int:
    code = Function(VOID, F32)
    formula_of(tanh)(*code.parameters)
    return 1 + len(code.lines)


def product_seconds() -> float:
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.Linear(SIDE, SIDE)), archive)
    return group_seconds(load(archive.getvalue()).forward, floats(SIDE, SIDE))


def hand_over_seconds() -> float:
    """What a kernel that is just worth sharing takes on two threads, beyond half of its time."""
    count = int(2.5 * PER_THREAD * 1e-12 / MACHINE.instruction_seconds / instructions_of_tanh())
    x, step = floats(2, count // 2), "x.tanh() * 2"
    alone = timed(step, x)
    set_num_threads(2)
    shared = timed(step, x)
    set_num_threads(1)
    return shared - alone / 2


def second_level_bytes() -> int:
    """Half of it: the rest goes to the other operands, and to a sibling thread."""
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
    return int(size.strip().removesuffix("K")) * 1024 // 2


def measured() -> Machine:
    tiny, row, matrix = floats(4), floats(UNCACHED), floats(SIDE, SIDE)
    light = "x * 2 + 1"
    both_ways = 2 * row.itemsize
    return Machine(
        numpy_call_seconds=seconds(lambda: aten.mul(tiny, tiny)),
        numpy_element_seconds=seconds(lambda: aten.mul(row, row)) / (3 * row.size),
        numpy_multiply_add_seconds=seconds(lambda: aten.mm(matrix, matrix)) / SIDE**3,
        group_call_seconds=timed(light, tiny),
        kernel_launch_seconds=per_step("x.cumsum(0)", tiny),
        instruction_seconds=per_step("x.tanh()", floats(CACHED), 2, 6)
        / CACHED
        / instructions_of_tanh(),
        multiply_add_seconds=product_seconds() / SIDE**3,
        cached_byte_seconds=per_element(light, CACHED) / both_ways,
        uncached_byte_seconds=per_element(light, UNCACHED) / both_ways,
        strided_element_seconds=per_element("x[::4] * 2 + 1", 2 * CACHED) * 4,
        hand_over_seconds=hand_over_seconds() if available_cpus() > 1 else float("nan"),
        cache_bytes=second_level_bytes(),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    set_num_threads(1)
    print("| Figure | In use | Measured | Ratio |\n|---|---|---|---|")
    for name, used, found in zip(Machine._fields, MACHINE, measured(), strict=True):
        print(f"| `{name}` | {used:.2g} | {found:.2g} | {found / used:.2f} |")
