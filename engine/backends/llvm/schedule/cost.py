"""The time that kernels take. It sets thread counts, loop pauses and the backend's estimate.

The rates are those of one core with 256-bit vectors, in picoseconds.
"""

from collections.abc import Sequence
from functools import lru_cache

from ....ir.dtypes import DType
from ..machine.functions import Function
from ..machine.values import VOID
from ..program.sizes import Size, example_of, product, round_up
from ..program.statements import ELEMENT_TYPES, Formula, Map, Product, Statement, panel_width
from ..program.views import View
from .hoisting import LOOKAHEAD
from .kernels import Kernel, Task

MICROSECOND = 1_000_000
PER_THREAD = 8 * MICROSECOND  # the least work that repays sharing it

_LAUNCH = 20_000
_INSTRUCTION = 20  # for each element
_REDUCTION_INSTRUCTIONS = 4
_LIBRARY_CALL_INSTRUCTIONS = 400  # as measured in vector instructions
_CACHED_BYTE, _UNCACHED_BYTE, _CACHE_BYTES = 8, 25, 1 << 19
_STRIDED_ELEMENT, _FAR_ELEMENT, _FAR_STRIDE = 300, 1200, 16
_MULTIPLY_ADD_BYTE = 6
_WEIGHT_BYTE, _UNCACHED_WEIGHT_BYTE = 6, 14


def instruction_count(statement: Statement) -> int:
    if isinstance(statement, Map):
        return _measure(statement.formula, *(operand.dtype for operand in statement.operands))
    return _REDUCTION_INSTRUCTIONS


@lru_cache(maxsize=1024)
def _measure(formula: Formula, *dtypes: DType) -> int:
    """Counts the instructions that a formula emits."""
    code = Function(VOID, *(ELEMENT_TYPES[dtype] for dtype in dtypes))
    formula(*code.parameters)
    calls_library = any("@llvm." not in name for name in code.declarations)
    always_calls = calls_library and not any(line.startswith("br ") for line in code.lines)
    return 1 + len(code.lines) + always_calls * _LIBRARY_CALL_INSTRUCTIONS


def picoseconds(kernel: Kernel) -> Size:
    """On one thread."""
    per_element = sum(_INSTRUCTION * instruction_count(s) for s in kernel.statements if _is_full(s))
    per_element += sum(_access(view, kernel.lane_axis) for view in kernel.vector_accesses)
    multiplying = _multiplying(kernel.product) if kernel.product else 0
    return _LAUNCH + per_element * product(kernel.shape) + multiplying


def typical_seconds(tasks: Sequence[Task], threads: int) -> float:
    seconds = 0.0
    for task in tasks:
        if isinstance(task, Kernel):
            alone = example_of(picoseconds(task))
            helpers = max(min(threads, alone // PER_THREAD) - 1, 0)
            seconds += (alone / (1 + helpers) + bool(helpers) * PER_THREAD / 2) * 1e-12
        else:
            count = example_of(task.count)
            seconds += count * typical_seconds(task.body, threads)
            seconds += max(count / LOOKAHEAD, 1) * typical_seconds(task.ahead, threads)
    return seconds


def _is_full(statement: Statement) -> bool:
    return not (isinstance(statement, Map) and statement.reduced)


def _access(view: View, lane_axis: int) -> int:
    is_cached = view.is_broadcast or example_of(view.numel) * view.dtype.itemsize <= _CACHE_BYTES
    stride = abs(example_of(view.strides[lane_axis]))
    if stride > 1:
        return _STRIDED_ELEMENT if is_cached or stride < _FAR_STRIDE else _FAR_ELEMENT
    return view.dtype.itemsize * (_CACHED_BYTE if is_cached else _UNCACHED_BYTE)


def _multiplying(statement: Product) -> Size:
    dtype = statement.target.dtype
    *rows, columns = statement.shape
    weight_bytes = statement.depth * round_up(columns, panel_width(dtype)) * dtype.itemsize
    streaming = _WEIGHT_BYTE if example_of(weight_bytes) <= _CACHE_BYTES else _UNCACHED_WEIGHT_BYTE
    return weight_bytes * (product(rows) * _MULTIPLY_ADD_BYTE + streaming)
