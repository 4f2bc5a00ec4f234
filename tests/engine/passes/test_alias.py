from types import SimpleNamespace

import numpy as np
import pytest

from jitserve.engine import Graph, parse_ir
from jitserve.engine.ir.type_parser import parse_type
from jitserve.engine.passes.alias import AliasAnalysis


def analyse(body, returned=""):
    graph = parse_ir(
        "graph(%x, %y, %n : int, %c : bool, %self : m.M):\n"
        "%a = aten::relu(%x)\n%b = aten::relu(%x)\n"
        f"{body}\nreturn ({returned})"
    )
    values = [*graph.inputs, *(value for node in graph.walk() for value in node.outputs)]
    return AliasAnalysis(graph), SimpleNamespace(**{value.debug_name: value for value in values})


def test_arguments_and_views_may_alias_but_fresh_results_do_not():
    alias, v = analyse("%view = aten::t(%a)")
    assert alias.may_alias(v.x, v.y)
    assert alias.may_alias(v.a, v.view)
    assert not alias.may_alias(v.a, v.b)
    assert not alias.may_alias(v.a, v.x)
    assert not alias.may_alias(v.n, v.n)


def test_a_write_reaches_the_base_and_its_other_views():
    alias, v = analyse("%v = aten::t(%a)\n%w = aten::t(%a)\n%0 = aten::neg_(%v)")
    assert [alias.is_written(value) for value in (v.a, v.w, v.b, v.x)] == [True, True, False, False]


def test_meeting_in_a_list_does_not_make_tensors_alias():
    alias, v = analyse(
        "%l : Tensor[] = prim::ListConstruct(%a)\n%0 = aten::append(%l, %b)\n%1 = aten::neg_(%a)"
    )
    assert alias.may_alias(v.l, v.b)
    assert alias.is_written(v.l)
    assert not alias.is_written(v.b)


def test_an_item_is_seen_through_every_name_of_its_list():
    alias, v = analyse("""
        %l : Tensor[] = prim::ListConstruct()
        %nest : Tensor[][] = prim::ListConstruct(%l)
        %same = aten::__getitem__(%nest, %n)
        %0 = aten::append(%same, %a)
        %item = aten::__getitem__(%l, %n)
        %1 = aten::neg_(%item)""")
    assert alias.is_written(v.a)
    assert not alias.is_written(v.b)


def test_a_copy_of_a_list_is_another_list():
    alias, v = analyse("%l = aten::size(%x)\n%m = aten::list(%l)\n%0 = aten::append(%m, %n)")
    assert (alias.is_written(v.l), alias.is_written(v.m)) == (False, True)


def test_a_write_reaches_around_a_loop():
    alias, v = analyse("""
        %p, %q = prim::Loop(%n, %c, %a, %b)
          block0(%i : int, %first, %second):
            %written = aten::neg_(%first)
            -> (%c, %second, %first)""")
    assert alias.is_written(v.b)
    assert alias.writes(v.p.node)
    assert not alias.is_pure(v.p.node)


def test_returned_and_stored_values_escape():
    body = '%v = aten::t(%a)\n= prim::SetAttr[name="h"](%self, %b)\n%d = aten::t(%x)'
    alias, v = analyse(body, returned="%v")
    assert [alias.escapes(value) for value in (v.a, v.b, v.x, v.d)] == [True, True, True, False]
    assert (alias.is_stored(v.a), alias.is_stored(v.b)) == (False, True)


def test_a_call_may_write_whatever_it_can_reach():
    alias, v = analyse('%r = prim::CallMethod[name="f"](%self, %a)')
    assert [alias.is_written(value) for value in (v.a, v.y, v.b)] == [True, True, False]
    assert alias.writes(v.r.node)


@pytest.mark.parametrize(("kind", "writes"), [("aten::neg_", True), ("aten::neg", False)])
def test_a_fork_writes_what_its_subgraph_does(kind, writes):
    graph = parse_ir(f"""
        graph(%x):
          %job : Future(Tensor) = prim::fork_0(%x)
          return (%job)
        with prim::fork_0 = graph(%z):
          %r = {kind}(%z)
          return (%r)""")
    alias = AliasAnalysis(graph)
    assert alias.is_written(graph.inputs[0]) == alias.writes(graph.nodes[0]) == writes


def test_constants_that_share_storage_are_written_together():
    graph, storage = Graph(), np.zeros(6)
    written, overlapping, apart = map(
        graph.insert_constant, (storage[:3], storage[2:], storage[3:])
    )
    graph.insert("aten::neg_", written)
    alias = AliasAnalysis(graph)
    assert (alias.is_written(overlapping), alias.is_written(apart)) == (True, False)


@pytest.mark.parametrize(
    ("use", "matters"),
    [
        ("%r = aten::flatten(%a, %n, %n)", False),
        ("%r = aten::flatten(%a, %n, %n)\n%0 = aten::neg_(%r)", True),
        ("%r = aten::stride(%a, %n)", True),
    ],
)
def test_layout_matters_where_it_can_be_seen(use, matters):
    alias, v = analyse(use)
    assert alias.layout_matters(v.a) == alias.layout_matters(v.x) == matters
    assert not alias.layout_matters(v.b)


def test_the_worst_is_assumed_of_a_newer_value():
    alias, v = analyse("")
    new = v.a.owning_graph.insert("aten::relu", v.x).output()
    assert alias.needs_own_memory(new)
    alias.inherit(new, v.a)
    assert not alias.needs_own_memory(new)


def test_mutable_types():
    for text in ("Tensor?", "int[]", "(int, Tensor)", "Any", "m.M"):
        assert AliasAnalysis.is_mutable(parse_type(text))
    for text in ("int", "str?", "(int, float)"):
        assert not AliasAnalysis.is_mutable(parse_type(text))
