"""Building, copying and checking graphs."""

import pytest

from jitserve.engine.errors import IRError
from jitserve.engine.ir import Graph, constant_of, parse_ir
from jitserve.engine.ir.types import INT, ListType


def test_insert_picks_an_overload_and_fills_defaults():
    graph = Graph()
    x = graph.add_input("x")
    node = graph.insert("aten::add", x, 2.5)
    assert [constant_of(value) for value in node.inputs[1:]] == [2.5, 1]
    assert graph.insert("aten::size", x).output().type == ListType(INT)
    assert graph.insert("aten::add", x, x, alpha=3).get("alpha") == 3
    with pytest.raises(IRError, match=r"no operator matches aten::relu\(str\)"):
        graph.insert("aten::relu", "text")


def test_the_insertion_point_can_move(graph, nodes):
    with graph.inserting_at(nodes.sum):
        assert graph.insert_constant(2).node.next is nodes.sum
    with graph.inserting_at(nodes.neg.owning_block):
        assert graph.insert_constant(3).node.prev is nodes.neg
    assert graph.insert_constant(4).node.next is graph.return_node


def test_insert_graph_maps_inputs(graph):
    outer = Graph()
    x = outer.add_input("a")
    (result,) = outer.insert_graph(graph, [x, x, outer.insert_constant(True)])
    assert result.node.kind == "aten::mul"
    assert outer.find_all("aten::add")[0].inputs[:2] == (x, x)
    outer.check()


def test_a_copy_is_equal_and_independent(graph, nodes):
    nodes.relu.scope = nodes.relu.scope.push("fc")
    text, copy = str(graph), graph.copy()
    assert str(copy) == text
    copy.check()
    assert set(copy.walk()).isdisjoint(graph.walk())
    copy.find_all("aten::neg")[0].replace_input(0, copy.inputs[0])
    assert str(graph) == text


BREAKAGES = {
    "use before definition": lambda g, n, v: n.sum.move_after(n.square),
    "use of an inner value": lambda g, n, v: n.square.replace_input(0, v.relu),
    "use across arms": lambda g, n, v: n.neg.replace_input(0, v.relu),
    "use of the owner's output": lambda g, n, v: n.neg.replace_input(0, v.chosen),
    "use by a detached node": lambda g, n, v: g.create("test::op", [v.sum]),
    "use of a detached node": lambda g, n, v: n.neg.replace_input(0, g.create("a::b").output()),
    "condition that is no bool": lambda g, n, v: n.chosen.replace_input(0, v.one),
    "missing arm": lambda g, n, v: n.chosen.erase_block(1),
    "arm without a result": lambda g, n, v: n.chosen.blocks[0].erase_output(0),
    "loop without a body": lambda g, n, v: g.insert_typed("prim::Loop", [v.one, v.flag], []),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_checker_finds(graph, nodes, values, breakage):
    graph.check()
    BREAKAGES[breakage](graph, nodes, values)
    with pytest.raises(IRError):
        graph.check()


def test_the_checker_looks_into_subgraphs(graph, nodes):
    outer = Graph()
    outer.insert_typed("test::Group", [], []).g_("Subgraph", graph)
    nodes.sum.move_after(nodes.square)
    with pytest.raises(IRError, match="%sum is used where it is not defined"):
        outer.check()


@pytest.mark.parametrize(
    "line",
    [
        "%y : Tensor = prim::GetAttr(%x)",
        '%y : Tensor = prim::GetAttr[name="w"]()',
        '= prim::SetAttr[name="w"](%x)',
        "%y : Tensor = prim::fork(%x)",
        "%y : bool = prim::isinstance(%x)",
        "%y : Tensor = prim::TupleIndex(%x)",
        "%y : Tensor, %z : Tensor = prim::Constant()",
        "%y : Tensor = prim::CallFunction()",
        "%y : Tensor = prim::unchecked_cast(%x, %x)",
    ],
)
def test_the_checker_knows_the_shape_of_each_primitive(line):
    with pytest.raises(IRError, match="prim::"):
        parse_ir(f"graph(%x : Tensor):\n  {line}\n  return (%x)")
