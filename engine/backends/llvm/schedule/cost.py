"""The time that kernels take. It sets thread counts, loop pauses and the backend's estimate."""

from collections.abc import Sequence
from functools import lru_cache

from ....ir.dtypes import DType
from ....ir.sizes import Size, example_of, larger, product, varies_in_loop
from ....machine import MACHINE
from ..machine.functions import Function
from ..machine.values import VOID
from ..program.heads import Product
from ..program.statements import ELEMENT_TYPES, Formula, Head, Map, Statement, Transposition
from ..program.views import View
from .hoisting import LOOKAHEAD
from .kernels import Kernel, Task, kernels_in


def in_picoseconds(seconds: float) -> int:
    return round(seconds * 1e12)


PER_THREAD = in_picoseconds(2 * MACHINE.hand_over_seconds)  # the least work that repays sharing it

_PLAIN_INSTRUCTIONS = 4  # of a statement without a formula
_LIBRARY_CALL_INSTRUCTIONS = 400  # as measured in vector instructions


def instruction_count(statement: Statement) -> int:
    if isinstance(statement, Map):
        return _measure(statement.formula, *(operand.dtype for operand in statement.operands))
    return _PLAIN_INSTRUCTIONS


@lru_cache(maxsize=1024)
def _measure(formula: Formula, *dtypes: DType) -> int:
    """Counts the instructions that a formula emits."""
    code = Function(VOID, *(ELEMENT_TYPES[dtype] for dtype in dtypes))
    formula(*code.parameters)
    calls_library = any("@llvm." not in name for name in code.declarations)
    always_calls = calls_library and not any(line.startswith("br ") for line in code.lines)
    return 1 + len(code.lines) + always_calls * _LIBRARY_CALL_INSTRUCTIONS


def keeps_weights_cached(tasks: Sequence[Task]) -> bool:
    """Whether tasks that run again and again find the matrices of their products in the cache."""
    heads = (kernel.head for task in tasks for kernel in kernels_in(task))
    matrices = {head.reads[1].buffer: head for head in heads if isinstance(head, Product)}
    return sum(example_of(_matrix_bytes(head)) for head in matrices.values()) <= MACHINE.cache_bytes


def picoseconds(kernel: Kernel, has_cached_weights: bool) -> Size:
    """On one thread."""
    instructions = sum(instruction_count(s) for s in kernel.statements if _is_full(s))
    seconds = instructions * MACHINE.instruction_seconds
    if isinstance(kernel.head, Transposition):
        seconds += 2 * kernel.head.target.dtype.itemsize * MACHINE.uncached_byte_seconds
    else:
        seconds += sum(_access_seconds(view, kernel.lane_axis) for view in kernel.vector_accesses)
    multiplying = _multiplying(kernel.head, has_cached_weights) if kernel.head else 0
    launch = in_picoseconds(MACHINE.kernel_launch_seconds)
    return launch + in_picoseconds(seconds) * product(kernel.shape) + multiplying


def total_picoseconds(tasks: Sequence[Task]) -> Size:
    """What is known of it before the call."""
    total: Size = 0
    has_cached_weights = keeps_weights_cached(tasks)
    for task in tasks:
        cost = (
            picoseconds(task, has_cached_weights)
            if isinstance(task, Kernel)
            else task.count * total_picoseconds(task.body)
        )
        total += example_of(cost) if varies_in_loop(cost) else cost
    return total


def typical_seconds(tasks: Sequence[Task], threads: int) -> float:
    seconds, has_cached_weights = 0.0, keeps_weights_cached(tasks)
    for task in tasks:
        if isinstance(task, Kernel):
            alone = example_of(picoseconds(task, has_cached_weights))
            helpers = max(min(threads, alone // PER_THREAD) - 1, 0)
            seconds += (alone / (1 + helpers) + bool(helpers) * PER_THREAD / 2) * 1e-12
        else:
            count = example_of(task.count)
            seconds += count * typical_seconds(task.body, threads)
            seconds += max(count / LOOKAHEAD, 1) * typical_seconds(task.ahead, threads)
    return seconds


def _is_full(statement: Statement) -> bool:
    return not (isinstance(statement, Map) and statement.reduced)


def _byte_seconds(is_cached: bool) -> float:
    return MACHINE.cached_byte_seconds if is_cached else MACHINE.uncached_byte_seconds


def _fits_cache(count: Size, dtype: DType) -> bool:
    return example_of(count) * dtype.itemsize <= MACHINE.cache_bytes


def _access_seconds(view: View, lane_axis: int) -> float:
    if abs(example_of(view.strides[lane_axis])) > 1:
        return MACHINE.strided_element_seconds
    is_reused = view.is_broadcast or example_of(view.numel) > example_of(view.buffer.length)
    return view.dtype.itemsize * _byte_seconds(is_reused or _fits_cache(view.numel, view.dtype))


def _matrix_bytes(head: Product) -> Size:
    return head.multiply_adds * head.panels.group * head.shape[-1] * head.reads[1].dtype.itemsize


def _multiplying(head: Head, has_cached_weights: bool) -> Size:
    """A product's weights arrive while it multiplies, so the slower of the two sets its time."""
    each = in_picoseconds(MACHINE.multiply_add_seconds * head.target.dtype.itemsize / 4)
    arithmetic = each * head.multiply_adds * product(head.shape)
    if not isinstance(head, Product):
        return arithmetic
    reading = _matrix_bytes(head) * in_picoseconds(_byte_seconds(has_cached_weights))
    return larger(arithmetic * head.arithmetic.partial_sums, reading)
