"""`parse_ir` on what torch prints, on what we print, and on malformed text."""

import enum
import math
import warnings
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor, nn

from jitserve.engine.errors import IRError, LimitError
from jitserve.engine.ir import Graph, constant_of, parse_ir
from jitserve.engine.ir.objects import Device
from tests.oracle import assert_same, to_numpy


class Pair(NamedTuple):
    size: int
    data: Tensor


class Colour(enum.Enum):
    RED = 1
    GREEN = 2


def scale(x: Tensor, n: int):
    return x * n


def many_features(x: Tensor, key: int | str, pair: Pair, bias: Tensor | None, anything: Any):
    keys: list[int] = []
    named: dict[str, Tensor] = {}
    job = torch.jit.fork(scale, x, 2)
    if isinstance(key, int):
        keys.append(key)
    if isinstance(anything, list) or isinstance(anything, tuple):  # noqa: SIM101
        print("a sequence")
    while x.sum() > 0:
        x = x - 1
        if x.dim() == 3:
            break
    with torch.no_grad():
        x = x + pair.data
    warnings.warn("careful", stacklevel=1)
    assert bias is not None, "needs a bias"
    return job.wait(), keys, named, (1, 2, 3)[1:], x


def is_red(colour: Colour):
    return colour == Colour.RED


def small_network():
    layers = nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), nn.ReLU(True), nn.Flatten(), nn.Linear(4, 2)
    return nn.Sequential(*layers).eval()


def traced():
    return torch.jit.trace(small_network(), torch.ones(1, 1, 2, 2))


def with_constants_folded():
    graph = torch.jit.script(many_features).graph.copy()
    torch._C._jit_pass_constant_propagation(graph)
    return graph


def profiled():
    unit = torch.jit.CompilationUnit("def f(x, n: int):\n    return (x * n).relu() if n else x\n")
    unit.f(torch.ones(2, 3), 2)
    return torch.jit.last_executed_optimized_graph()


TORCH_GRAPHS = {
    "scripted": lambda: torch.jit.script(many_features).graph,
    "folded": with_constants_folded,
    "enum": lambda: torch.jit.script(is_red).graph,
    "module": lambda: torch.jit.script(small_network()).graph,
    "inlined": lambda: torch.jit.script(small_network()).inlined_graph,
    "traced": lambda: traced().inlined_graph,
    "frozen": lambda: torch.jit.freeze(traced()).graph,
    "profiled": profiled,
}


def torch_nodes(block):
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from torch_nodes(inner)


@pytest.mark.parametrize("name", TORCH_GRAPHS)
def test_reads_what_torch_prints(name):
    theirs = TORCH_GRAPHS[name]()
    ours = parse_ir(str(theirs))
    for node, expected in zip(ours.walk(), torch_nodes(theirs), strict=True):
        assert (node.kind, node.scope_name) == (expected.kind(), expected.scopeName())
        assert [v.debug_name for v in node.inputs] == [v.debugName() for v in expected.inputs()]
        assert set(node.attribute_names) == set(expected.attributeNames())
    assert str(parse_ir(str(ours))) == str(ours)


CONSTANTS = [
    *(None, True, -5, 2**63 - 1, -(2**63), 3.0, -0.0, 1e-30, 1e30, -math.inf, math.nan),
    *(1 + 2j, -1.5 - 2e-9j, "", 'a "quote" \\ # and\n\ta break', "grüner 茶", "\x01"),
    *([1, 2], [1.0, math.inf], [True, False], ["a", "b"], [1j], [[1], [2, 3]], [None, 1]),
    *((1,), (1, 2.0, "x"), ((1, 2), [3]), {"a": 1}, {1: [1.0]}),
    *map(torch.tensor, (2.5, 2, True, 1 + 2j, [2.0], [[3]], [True, False], [1e-6, 2e-6])),
    *(torch.tensor([math.nan, -math.inf]), torch.zeros(0, 3), torch.eye(2), torch.arange(3)),
    *(torch.ones(2).half(), torch.ones(2).bfloat16(), torch.full((2, 2, 2), 1e-5)),
    torch.arange(10.0).view(1, 10) * 1000.5,
    (torch.ones(2), 1),
]


def printed_by_torch(value):
    graph = torch._C.Graph()
    graph.registerOutput(graph.insertConstant(value))
    return str(graph)


def read_constant(text):
    return constant_of(parse_ir(text).outputs[0])


@pytest.mark.parametrize("value", CONSTANTS, ids=range(len(CONSTANTS)))
def test_constants_from_torch_and_from_us(value):
    assert_same(read_constant(printed_by_torch(value)), value)
    graph, held = Graph(), to_numpy(value)
    graph.register_output(graph.insert_constant(held))
    assert repr(read_constant(str(graph))) == repr(held)


def test_devices():
    assert read_constant(printed_by_torch(torch.device("cuda:1"))) == Device("cuda", 1)
    assert read_constant(printed_by_torch([torch.device("cpu")])) == [Device()]


@pytest.mark.parametrize("value", [torch.ones(20), [torch.ones(2)], torch.tensor([2**40 + 1, 1])])
def test_values_that_the_text_lacks_are_not_made_up(value):
    with pytest.raises(IRError, match="load the archive"):
        parse_ir(printed_by_torch(value))


def test_the_values_of_an_enum_are_not_made_up():
    text = "graph(%c : Enum<m.Colour>):\n  %n : int = prim::EnumValue(%c)\n  return (%n)"
    with pytest.raises(IRError, match="load the archive"):
        parse_ir(text)


def test_guards_and_groups():
    text = """graph(%x : Tensor):
  %y : Float(2, strides=[1], requires_grad=0, device=cpu), %ok : bool = \
prim::TypeCheck[types=[Float(2, strides=[1], requires_grad=0, device=cpu)]](%x)
  %z : Tensor = prim::TensorExprGroup_0(%y), scope: a/b # model.py:3:8
  return (%z)
with prim::TensorExprGroup_0 = graph(%x : Float(*)):
  %y : Float(*) = aten::relu(%x)
  return (%y)
"""
    graph = parse_ir(text)
    assert str(graph) == text
    assert graph.nodes[0].tys("types") == [graph.nodes[0].output(0).type]
    assert graph.nodes[1].source_range.line == 3


def test_missing_types_come_from_the_schema():
    graph = parse_ir("# a comment\ngraph(%x):\n  %n = aten::dim(%x)\n  return (%n)")
    assert [str(value.type) for value in (*graph.inputs, *graph.outputs)] == ["Tensor", "int"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y : Tensor = aten::relu(%z)", "%z is not defined"),
        ("%x : Tensor = aten::relu(%x)", "%x is defined twice"),
        ("%y : Tensor = relu(%x)", "expected an operator"),
        ("%y : Tensor = aten::relu(%x", "expected ','"),
        ("%y : Tensr = aten::relu(%x)", "unknown type"),
        ('%y : int = prim::Constant[value="a"]()', "not of type int"),
        ("%y : int = prim::Constant[value=99999999999999999999]()", "64 bits"),
        ("%y : Tensor = prim::Constant[value=1 2 [ CPUFloatType{3} ]]()", "invalid tensor"),
        ("%y : Tensor = prim::Constant[value=1 [ CPUOddType{1} ]]()", "unknown dtype"),
    ],
)
def test_errors_name_the_line(line, message):
    with pytest.raises(IRError, match=rf"line [23], column \d+: .*{message}"):
        parse_ir(f"graph(%x : Tensor):\n  {line}\n  return (%x)")


def test_every_truncation_is_a_clean_error(graph):
    text = str(graph).rstrip()
    for end in range(len(text)):
        with pytest.raises(IRError):
            parse_ir(text[:end])


def test_deep_nesting_is_refused():
    with pytest.raises(LimitError, match="source_nesting"):
        parse_ir(f"graph(%x : {'(' * 5000}int{')' * 5000}):\n  return (%x)")
