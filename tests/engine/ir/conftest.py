import pytest

import jitserve.engine.ops  # noqa: F401
from jitserve.engine.ir import parse_ir

TEXT = """
graph(%x : Tensor, %y : Tensor, %flag : bool):
  %one : int = prim::Constant[value=1]()
  %sum : Tensor = aten::add(%x, %y, %one)
  %chosen : Tensor = prim::If(%flag)
    block0():
      %relu : Tensor = aten::relu(%sum)
      %tanh : Tensor = aten::tanh(%relu)
      -> (%tanh)
    block1():
      %neg : Tensor = aten::neg(%sum)
      -> (%neg)
  %square : Tensor = aten::mul(%chosen, %chosen)
  return (%square)
"""


class Named:
    """The values of a graph, or the nodes that make them, as attributes."""

    def __init__(self, graph, pick):
        values = [*graph.inputs, *(value for node in graph.walk() for value in node.outputs)]
        vars(self).update({value.debug_name: pick(value) for value in values})


@pytest.fixture
def graph():
    return parse_ir(TEXT)


@pytest.fixture
def values(graph):
    return Named(graph, lambda value: value)


@pytest.fixture
def nodes(graph):
    return Named(graph, lambda value: value.node)
