"""How compiled loops share the process, the caller's objects and memory."""

import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
import torch

from jitserve.engine import load, set_limits
from jitserve.engine.errors import ExecutionError, LimitError, RunTimeoutError
from tests.engine.backends.llvm.script.checks import (
    assert_compiled_follows_torch,
    assert_no_loop_is_left,
    compiled,
    loop_groups,
)
from tests.oracle import archive_of

SPIN = """
def main(n: int):
    x = 1
    while n != 0:
        x = x * 6364136223846793005 + 1
        n -= 1
    return x
"""


@pytest.fixture
def small_allocations():
    previous = set_limits(allocation_bytes=4 << 20)
    yield
    set_limits(allocation_bytes=previous.allocation_bytes)


def counts(method):
    return [(group.runs, group.declines) for group in loop_groups(method)]


def test_ints_wrap_and_divide_as_in_torch():
    source = """
    def main(values: List[int]):
        found: List[int] = []
        for a in values:
            for b in values:
                found += [a + b, a - b, a * b, -a, abs(a), a >> (b & 63), a << (b & 63)]
                if b != -1 and abs(b >> 1) < 1 << 40:  # torch overflows on the rest
                    found += [a // b, a % b]
        return found
    """
    edges = [1, -1, 7, -7, 2**63 - 1, -(2**63), 2**32]
    assert_compiled_follows_torch(source, (edges,), ([3, 0],))


def test_an_endless_loop_can_be_cancelled_and_timed_out():
    main = compiled(SPIN, 20)
    future, stopped = main.run_async([-1]), threading.Event()
    future.when_stopped(stopped.set)
    time.sleep(0.05)
    future.cancel()
    assert stopped.wait(5)
    with pytest.raises(RunTimeoutError):
        main.run_async([-1], timeout=0.05).result()
    assert counts(main) == [(1, 0)]


def test_a_loop_does_not_hold_the_gil():
    main, interval = compiled(SPIN, 20), sys.getswitchinterval()
    sys.setswitchinterval(60)  # so that no thread is made to give it up
    try:
        future = main.run_async([-1], timeout=20)
        time.sleep(0.05)
        assert not future.completed
        future.cancel()
    finally:
        sys.setswitchinterval(interval)


def test_a_loop_goes_on_rightly_after_its_pauses():
    main, steps = compiled(SPIN, 20), 20_000_000
    factor = pow(6364136223846793005, steps, (6364136223846793005 - 1) << 64)
    expected = factor + (factor - 1) // (6364136223846793005 - 1)
    assert main(steps) % 2**64 == expected % 2**64
    assert counts(main) == [(2, 0)]


def test_an_error_names_the_line_and_keeps_the_writes_before_it():
    source = """
    def main(items: List[int], t: Tensor, n: int):
        for i in range(n):
            t[i] = i
            items[i] += 1
    """
    main, items, t = compiled(source, [0], np.zeros(3), 1), [5, 5], np.full(3, 9.0)
    with pytest.raises(ExecutionError, match=r"(?s)items\[i\] \+= 1"):
        main(items, t, 3)
    assert t.tolist() == [0, 1, 2]
    assert counts(main) == [(1, 1)]


def test_tensors_that_overlap_are_left_to_python_if_one_is_written():
    source = """
    def main(source: Tensor, target: Tensor):
        for i in range(len(source)):
            target[i] = source[i] + 1
    """
    main, memory = compiled(source, np.zeros(3), np.zeros(3)), np.zeros(5)
    main(memory[:-1], memory[1:])
    assert memory.tolist() == [0, 1, 2, 3, 4]
    assert "overlap" in loop_groups(main)[0].last_decline


def test_another_dtype_is_left_to_python():
    source = """
    def main(t: Tensor):
        total = 0.0
        for i in range(len(t)):
            total += float(t[i])
        return total
    """
    main = compiled(source, np.ones(30, np.float32))
    assert main(np.arange(4)) == 6
    assert counts(main) == [(1, 1)]


def test_garbage_is_collected_while_all_that_lives_is_kept(small_allocations):
    source = """
    def main(n: int):
        latest = {0: [("", 0.0)]}
        for i in range(n):
            row = [(chr(65 + i % 26), i / 2)] * 50
            latest[i % 100] = row + latest.get((i + 1) % 100, row)[:1]
        return latest
    """
    main = compiled(source, 20)
    tracemalloc.start()
    result = main(100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[7] == [("P", 49953.5)] * 50 + [("U", 49904.0)]
    assert peak < 16 << 20
    assert counts(main) == [(2, 0)]


def test_the_heap_grows_for_one_large_list():
    source = """
    def main(n: int):
        is_prime, primes = [True] * n, [2]
        for i in range(3, n, 2):
            if is_prime[i]:
                primes.append(i)
                for j in range(i * i, n, i):
                    is_prime[j] = False
        return len(primes)
    """
    main = compiled(source, 20)
    assert main(2_000_000) == 148933
    assert counts(main) == [(2, 0)]


@pytest.mark.parametrize("growth", ["items.append(n)", "items += items", "items = items * n"])
def test_lists_obey_the_allocation_limit(growth, small_allocations):
    source = f"""
    def main(n: int):
        items = [1]
        while len(items) < n:
            {growth}
        return len(items)
    """
    main = compiled(source, 20)
    with pytest.raises(LimitError, match="allocation_bytes"):
        main(1 << 40)
    assert counts(main) == [(1, 1)]


def test_a_short_loop_over_a_long_list_is_mostly_left_to_python():
    source = """
    def main(items: List[int], n: int):
        total = 0
        for i in range(n):
            total += items[i]
        return total
    """
    main, items = compiled(source, [1], 1), list(range(20_000))
    assert [main(items, 3) for _ in range(10)] == [3] * 10
    assert counts(main) == [(2, 9)]


class Vocabulary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ids = {f"w{i}": [i, -i] for i in range(3000)}

    def forward(self, words: list[str]) -> int:
        total = 0
        for word in words:
            if word in self.ids:
                total += self.ids[word][0]
        return total


def test_the_tables_of_a_module_are_copied_only_once():
    forward = load(archive_of(torch.jit.script(Vocabulary()))).forward
    assert [forward(["w7", "nothing", "w2999"]) for _ in range(4)] == [3006] * 4
    assert_no_loop_is_left(forward)
    assert [(group.inputs, group.runs) for group in loop_groups(forward)] == [(["str[]"], 3)]


def test_the_report_says_why_a_loop_stays_in_python():
    source = """
    def main(n: int):
        total = 0
        for i in range(n):
            total += len(hex(i))
        return total
    """
    (unfused,) = compiled(source, 3).get_executor().report().unfused
    assert unfused.operator == "prim::Loop"
    assert "aten::hex has no compiled form" in unfused.reason
