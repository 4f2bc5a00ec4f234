import numpy as np
import pytest

from jitserve.engine import (
    ExecutionError,
    ExecutionPlan,
    ExecutorExecutionMode,
    GraphExecutor,
    IRError,
    ProfileIValueOp,
    compile_source,
    parse_ir,
)
from jitserve.engine.ir.context import KernelContext

ADD = """graph(%a : int, %b : int):
  %sum : int = aten::add(%a, %b)
  return (%sum)"""


def observe_output(graph, callback):
    node = ProfileIValueOp(graph, callback)
    node.add_input(graph.outputs[0])
    node.add_output().type = graph.outputs[0].type
    graph.append_node(node)
    graph.return_node.replace_input(0, node.output())
    return node


def test_an_empty_plan_is_false():
    plan = ExecutionPlan()
    assert not plan
    assert plan.graph is None and plan.code is None


def test_keeps_the_very_graph_but_code_ignores_later_edits():
    graph = parse_ir(ADD)
    plan = ExecutionPlan(graph, "add")
    assert plan and plan.graph is graph
    graph.return_node.replace_input(0, graph.inputs[0])
    assert plan.code.function(KernelContext(), 1, 2) == 3
    plan.graph = None
    assert not plan
    assert plan.code.function(KernelContext(), 1, 2) == 3


def test_a_node_without_an_operator_is_refused():
    with pytest.raises(IRError, match="aten::no_such"):
        ExecutionPlan(parse_ir(ADD.replace("aten::add", "aten::no_such")))


def test_generated_source_holds_no_text_of_the_model():
    module = compile_source(
        "def forward(secret: Tensor):\n    hidden = secret.relu()\n    return hidden + 1, 'spoken'"
    )
    code = ExecutionPlan(module.forward.graph).code
    assert not any(word in code.source for word in ("secret", "hidden", "spoken", "relu"))
    assert "del " in code.source


def test_blocks_nest_deeper_than_python_allows():
    depth = 40
    lines = ["def forward(n: int, x: Tensor):", " total = 0"]
    for level in range(depth):
        lines.append(
            " " * (level + 1) + (f"for i{level} in range(n):" if level % 4 else "if n > 0:")
        )
    lines += [" " * (depth + 1) + "total += int(x[n - 1]) + i1", " return total"]
    module = compile_source("\n".join(lines))
    for _ in range(3):
        assert module(1, np.array([5])) == 5
    assert module(0, np.array([5])) == 0
    with pytest.raises(ExecutionError, match=f"line {depth + 3}"):
        module(1, np.zeros(0))


def test_carried_values_are_assigned_in_parallel():
    source = """
def forward(n: int):
    a, b, c = 1, 2, 3
    for _ in range(n):
        a, b, c = b, c, a
    return a, b, c
"""
    assert [compile_source(source)(n) for n in (0, 1, 2)] == [(1, 2, 3), (2, 3, 1), (3, 1, 2)]


@pytest.mark.parametrize("mode", list(ExecutorExecutionMode))
def test_a_profile_callback_fires_in_every_plan_with_a_frame_id(mode):
    graph, seen = parse_ir(ADD), []

    def callback(stack):
        frame = stack.pop()
        seen.append((frame, stack[-1]))

    observe_output(graph, callback)
    observe_output(graph, callback)
    executor = GraphExecutor(graph, "add", mode)
    assert [executor.call(n, 1) for n in range(3)] == [1, 2, 3]
    frames = [frame for frame, _ in seen]
    assert [value for _, value in seen] == [1, 1, 2, 2, 3, 3]
    assert frames[::2] == frames[1::2] and len(set(frames)) == 3


def test_the_callback_is_captured_at_compilation():
    graph = parse_ir(ADD)
    node = observe_output(graph, None)
    with pytest.raises(IRError, match="no callback"):
        ExecutionPlan(graph)

    def negate(stack):
        stack.pop()
        stack[0] = -stack[0]

    node.callback = negate
    plan = ExecutionPlan(graph)
    node.callback = list.pop
    assert plan.code.function(KernelContext(), 1, 2) == -3


def test_a_callback_that_leaves_the_wrong_count_is_an_error():
    graph = parse_ir(ADD)
    observe_output(graph, lambda stack: None)
    with pytest.raises(ExecutionError, match="left 2 values for 1"):
        GraphExecutor(graph).call(1, 2)
