"""Source as people type it, and what they are told when it is wrong."""

import numpy as np
import pytest
import torch

from jitserve.engine import CompileError, LimitError, compile_source, set_limits
from tests.oracle import assert_same

X = np.arange(6, dtype=np.float32).reshape(2, 3)

DOUBLES_X = {
    "no imports": "def f(x): return torch.mul(x, math.sqrt(4.0))",
    "byte order mark and CRLF": '\ufeffdef f(x):\r\n    """Twice."""\r\n    return x * 2\r\n',
    "indented": "\n    # a comment\n    def f(x):\n        return x * 2\n    ",
    "tabs": "def f(x):\n\treturn x + x",
    "decorated, with a demo": (
        "import torch\n@torch.jit.script\ndef f(x: torch.Tensor) -> 'Tensor':\n    return x * 2\n"
        "y = f(torch.ones(missing))\nif __name__ == '__main__':\n    print(y)"
    ),
    "renamed imports": (
        "import torch as th\nfrom torch.nn import functional as fn\nfrom math import pi as p\n"
        "import typing as t\ndef f(x, k: t.Optional[int] = None):\n"
        "    return th.add(fn.relu(x), x, alpha=p / p)"
    ),
    "globals": "A: Final[List[int]] = [1, 1]\nW = torch.ones(3) * sum(A)\ndef f(x): return x * W",
    "function alias": "twice = torch.add\nT = torch.Tensor\ndef f(x: T): return twice(x, x)",
    "type alias": "Pair = Tuple[int, int]\ndef f(x, p: Pair = (1, 2)): return x * p[1]",
    "comments on parameters": (
        "def f(x,  # type: Tensor\n      n=2,  # type: float\n      ):\n"
        "    # type: (...) -> Tensor\n    return x * n"
    ),
    "types from defaults": "def f(x, n=2, bias=None, *, k: int | None = None): return x * n",
    "a later function": "def f(x): return g(x)\ndef g(x): return x * 2",
    "self": "def g(self, x): return x * 2\ndef f(self, x): return self.g(x)",
    "nested function": "def f(x):\n  n = 2\n  def g(y): return y * n\n  return g(x)",
    "a long sum": "def f(x): return x" + " + 0" * 400 + " + x",
    "endless loop": "def f(x) -> Tensor:\n  while True:\n    if x.dim() == 2: return x * 2",
    "static branch": "def f(x):\n  if not torch.jit.is_scripting(): unknown()\n  return x * 2",
}

MISTAKES = [
    ("return torch.rleu(x)", 12, "torch.rleu is undefined"),
    ("return F.sofmax(x)", 12, "sofmax is undefined"),
    ("return x.rleu()", 12, "no method 'rleu'"),
    ("return x + y", 16, "y is undefined"),
    ("return 'é' + y", 18, "y is undefined"),
    ("return x.shap", 12, "no attribute 'shap'"),
    ("return torch.relu(x, 1)", 12, r"aten::relu does not take \(Tensor, int\)"),
    ("return x +", 15, "invalid syntax"),
    ("return (lambda: 1)", 13, "lambda"),
    ("return f(x)", 12, "recursive"),
    ("return 9223372036854775808", 12, "64 bits"),
    ("return (1, 'a')[x.dim()]", 12, "constant index"),
    ("return x.tolist()", 12, "type declared"),
    ("return F.interpolate(x, 2, mode='cubic')", 12, "mode"),
    ("return 1 if x.dim() else 'a'", 12, "type mismatch"),
    ("n: int = 1.5", 5, "must be int, not float"),
    ("n: int = x", 5, "must be int, not Tensor"),
    ("return nn.Linear(2, 2)(x)", 12, "as an archive"),
    ("n: Lisst[int] = []", 8, "not supported"),
    ("a, b = 1, 2, 3", 5, "3 values into 2"),
    ("[1].append('a')", 5, "must be int, not str"),
    ("break", 5, "inside a loop"),
    ("import os", 5, "import"),
    ("return __import__('os').system('true')", 12, "__import__ is undefined"),
]

WRONG_PROGRAMS = {
    "not defined in both branches": "def f(c: bool):\n  if c: y = 1\n  return y",
    "y is int in one branch, str": "def f(c: bool):\n  if c: y = 1\n  else: y = 'a'\n  return y",
    "keeps its type": "def f(n: int):\n  y = 0\n  for i in range(n): y = 0.5",
    "must be int, not Tensor": "def f(x) -> int: return x",
    "on every path": "def f(c: bool) -> int:\n  if c: return 1",
    "an earlier return": "def f(c: bool):\n  if c: return 1\n  return 'a'",
    "Optional": "def f(n: Optional[int]): return n + 1",
    "recursive": "def f(n: int) -> int: return g(n)\ndef g(n: int) -> int: return f(n)",
    "in terms of itself": "A = B\nB = A\ndef f(): return A",
    "no inheritance": "class A: pass\nclass B(A): pass\ndef f(): pass",
    "args": "def f(*args): pass",
    "no function": "# nothing",
    "null bytes": "def f(): pass\0",
}

TOO_COSTLY = {
    "nested calls": "def f(x): return " + "x.add(" * 190 + "-" * 50 + "x" + ")" * 190,
    "signs": "def f(x): return " + "-" * 100_000 + "x",
    "doubling type": "def f(a):\n" + "  a = (a, a)\n" * 60 + "  return a",
    "nesting type": "def f(a):\n" + "  a = [a]\n" * 500 + "  return a",
    "call chain": "".join(f"def f{i}(x): return f{i + 1}(x)\n" for i in range(500)),
    "recursive closure": "def f(x):\n  def g(): return g()\n  return g()",
}

DECLARATIONS = """
Point = NamedTuple("Point", [("x", int), ("y", int)])

class Side(enum.Enum):
    LEFT = enum.auto()
    RIGHT = enum.auto()

@torch.jit.interface
class Shape:
    def area(self) -> int: ...

class Box:
    def __init__(self, corner: Point):
        self.corner = corner

    def area(self) -> int:
        return self.corner.x * self.corner.y

def _measure(shape: Shape):
    return shape.area()

def f(sizes: Any):
    if torch.jit.isinstance(sizes, List[int]):
        return _measure(Box(Point(sizes[0], y=sizes[1]))), [side.value for side in Side]
    return torch.ops.extension.measure(sizes)
"""

MODULE = """
class Scale(nn.Module):
    def __init__(self, by: float):
        super().__init__()
        self.weight = nn.Parameter(torch.full((3,), by))

    def forward(self, x):
        return F.dropout(x * self.weight, training=self.training)

class Model(torch.nn.Module):
    def __init__(self, depth=2):
        super(Model, self).__init__()
        self.layers = nn.ModuleList([Scale(2.0) for _ in range(depth)])
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        self.total += x.sum(0)
        return self.total.clone()
"""


@pytest.mark.parametrize("style", DOUBLES_X)
def test_every_way_of_writing_compiles(style):
    assert_same(compile_source(DOUBLES_X[style]).get_method("f")(X), X * 2)


@pytest.mark.parametrize(("line", "column", "message"), MISTAKES)
def test_a_mistake_shows_its_line_and_column(line, column, message):
    with pytest.raises(CompileError, match=message) as raised:
        compile_source(f"def f(x):\n    {line}\n")
    assert f"line 2, column {column}:" in str(raised.value)
    assert line in str(raised.value)


def test_an_indented_snippet_keeps_its_lines_and_columns():
    with pytest.raises(CompileError, match="line 3, column 16"):
        compile_source("\n    def f(x):\n        return y\n")


@pytest.mark.parametrize("message", WRONG_PROGRAMS)
def test_a_wrong_program_is_refused(message):
    with pytest.raises(CompileError, match=message):
        compile_source(WRONG_PROGRAMS[message])


@pytest.mark.parametrize("kind", TOO_COSTLY)
def test_a_short_text_cannot_cost_without_bound(kind):
    with pytest.raises(LimitError):
        compile_source(TOO_COSTLY[kind])


def test_unrolling_is_bounded_over_the_whole_text():
    loops = "for a in t:\n    for b in t:\n      for c in t: pass"
    functions = [f"def f{i}(t: Tuple[int, int, int, int, int]):\n  {loops}\n" for i in range(20)]
    previous = set_limits(graph_nodes=500)
    try:
        compile_source(functions[0])
        with pytest.raises(LimitError, match="graph_nodes"):
            compile_source("".join(functions))
    finally:
        set_limits(graph_nodes=previous.graph_nodes)


def test_declarations_and_an_extensions_operator():
    module = compile_source(DECLARATIONS)
    assert module.get_method("f")([2, 3]) == (6, [1, 2])
    assert module.unsupported_operators == ["extension::measure"]


def test_a_module_class_keeps_state():
    module = compile_source(MODULE)
    assert_same([module(X), module(X)], [X.sum(0) * 4, X.sum(0) * 8])


def test_many_early_returns_do_not_nest_without_bound():
    tests = "".join(f"  if n == {i}: return {i * i}\n" for i in range(120))
    method = compile_source(f"def f(n: int):\n{tests}  return -1").get_method("f")
    assert [method(n) for n in (0, 50, 119, 120)] == [0, 2500, 119**2, -1]
    assert max(node.blocks_from_graph_block for node in method.graph.walk()) < 20


def test_negative_zero_stays_apart_from_zero():
    method = compile_source("def f(): return 1.0 / 0.0, 1.0 / -0.0").get_method("f")
    assert method() == (np.inf, -np.inf)


def test_a_default_list_is_fresh_in_each_call():
    text = "def g(a: List[int] = []):\n  a.append(1)\n  return a\ndef f(): return g() + g()"
    assert compile_source(text).get_method("f")() == [1, 1]


@pytest.mark.parametrize(
    "expression",
    [
        "x[..., torch.tensor([2, 0])]",
        "x[None, ..., [1], None]",
        "x.view(-1), x.view(6), x.view(torch.int32), x.view(x.dtype), x.view(*(3, 2))",
        "0 < x.dim() <= 2 != 3",
        "[n * 2 for n in x.shape if n > 2]",
        "[a + b for a in range(2) for b in reversed(range(3))]",
        "sum(row.sum() for row in x)",
        "max(1, 5, 3), ~3, 7 // (x + 1)",
        "x.where(x > 2, -x), x.type(torch.int32)",
        "dict(a=1, b=2), list(zip([1, 2], 'ab'))",
    ],
)
def test_python_that_torch_refuses_keeps_pythons_meaning(expression):
    method = compile_source(f"def f(x): return {expression}").get_method("f")
    assert_same(method(X), eval(expression, {"torch": torch, "x": torch.from_numpy(X)}))
