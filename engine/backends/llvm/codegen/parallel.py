"""Shares a kernel's work items among threads that live for that one launch.

Without a pool there is nothing to spin, lock or repair after a fork, and only kernels that take
far longer than starting a thread come here.
"""

import os
from functools import cache

from ..machine.functions import Function, Module, word
from ..machine.jit import install_routine
from ..machine.values import I32, I64, POINTER, VOID, Value

MAX_THREADS = 64 if os.name == "posix" else 1

_SHARES_PER_THREAD = 8  # a thread that starts late or is interrupted takes fewer
# The words of a job.
_KERNEL, _PARAMETERS, _ITEMS, _SHARE, _NEXT_ITEM, _NEXT_WORKER, _JOB_WORDS = range(7)


@cache
def parallel_routine() -> int:
    """The address of `void run(kernel, parameters, items, threads)`."""
    module, code = Module(), Function(VOID, POINTER, POINTER, I64, I64)
    kernel, parameters, items, threads = code.parameters
    zero = code.integer(0)
    with code.when(threads <= 1):
        code.call(VOID, kernel, parameters, zero, items, zero)
    code.finish_if(threads <= 1)

    job, handles = code.stack_array(I64, _JOB_WORDS), code.stack_array(I64, MAX_THREADS)
    share = (items // (threads * _SHARES_PER_THREAD)).intrinsic("smax", 1)
    for place, field in enumerate([kernel, parameters, items, share, zero, zero]):
        word(job, place).store(field)
    work, null = module.pointer_to(_worker(), code), code.constant(POINTER, 0)

    def start(_: Value, started: list[Value]) -> list[Value]:
        error = code.call(I32, "pthread_create", word(handles, started[0]), null, work, job)
        return [started[0] + error.equals(0).to(I64)]

    def join(helper: Value) -> None:
        code.call(I32, "pthread_join", word(handles, helper).load(POINTER), null)

    (helpers,) = code.fold(1, threads, 1, [zero], start)
    code.call(POINTER, work, job)
    code.repeat(0, helpers, 1, join)
    code.finish()
    return install_routine(code, module)


def _worker() -> Function:
    """Takes shares of the items until none is left."""
    code = Function(POINTER, POINTER)
    (job,) = code.parameters
    kernel, parameters = (word(job, place).load(POINTER) for place in (_KERNEL, _PARAMETERS))
    items, share = (word(job, place).load(I64) for place in (_ITEMS, _SHARE))
    worker = _take(word(job, _NEXT_WORKER), code.integer(1))
    again = code.fresh_name()
    code.jump(again)
    code.begin(again)
    begin = _take(word(job, _NEXT_ITEM), share)
    code.finish_if(begin >= items, code.constant(POINTER, 0))
    code.call(VOID, kernel, parameters, begin, (begin + share).intrinsic("smin", items), worker)
    code.jump(again)
    return code


def _take(counter: Value, amount: Value) -> Value:
    return counter.code.emit(I64, f"atomicrmw add {counter}, {amount} monotonic")
