import gc
import multiprocessing
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitserve.engine import (
    ArgumentError,
    ExecutionError,
    ExecutorExecutionMode,
    GraphExecutor,
    StateError,
    parse_ir,
    set_fusion_strategy,
    set_num_profiled_runs,
    set_optimize,
)
from jitserve.engine.ir.types import TENSOR
from jitserve.engine.runtime.executor import Toolchain
from tests.engine.groups import Eager

from .test_plan import ADD

CHAIN = """graph(%x : Float(2, 3), %y : Tensor):
  %a : Tensor = aten::mul(%x, %y)
  %unused : Tensor = aten::neg(%a)
  %b : Tensor = aten::relu(%a)
  %c : Tensor = aten::mul(%b, %b)
  return (%c)"""


def chain(mode=ExecutorExecutionMode.PROFILING, background=None):
    return GraphExecutor(parse_ir(CHAIN), "chain", mode, toolchain=Toolchain(Eager(), background))


def run(executor, *shape, dtype=np.float32):
    x = np.full(shape, 2, dtype)
    np.testing.assert_array_equal(executor.call(x, x), np.full(shape, 16, dtype), strict=True)


def kinds(plan):
    return [node.kind for node in plan.graph.walk()]


def test_a_run_consumes_only_the_top_of_the_stack():
    stack = [9, 1, 2]
    GraphExecutor(parse_ir(ADD)).run(stack)
    assert stack == [9, 3]


@pytest.mark.parametrize(
    ("returned", "left", "result"), [("", [9], ()), ("%b, %a", [9, 2, 1], (2, 1))]
)
def test_any_number_of_outputs(returned, left, result):
    executor = GraphExecutor(parse_ir(f"graph(%a : int, %b : int):\n return ({returned})"))
    stack = [9, 1, 2]
    executor.run(stack)
    assert stack == left
    assert executor.run_async([1, 2]).result(10) == result


def test_a_short_stack_raises_at_once():
    executor = GraphExecutor(parse_ir(ADD))
    for start in (executor.run, executor.run_async):
        with pytest.raises(ArgumentError, match="takes 2 inputs"):
            start([1])


def test_an_empty_executor_answers_only_is_optimized():
    executor = GraphExecutor()
    assert not executor.is_optimized
    for use in (executor.run, executor.get_plan_for):
        with pytest.raises(StateError, match="no graph"):
            use([])


def test_copies_the_graph_and_erases_its_shapes():
    graph = parse_ir(CHAIN)
    executor = GraphExecutor(graph)
    graph.return_node.replace_input(0, graph.inputs[0])
    assert executor.get_plan_for([]).graph.inputs[0].type == TENSOR
    run(executor, 5)


def test_simple_mode_has_one_plan_and_never_profiles():
    executor = chain(ExecutorExecutionMode.SIMPLE)
    plan = executor.get_plan_for([])
    for _ in range(3):
        run(executor, 4)
    assert executor.get_plan_for([]) is plan
    assert kinds(plan) == ["aten::mul", "aten::relu", "aten::mul"]
    assert not executor.is_optimized
    assert executor.get_debug_state().graph is not None
    with pytest.raises(StateError):
        executor.debug_flush_compilation_cache()


def test_becomes_optimized_when_the_second_run_starts():
    executor = chain()
    profiling = executor.get_plan_for([])
    assert executor.get_plan_for(["ignored"]) is profiling
    counter = profiling.graph.nodes[-1]
    assert (counter.kind, counter.inputs) == ("prim::profile", ())
    run(executor, 4)
    assert not executor.is_optimized
    assert profiling.graph.nodes[0].ty("profiled_type").sizes == (4,)
    final = executor.get_plan_for([])
    assert executor.is_optimized and executor.get_plan_for([]) is final
    assert kinds(final) == [
        *("prim::TypeCheck", "prim::If", "prim::FusionGroup"),
        *("prim::Constant", "prim::CallFunction"),
    ]


def test_a_failed_run_does_not_count():
    executor = chain()
    with pytest.raises(ExecutionError):
        executor.call(np.ones(2), np.ones(3))
    assert "prim::profile" in kinds(executor.get_plan_for([]))


def test_the_first_call_fixes_the_depth_and_zero_is_final_at_once():
    executor = chain()
    plan = executor.get_plan_for([], 0)
    assert executor.is_optimized and executor.get_plan_for([], 5) is plan
    assert kinds(plan) == ["aten::mul", "aten::relu", "aten::mul"]


def test_optimisation_can_be_switched_off():
    executor = chain()
    set_optimize(False)
    for _ in range(3):
        run(executor, 4)
    plan = executor.get_plan_for([])
    assert "aten::neg" in kinds(plan) and executor.get_plan_for([]) is plan
    assert not executor.is_optimized


def test_sizes_that_varied_while_profiling_go_straight_to_dynamic():
    set_num_profiled_runs(2)
    executor = chain()
    for size in (4, 5, 6, 1):
        run(executor, size, 3)
    assert kinds(executor.get_plan_for([]))[0] == "prim::DynamicGuard"
    assert (executor.report().guard_hits, executor.report().guard_misses) == (2, 0)


def test_fallbacks_spend_the_strategy_from_the_front():
    set_fusion_strategy([("STATIC", 2), ("DYNAMIC", 1)])
    executor = chain()
    outer = None
    for shape in [(2,), (3,), (4,), (5,), (2, 2)]:
        for _ in range(3):
            run(executor, *shape)
        outer = outer or executor.get_plan_for([])
    assert executor.get_plan_for([]) is outer
    report = executor.report()
    assert [group.inputs[0] for group in report.fusion_groups] == [
        "Float(2)",
        "Float(3)",
        "Float(*)",
    ]
    assert report.plans == 4


@pytest.mark.parametrize("strategy", [[("FAST", 1)], [("STATIC", -1)], ["STATIC"]])
def test_a_bad_strategy_is_refused(strategy):
    with pytest.raises(ArgumentError):
        set_fusion_strategy(strategy)


def test_a_thousand_shapes_leave_few_plans_and_level_memory():
    executor = chain()
    for size in range(1, 200):
        run(executor, size, 2)
    tracemalloc.start()
    try:
        for size in range(200, 1001):
            run(executor, size, 2)
        gc.collect()
        retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert executor.report().plans == 2
    assert retained < 50_000


def test_debug_state_holds_the_final_plan():
    executor = chain()
    with pytest.raises(StateError, match="no final plan"):
        executor.get_debug_state()
    for dtype in (np.float32, np.float32, np.float64):
        run(executor, 4, dtype=dtype)
    state = executor.get_debug_state()
    assert list(state.execution_plans.values()) == [executor.get_plan_for([])]
    assert state.graph is None and not state.fallback
    assert (state.report.guard_hits, state.report.guard_misses) == (1, 1)


def test_a_flush_forgets_everything_and_rereads_the_strategy():
    executor = chain()
    executor.get_plan_for([], 0)
    set_fusion_strategy([("DYNAMIC", 1)])
    executor.debug_flush_compilation_cache()
    assert not executor.is_optimized
    run(executor, 4)
    assert kinds(executor.get_plan_for([]))[0] == "prim::DynamicGuard"


def test_the_earlier_plan_answers_while_the_final_one_waits_to_be_built(manual):
    executor = chain(background=manual)
    for _ in range(4):
        run(executor, 4)
    assert (executor.is_optimized, executor.report().is_compiling, manual.launches) == (
        False,
        True,
        1,
    )
    manual.drain()
    run(executor, 4)
    assert executor.is_optimized and executor.report().guard_hits == 1


def test_a_background_launcher_that_was_shut_down_costs_no_answer(one_thread):
    one_thread.shutdown()
    executor = chain(background=one_thread)
    for _ in range(2):
        run(executor, 4)
    assert executor.is_optimized and not executor.report().is_compiling


def test_the_final_plan_does_not_arrive_while_a_caller_picks_its_plan():
    compilers = []

    def background(task):
        compilers.append(threading.Thread(target=task))
        compilers[0].start()
        compilers[0].join(0.3)
        assert not executor.is_optimized

    executor = chain(background=background)
    for _ in range(2):
        run(executor, 4)
    compilers[0].join()
    assert executor.is_optimized


def test_many_threads_share_an_executor_through_every_state():
    executor = chain()

    def work(index):
        if index % 37 == 0:
            executor.debug_flush_compilation_cache()
        executor.report()
        run(executor, *[(4,), (5,), (2, 3)][index % 3])

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(400)))) == 400


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_child_forked_during_a_compilation_gets_its_final_plan(one_thread, has_begun):
    executor, is_busy = chain(background=one_thread), threading.Event()
    backend = executor._toolchain.backend

    def linger(*_):
        is_busy.set()
        time.sleep(0.2)

    if has_begun:
        backend.compile = lambda lowered: linger() or lowered.compile()
    else:
        one_thread(linger)
    for _ in range(2):
        run(executor, 4)
    assert is_busy.wait(10) and executor.report().is_compiling

    def in_child():
        while not executor.report().guard_hits:
            run(executor, 4)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
