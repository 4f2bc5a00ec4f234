import asyncio
import threading
from functools import partial

import numpy as np
import pytest

from jitserve.engine import (
    ArgumentError,
    AsyncioLauncher,
    ExecutionError,
    Future,
    GraphExecutor,
    InlineLauncher,
    LimitError,
    RunCancelledError,
    RunTimeoutError,
    StateError,
    ThreadPoolLauncher,
    compile_source,
    parse_ir,
    register_operator,
)
from jitserve.engine.runtime.launchers import default_launcher

PATIENCE = 120
SOURCE = """
def leaf(n: int) -> int:
    assert n >= 0, "negative"
    return n

def once(n: int) -> int:
    return torch.jit.wait(torch.jit.fork(leaf, n))

def branch(n: int) -> int:
    return sum([torch.jit.wait(job) for job in [torch.jit.fork(leaf, i) for i in range(n)]])

def tree(n: int) -> int:
    return sum([torch.jit.wait(job) for job in [torch.jit.fork(branch, n) for _ in range(n)]])

def link(previous: torch.jit.Future[int]) -> int:
    return torch.jit.wait(previous) + 1

def chain(n: int) -> int:
    job = torch.jit.fork(leaf, 0)
    for _ in range(n):
        job = torch.jit.fork(link, job)
    return torch.jit.wait(job)

def unawaited(n: int) -> int:
    job = torch.jit.fork(leaf, n)
    return 5

def endless(started: Tensor) -> int:
    started.add_(1)
    n = 0
    while n >= 0:
        n = (n + 1) % 7
    return n

def endless_fork(started: Tensor) -> int:
    return torch.jit.wait(torch.jit.fork(endless, started))

def bump(x: Tensor) -> Tensor:
    return x.add_(1)

def shared(x: Tensor) -> Tensor:
    torch.jit.wait(torch.jit.fork(bump, x))
    return x * 2
"""


@pytest.fixture(scope="module")
def module():
    return compile_source(SOURCE)


def stopped(future):
    event = threading.Event()
    future.when_stopped(event.set)
    return event


def test_the_whole_run_goes_to_the_launcher(module, manual):
    future = module.leaf.run_async([3], launcher=manual)
    assert (future.completed, manual.launches) == (False, 1)
    manual.drain()
    assert future.value == 3


def test_a_fork_and_a_pending_wait_make_two_more_launches(module, manual):
    future = module.once.run_async([3], launcher=manual)
    manual.drain()
    assert (future.value, manual.launches) == (3, 3)


def test_only_argument_errors_raise_at_the_call(module):
    with pytest.raises(ArgumentError):
        module.leaf.run_async(["three"])
    future = module.once.run_async([-1], launcher=InlineLauncher())
    assert isinstance(future.error, ExecutionError)
    frames = [line for line in str(future.error).splitlines() if "File" in line]
    assert [frame.rpartition(" ")[2] for frame in frames][-2:] == ["<fork>", "leaf"]
    assert frames[0].endswith("in once")


def test_a_parent_never_sees_the_error_of_an_unawaited_child(module):
    assert module.unawaited(-1) == 5


def test_forks_share_their_arguments(module):
    x = np.zeros(2)
    assert module.shared(x).tolist() == [2, 2]
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "n", "total"), [("tree", 100, 495_000), ("chain", 10_000, 10_000)]
)
async def test_ten_thousand_forks_need_only_one_thread(module, one_thread, name, n, total):
    for launcher in (one_thread, AsyncioLauncher()):
        assert await module.get_method(name).run_async([n], launcher=launcher) == total


def test_forks_run_side_by_side_on_a_pool():
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet(x):
        both.wait()
        return x.copy()

    register_operator("tests::meet(Tensor x) -> Tensor", meet)
    module = compile_source("""
def side(x: Tensor):
    return torch.ops.tests.meet(x)

def forward(x: Tensor):
    left, right = torch.jit.fork(side, x), torch.jit.fork(side, x + 1)
    return torch.jit.wait(left) + torch.jit.wait(right)
""")
    with ThreadPoolLauncher(2) as pool:
        assert module.forward.run_async([np.ones(1)], launcher=pool).result(PATIENCE) == 3


def test_a_wait_frees_its_thread(one_thread):
    text = "graph(%f : Future(int)):\n %v : int = aten::wait(%f)\n return (%v)"
    executor, pending, ready = GraphExecutor(parse_ir(text)), Future(), Future()
    ready.set_result(2)
    waiting = executor.run_async([pending], one_thread)
    assert executor.run_async([ready], one_thread).result(PATIENCE) == 2
    pending.set_result(1)
    assert waiting.result(PATIENCE) == 1


def test_too_many_forks_are_refused(module, manual, limits):
    limits(forks=10)
    future = module.branch.run_async([11], launcher=manual)
    manual.drain()
    assert isinstance(future.error, LimitError) and "forks=10" in str(future.error)


@pytest.mark.parametrize("name", ["endless", "endless_fork"])
async def test_an_endless_loop_shares_the_event_loop_and_can_be_cancelled(module, name):
    started = np.zeros(1)
    future = module.get_method(name).run_async([started], launcher=AsyncioLauncher())
    has_stopped = stopped(future)
    while not started[0]:
        await asyncio.sleep(0)
    assert future.cancel()
    with pytest.raises(RunCancelledError):
        await future
    for _ in range(5):
        await asyncio.sleep(0)
    assert has_stopped.is_set()


@pytest.mark.parametrize("name", ["endless", "endless_fork"])
def test_a_cancel_frees_the_pool_thread(module, one_thread, name):
    started = np.zeros(1)
    future = module.get_method(name).run_async([started], launcher=one_thread)
    while not started[0]:
        future.wait(0.001)
    future.cancel()
    assert stopped(future).wait(PATIENCE)
    assert module.leaf.run_async([1], launcher=one_thread).result(PATIENCE) == 1


def test_a_run_cancelled_in_the_queue_never_starts(module, manual):
    started = np.zeros(1)
    future = module.endless.run_async([started], launcher=manual)
    future.cancel()
    has_stopped = stopped(future)
    assert not has_stopped.is_set()
    manual.drain()
    assert has_stopped.is_set() and not started[0]


def test_a_deadline_stops_the_run(module, one_thread):
    future = module.endless_fork.run_async([np.zeros(1)], launcher=one_thread, timeout=0.02)
    assert future.wait(PATIENCE) and isinstance(future.error, RunTimeoutError)


def test_any_callable_is_a_launcher(module):
    future = module.tree.run_async([3], launcher=lambda task: threading.Thread(target=task).start())
    assert future.result(PATIENCE) == 9


def test_a_launcher_that_refuses_fails_the_future(module):
    pool = ThreadPoolLauncher(1)
    pool.shutdown()
    for launcher in (pool, AsyncioLauncher()):
        assert isinstance(module.leaf.run_async([1], launcher=launcher).error, StateError)


async def test_an_asyncio_launcher_takes_tasks_from_other_threads(module):
    launcher = AsyncioLauncher(asyncio.get_running_loop())
    future = await asyncio.to_thread(module.once.run_async, [4], None, launcher)
    assert await future == 4


def test_an_asyncio_launcher_without_a_loop_outlives_the_first_one():
    leaf, launcher = compile_source(SOURCE).leaf, AsyncioLauncher()

    async def call(n):
        return await leaf.run_async([n], launcher=launcher)

    assert [asyncio.run(call(n)) for n in (1, 2)] == [1, 2]


def test_every_thread_of_the_default_pool_may_block_on_a_method_that_forks():
    once, pool = compile_source(SOURCE).once, default_launcher()
    all_busy = threading.Barrier(pool.workers)
    answers = [Future() for _ in range(pool.workers)]

    def callback(answer):
        all_busy.wait(PATIENCE)
        answer.set_result(once(3))

    for answer in answers:
        pool(partial(callback, answer))
    assert {answer.result(PATIENCE) for answer in answers} == {3}


def test_a_result_that_cannot_be_converted_fails_the_future():
    executor = GraphExecutor(parse_ir("graph(%n : int):\n  return (%n)"))
    future = executor.run_async([0], InlineLauncher(), finish=lambda n: 1 / n)
    assert isinstance(future.error, ExecutionError)
