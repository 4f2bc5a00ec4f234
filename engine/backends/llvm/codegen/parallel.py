"""Shares a kernel's work items between its caller and a pool of native helper threads.

The caller never waits for a helper that has not begun, so a busy machine slows it but little. The
pool serves one kernel at a time; other callers meanwhile work alone, which keeps to the budget.
"""

import ctypes
import os
from functools import partial

from ..machine.cpython import call_python
from ..machine.functions import Function, Module, word
from ..machine.jit import install_routine
from ..machine.values import I1, I32, I64, I64_AND_FLAG, POINTER, VOID, Value

MAX_THREADS = 64 if os.name == "posix" else 1

_POLLS_PER_YIELD, _YIELDS_BEFORE_SLEEP = 1000, 200

# The words of a job, of the pool's head, and of each helper's mailbox, which follow the head.
_KERNEL, _PARAMETERS, _WORKERS, _RANGES = range(4)
_NEXT_ITEM, _END = range(2)  # of a range
_IS_TAKEN, _HELPERS = range(2)
_STATE, _JOB, _ALARM, _WORKER = range(4)
_MAILBOX_WORDS = 16  # no two on one cache line
# A helper's states. Only the caller makes an offer or withdraws it.
_IDLE, _ASLEEP, _OFFERED, _WORKING = range(4)


def parallel_routine(user: Function) -> Value:
    """`void run(kernel, parameters, items, threads)`."""
    return user.imported("parallel", partial(install_routine, _write_routine))


def _write_routine(module: Module) -> Function:
    code = Function(VOID, POINTER, POINTER, I64, I64)
    kernel, parameters, items, threads = code.parameters
    pool, zero = code.imported("pool", _new_pool), code.integer(0)
    alone = code.fresh_name()
    code.jump_if(threads <= 1, alone)
    code.jump_if(~_replace(word(pool, _IS_TAKEN), 0, 1), alone)

    helpers = _start_helpers(code, pool, threads - 1, module.pointer_to(_helper(module), code))
    workers, ranges = helpers + 1, code.stack_array(I64, MAX_THREADS * _MAILBOX_WORDS)

    def give_range(worker: Value) -> None:
        for place, boundary in ((_NEXT_ITEM, worker), (_END, worker + 1)):
            word(ranges, worker * _MAILBOX_WORDS + place).store(
                (items * boundary + helpers) // workers
            )

    code.repeat(0, workers, 1, give_range)
    job = code.stack_words([kernel, parameters, workers, ranges])
    code.repeat(0, helpers, 1, lambda helper: _offer(code, _mailbox(pool, helper), job))
    code.call(VOID, module.pointer_to(_work(), code), job, zero)
    code.repeat(0, helpers, 1, lambda helper: _withdraw(code, _mailbox(pool, helper)))
    _update("xchg", word(pool, _IS_TAKEN), 0)
    code.finish()

    code.begin(alone)
    code.call(VOID, kernel, parameters, zero, items, zero)
    code.finish()
    return code


def _new_pool() -> int:
    """Never freed, since the helpers outlive the interpreter. A forked child starts afresh."""
    size = 8 * _MAILBOX_WORDS * MAX_THREADS
    malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", ctypes.CDLL(None)))
    address: int = malloc(size)

    def clear() -> None:
        ctypes.memset(address, 0, size)

    clear()
    os.register_at_fork(after_in_child=clear)
    return address


def _mailbox(pool: Value, helper: Value) -> Value:
    return word(pool, (helper + 1) * _MAILBOX_WORDS)


def _start_helpers(code: Function, pool: Value, wanted: Value, main: Value) -> Value:
    """Returns how many of the wanted helpers exist, since the system may refuse a thread."""
    count = word(pool, _HELPERS)

    def start(_: Value) -> None:
        mailbox = _mailbox(pool, count.load(I64))
        word(mailbox, _WORKER).store(count.load(I64) + 1)
        alarm = word(mailbox, _ALARM)
        with code.when(alarm.load(POINTER).equals(0)):
            alarm.store(call_python(code, POINTER, "PyThread_allocate_lock"))
        with code.when(alarm.load(POINTER).differs(0)):
            thread = call_python(code, I64, "PyThread_start_new_thread", main, mailbox)
            count.store(count.load(I64) + thread.differs(-1).to(I64))

    code.repeat(count.load(I64), wanted, 1, start)
    return count.load(I64).intrinsic("smin", wanted)


def _offer(code: Function, mailbox: Value, job: Value) -> None:
    word(mailbox, _JOB).store(job)
    with code.when(_update("xchg", word(mailbox, _STATE), _OFFERED).equals(_ASLEEP)):
        call_python(code, VOID, "PyThread_release_lock", word(mailbox, _ALARM).load(POINTER))


def _withdraw(code: Function, mailbox: Value) -> None:
    """Afterwards the helper no longer touches the job."""
    state, done = word(mailbox, _STATE), code.fresh_name()
    code.jump_if(_replace(state, _OFFERED, _IDLE), done)
    with code.forever():
        _poll(code, state, _WORKING, done)
    code.begin(done)


def _helper(module: Module) -> Function:
    """Polls for a moment after each job, as the next kernel is seldom far behind, then sleeps."""
    code = Function(VOID, POINTER)
    (mailbox,) = code.parameters
    state, alarm = word(mailbox, _STATE), word(mailbox, _ALARM).load(POINTER)

    def wait_for_alarm() -> None:
        call_python(code, I32, "PyThread_acquire_lock", alarm, code.constant(I32, 1))

    wait_for_alarm()  # a new lock is free, so this only takes it
    with code.forever():
        woken = code.fresh_name()
        code.repeat(0, _YIELDS_BEFORE_SLEEP, 1, lambda _: _poll(code, state, _IDLE, woken))
        with code.when(_replace(state, _IDLE, _ASLEEP)):
            wait_for_alarm()
        code.jump(woken)
        code.begin(woken)
        with code.when(_replace(state, _OFFERED, _WORKING)):
            job, worker = word(mailbox, _JOB).load(POINTER), word(mailbox, _WORKER).load(I64)
            code.call(VOID, module.pointer_to(_work(), code), job, worker)
            _update("xchg", state, _IDLE)
    return code


def _poll(code: Function, state: Value, current: int, on_change: str) -> None:
    """Jump if the state soon changes, and else let another thread have the CPU."""

    def look(_: Value) -> None:
        code.jump_if(_read(state).differs(current), on_change)

    code.repeat(0, _POLLS_PER_YIELD, 1, look)
    code.call(I32, "sched_yield")


def _work() -> Function:
    """Takes shares of its own range of items, and then of the others', until none is left.

    So a thread tends to meet the same rows or weights in each kernel, and finds them in its cache.
    """
    code = Function(VOID, POINTER, I64)
    job, worker = code.parameters
    kernel, parameters, ranges = (
        word(job, n).load(POINTER) for n in (_KERNEL, _PARAMETERS, _RANGES)
    )
    workers = word(job, _WORKERS).load(I64)

    def drain(turn: Value) -> None:
        items, done = word(ranges, (worker + turn) % workers * _MAILBOX_WORDS), code.fresh_name()
        end = word(items, _END).load(I64)
        with code.forever():
            left = end - _read(word(items, _NEXT_ITEM))
            code.jump_if(left <= 0, done)
            share = (left + 1) >> 1  # Shares shrink, so that all threads end together.
            begin = _update("add", word(items, _NEXT_ITEM), share)
            code.jump_if(begin >= end, done)
            code.call(
                VOID, kernel, parameters, begin, (begin + share).intrinsic("smin", end), worker
            )
        code.begin(done)

    code.repeat(0, workers, 1, drain)
    code.finish()
    return code


def _read(address: Value) -> Value:
    """A word that another thread may change."""
    return address.code.emit(I64, f"load atomic i64, {address} acquire, align 8")


def _update(operation: str, address: Value, operand: Value | int) -> Value:
    """Change a word atomically, and return what it held."""
    code = address.code
    return code.emit(I64, f"atomicrmw {operation} {address}, {code.integer(operand)} acq_rel")


def _replace(address: Value, old: int, new: int) -> Value:
    """Whether the word held `old`, in which case it now holds `new`."""
    code = address.code
    pair = code.emit(I64_AND_FLAG, f"cmpxchg {address}, i64 {old}, i64 {new} acq_rel acquire")
    return code.emit(I1, f"extractvalue {pair}, 1")
