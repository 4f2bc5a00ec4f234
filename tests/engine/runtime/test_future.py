import asyncio
import threading

import pytest

from jitserve.engine import Future, RunCancelledError, RunTimeoutError, StateError
from jitserve.engine.ir.types import INT


def test_completes_once_with_a_value():
    future = Future(INT)
    assert (future.completed, future.has_value, future.has_error) == (False, False, False)
    with pytest.raises(StateError, match="not completed"):
        _ = future.value
    future.set_result(3)
    assert (future.completed, future.has_value, future.has_error) == (True, True, False)
    assert (future.value, future.element_type) == (3, INT)
    with pytest.raises(StateError, match="already"):
        future.set_result(4)
    with pytest.raises(StateError, match="already"):
        future.set_error(ValueError())


def test_wait_never_raises_but_the_value_does():
    future = Future()
    future.set_error(ValueError("no"))
    assert future.wait()
    assert future.has_error and not future.has_value
    for read in (lambda: future.value, future.result, future.wait_and_throw):
        with pytest.raises(ValueError, match="no"):
            read()


def test_a_timeout_leaves_the_future_pending():
    future = Future()
    assert not future.wait(0.001)
    with pytest.raises(RunTimeoutError):
        future.result(0.001)
    future.set_result(1)
    assert future.result(0) == 1


def test_callbacks_run_in_order_on_the_completing_thread():
    future, calls = Future(), []
    for name in "ab":
        future.add_callback(lambda f, name=name: calls.append((name, f, threading.get_ident())))
    thread = threading.Thread(target=future.set_result, args=(1,))
    thread.start()
    thread.join()
    future.add_callback(lambda f: calls.append(("late", f, threading.get_ident())))
    assert calls == [
        ("a", future, thread.ident),
        ("b", future, thread.ident),
        ("late", future, threading.get_ident()),
    ]


def test_a_callback_may_use_the_future_and_may_fail(caplog):
    future, seen = Future(), []
    future.add_callback(lambda _: 1 / 0)
    future.add_callback(lambda f: f.add_callback(lambda f: seen.append(f.value)))
    future.set_result(7)
    assert seen == [7]
    assert "callback failed" in caplog.text


def test_then_carries_the_result_or_the_exception():
    future = Future()
    doubled = future.then(lambda f: f.value * 2)
    broken = doubled.then(lambda f: f.value / 0)
    future.set_result(4)
    assert doubled.value == 8
    assert isinstance(broken.error, ZeroDivisionError)


def test_cancelling_travels_both_ways_through_then():
    first = Future()
    second = first.then(lambda f: f.value)
    third = second.then(lambda f: f.value)
    assert second.cancel()
    assert first.cancelled and third.cancelled
    assert not second.cancel()
    with pytest.raises(RunCancelledError):
        first.result()


def test_can_be_awaited_from_several_loops():
    future, results = Future(), []

    async def wait():
        results.append(await future)

    threads = [threading.Thread(target=lambda: asyncio.run(wait())) for _ in range(2)]
    for thread in threads:
        thread.start()
    future.set_result("done")
    for thread in threads:
        thread.join()
    assert results == ["done", "done"]


async def test_cancelling_the_awaiting_task_cancels_it():
    future = Future()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(future, 0.001)
    assert future.cancelled
