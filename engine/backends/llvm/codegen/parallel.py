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

_POLLS_PER_YIELD, _YIELDS_BEFORE_SLEEP = 20_000, 30  # A job that comes during a yield must wait.

# The words of the pool's head, and of each worker's mailbox. Those follow the head, the caller's
# first. All of a job is on one cache line, since each that passes between cores takes a while.
_IS_TAKEN, _HELPERS = range(2)
_STATE, _KERNEL, _PARAMETERS, _WORKERS, _NEXT_ITEM, _END, _WORKER, _ALARM = range(8)
_MAILBOX_WORDS = 16  # no two on one cache line, or on a pair that is fetched together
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
    workers = helpers + 1

    def give_job(worker: Value) -> None:
        first, end = ((items * n + helpers) // workers for n in (worker, worker + 1))
        job = {_KERNEL: kernel, _PARAMETERS: parameters, _WORKERS: workers}
        for place, value in (job | {_NEXT_ITEM: first, _END: end}).items():
            word(_mailbox(pool, worker), place).store(value)

    code.repeat(0, workers, 1, give_job)
    code.repeat(1, workers, 1, lambda worker: _offer(code, _mailbox(pool, worker)))
    code.call(VOID, module.pointer_to(_work(), code), zero)
    code.repeat(1, workers, 1, lambda worker: _withdraw(code, _mailbox(pool, worker)))
    _update("xchg", word(pool, _IS_TAKEN), 0)
    code.finish()

    code.begin(alone)
    code.call(VOID, kernel, parameters, zero, items, zero)
    code.finish()
    return code


def _new_pool() -> int:
    """Never freed, since the helpers outlive the interpreter. A forked child starts afresh."""
    mailbox_bytes = 8 * _MAILBOX_WORDS
    size = mailbox_bytes * (1 + MAX_THREADS)
    malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", ctypes.CDLL(None)))
    address: int = malloc(size + mailbox_bytes)
    address += -address % mailbox_bytes

    def clear() -> None:
        ctypes.memset(address, 0, size)

    clear()
    os.register_at_fork(after_in_child=clear)
    return address


def _mailbox(pool: Value, worker: Value) -> Value:
    return word(pool, (worker + 1) * _MAILBOX_WORDS)


def _start_helpers(code: Function, pool: Value, wanted: Value, main: Value) -> Value:
    """Returns how many of the wanted helpers exist, since the system may refuse a thread."""
    count = word(pool, _HELPERS)

    def start(_: Value) -> None:
        mailbox = _mailbox(pool, count.load(I64) + 1)
        word(mailbox, _WORKER).store(count.load(I64) + 1)
        alarm = word(mailbox, _ALARM)
        with code.when(alarm.load(POINTER).equals(0)):
            alarm.store(call_python(code, POINTER, "PyThread_allocate_lock"))
        with code.when(alarm.load(POINTER).differs(0)):
            thread = call_python(code, I64, "PyThread_start_new_thread", main, mailbox)
            count.store(count.load(I64) + thread.differs(-1).to(I64))

    code.repeat(count.load(I64), wanted, 1, start)
    return count.load(I64).intrinsic("smin", wanted)


def _offer(code: Function, mailbox: Value) -> None:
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
            code.call(VOID, module.pointer_to(_work(), code), word(mailbox, _WORKER).load(I64))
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
    code = Function(VOID, I64)
    (worker,), pool = code.parameters, code.imported("pool", _new_pool)
    own = _mailbox(pool, worker)
    kernel, parameters = (word(own, place).load(POINTER) for place in (_KERNEL, _PARAMETERS))
    workers = word(own, _WORKERS).load(I64)

    def drain(turn: Value) -> None:
        items, done = _mailbox(pool, (worker + turn) % workers), code.fresh_name()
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
