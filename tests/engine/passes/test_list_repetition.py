import pytest

from jitserve.engine import ExecutionPlan, compile_source
from jitserve.engine.ir.context import KernelContext
from jitserve.engine.passes.list_repetition import repeat_list_items


def graph_of(body):
    return compile_source(f"def forward(n: int, k: int):\n    {body}").forward.graph.copy()


@pytest.mark.parametrize(("item", "value"), [("k", 7), ("2", 2)])
def test_a_repeated_item_needs_no_loop(item, value):
    graph = graph_of(f"return [{item} for _ in range(n)]")
    assert repeat_list_items(graph)
    run = ExecutionPlan(graph).code.function
    assert [run(KernelContext(), None, n, 7) for n in (-1, 0, 2)] == [[], [], [value, value]]


@pytest.mark.parametrize(
    "body",
    [
        "return [i for i in range(n)]",
        "return [k + i for i in range(n)]",
        "items = [1]\n    for _ in range(n): items.append(k)\n    return items",
        "items: List[int] = []\n    items.append(0)\n"
        "    for _ in range(n): items.append(k)\n    return items",
    ],
)
def test_other_loops_stay(body):
    assert not repeat_list_items(graph_of(body))
