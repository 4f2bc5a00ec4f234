import pytest

from jitserve.engine import parse_ir
from jitserve.engine.errors import LimitError
from jitserve.engine.ir import Function, Graph
from jitserve.engine.ir.source import Source, SourceRange
from jitserve.engine.ir.types import TENSOR, FutureType
from jitserve.engine.passes.inline import inline_calls

LEAF = Function.of_graph("leaf", parse_ir("graph(%x):\n  %y = aten::relu(%x)\n  return (%y)"))


def calling(callee, name, times=1):
    graph = Graph()
    value = graph.add_input("x")
    for _ in range(times):
        call = graph.insert_typed(
            "prim::CallFunction", [graph.insert_constant(callee), value], [TENSOR]
        )
        call.source_range = SourceRange(Source("", f"{name}.py"), 1)
        value = call.output()
    graph.register_output(value)
    return Function.of_graph(name, graph)


def calls_of(node):
    return [(call.function_name, call.call_site.source.filename) for call in node.callstack]


@pytest.mark.parametrize("middle_is_inlined_first", [False, True])
def test_inlined_nodes_remember_their_calls(middle_is_inlined_first):
    middle = calling(LEAF, "middle")
    if middle_is_inlined_first:
        inline_calls(middle.graph)
    graph = calling(middle, "top").graph
    assert inline_calls(graph)
    graph.check()
    assert calls_of(graph.outputs[0].node) == [("middle", "top.py"), ("leaf", "middle.py")]
    assert LEAF.graph.nodes[0].callstack is None
    assert not inline_calls(graph)


def test_calls_in_a_fork_are_inlined():
    graph = Graph()
    fork = graph.insert_typed("prim::fork", [graph.add_input()], [FutureType(TENSOR)])
    fork.g_("Subgraph", calling(LEAF, "task").graph)
    assert inline_calls(graph)
    graph.check()
    assert fork.g("Subgraph").outputs[0].node.kind == "aten::relu"


def test_a_call_with_no_known_target_stays():
    text = 'graph(%m : m.M):\n  %y = prim::CallMethod[name="f"](%m)\n  return (%y)'
    assert not inline_calls(parse_ir(text))


def test_exponential_growth_is_refused_before_any_work():
    function = LEAF
    for _ in range(40):
        function = calling(function, "twice", times=2)
    before = str(function.graph)
    with pytest.raises(LimitError, match="graph_nodes"):
        inline_calls(function.graph)
    assert str(function.graph) == before


def test_deep_calls_are_refused(limits):
    limits(call_depth=2)
    with pytest.raises(LimitError, match="call_depth"):
        inline_calls(calling(calling(calling(LEAF, "a"), "b"), "c").graph)
