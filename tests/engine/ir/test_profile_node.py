import numpy as np
import pytest

from jitserve.engine import ExecutionPlan, ExecutorExecutionMode, GraphExecutor, JitError
from jitserve.engine.errors import IRError
from jitserve.engine.ir import Graph, Node, ProfileIValueOp, parse_ir
from jitserve.engine.ir.source import CallStack, Source, SourceRange

TWICE = """
graph(%x : Tensor, %n : int):
  %y : Tensor = aten::mul(%x, %n)
  %z : Tensor = aten::mul(%y, %n)
  return (%z)
"""


class Recorder:
    def __init__(self):
        self.frames, self.values = [], []

    def __call__(self, stack):
        self.frames.append(stack.pop())
        self.values.append(stack[-1])


def observed(callback):
    """A graph that shows `n` to the callback before each of its two uses."""
    graph = parse_ir(TWICE)
    for user in graph.nodes:
        node = ProfileIValueOp(graph, callback).insert_before(user)
        node.add_output().type = node.add_input(user.input(1)).type
        user.replace_input(1, node.output())
    return graph


def run(executor, n):
    stack = [np.ones(2, np.float32), n]
    executor.run(stack)
    return stack[0].tolist()


def test_a_new_node_is_blank_and_detached(graph):
    node = ProfileIValueOp(graph, None)
    assert isinstance(node, Node)
    assert node.kind == ProfileIValueOp.KIND == "prim::profile_ivalue"
    assert (node.inputs, node.outputs, node.owning_block, node.callback) == ((), (), None, None)


def test_cloning_takes_two_steps(graph, values):
    original = ProfileIValueOp(graph, Recorder()).i_("seen", 2)
    original.add_input(values.x)
    original.source_range = SourceRange(Source("x"), 1)
    original.scope = original.scope.push("fc")
    original.callstack = CallStack("f", original.source_range)
    other = Graph()
    clone = original.alloc_new_instance(other)
    assert (type(clone), clone.owning_graph, clone.callback) == (ProfileIValueOp, other, None)
    clone.clone_from(original)
    for name in ("callback", "source_range", "scope", "callstack"):
        assert getattr(clone, name) is getattr(original, name)
    assert (clone.i("seen"), clone.inputs) == (2, ())


def test_it_clones_only_its_own_class(graph, nodes):
    with pytest.raises(IRError, match="cannot be cloned"):
        ProfileIValueOp(graph, None).clone_from(nodes.sum)


def test_a_plan_needs_a_callback():
    with pytest.raises(JitError, match="callback"):
        ExecutionPlan(observed(None))


@pytest.mark.parametrize("mode", ExecutorExecutionMode)
def test_it_fires_in_every_plan_with_one_frame_id_a_run(mode):
    recorder = Recorder()
    executor = GraphExecutor(observed(recorder), mode=mode)
    assert [run(executor, n) for n in (2, 2, 2, 3)] == [[4, 4]] * 3 + [[9, 9]]
    assert recorder.values == [2] * 6 + [3] * 2
    assert recorder.frames[::2] == recorder.frames[1::2]
    assert len(set(recorder.frames)) == 4


def test_what_the_callback_leaves_is_the_output():
    def replace(stack):
        stack[-2:] = [10]

    assert run(GraphExecutor(observed(replace)), 2) == [100, 100]


def test_a_plan_keeps_the_callback_that_it_was_compiled_with():
    early, late = Recorder(), Recorder()
    executor = GraphExecutor(observed(early), mode=ExecutorExecutionMode.SIMPLE)
    for node in executor.get_plan_for([]).graph.find_all(ProfileIValueOp.KIND):
        node.callback = late
    run(executor, 2)
    assert (early.values, late.values) == ([2, 2], [])
