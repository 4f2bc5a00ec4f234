"""Valid inputs of each format, for the fuzzers to damage."""

import json
import zipfile
from pathlib import Path

import msgspec

from jitserve.engine import compile_source
from tests.engine.frontend.archives import archive, entries_of, integer, tensor, text, zipped

_HEADER = "def forward(x: Tensor, n: int):\n"
_BODIES = [
    """
    total = 0.5
    for i, row in enumerate(x):
        if i > n or not bool(row.sum() > 0):
            continue
        while total < 4:
            total *= 2.0
    return x * total, [k ** 2 for k in range(n) if k != 1]""",
    """
    y = torch.softmax(x @ x.t(), dim=-1).relu() + x.mean(1, keepdim=True)
    y[0, 1:] += 2
    z = torch.cat([y, x], 1).as_strided([2, 2], [1, 3], 1).expand(n, 2, 2)
    return F.pad(z, [1, 1]).to(torch.float64).view(-1)[::2]""",
    """
    table: Dict[str, Optional[Tuple[int, float]]] = {"a": (1, 2.0), "b": None}
    entry = table.get("a")
    assert entry is not None, "missing {}".format(n)
    first, *rest = entry
    return f"{first}:{rest}".upper().split(":")[-1], len(table) << n""",
    """
    image = x.reshape(1, 1, 2, 3).repeat(1, 2, 2, 2)
    image = F.max_pool2d(torch.conv2d(image, torch.ones(2, 2, 3, 3), None, [1, 1], [1, 1]), 2)
    return F.layer_norm(image, [3]).permute(0, 2, 3, 1).topk(1)""",
]
_CLASSES = """
class Point(NamedTuple):
    x: Tensor
    scale: float = 1.5

class Colour(Enum):
    RED = 1

class Box:
    def __init__(self, n: int):
        self.items = [n]
    def __enter__(self):
        return self
    def __exit__(self, a: Any, b: Any, c: Any):
        self.items.append(0)

def scaled(point: Point, by: Union[int, str] = 2):
    return point.x * by if isinstance(by, int) else point.x

def forward(x: Tensor, n: int):
    with Box(n) as box:
        future = torch.jit.fork(scaled, Point(x), box.items[0])
    return torch.jit.wait(future), Colour.RED.value, box
"""
_MEMBERS = """
__parameters__ = ["weight", ]
weight : Tensor
table : Dict[str, List[int]]
pair : Tuple[Optional[float], str]
def forward(self: __torch__.M, x: Tensor, n: int) -> Tuple[Tensor, int]:
  _0 = torch.append(self.table["a"], n)
  for i in range(n):
    x = torch.add(x, self.weight, alpha=i)
  return (x, torch.len(_0))
"""
_ATTRIBUTES = {
    "weight": tensor(0, [2, 3], [3, 1]),
    "table": b"}q\x01(" + text("a") + b"](" + integer(1) + b"K\x02eu",
    "pair": b"G?\xf8\x00\x00\x00\x00\x00\x00" + text("b") + b"\x86",
}
ARCHIVE = archive(_MEMBERS, _ATTRIBUTES)
ENTRIES = entries_of(ARCHIVE)

CONFIG = b"""
name: "model"  # a comment
platform: 'pytorch_libtorch'
max_batch_size: 0x8
input [{ name: "x" data_type: TYPE_FP32 dims: [-1, 3] reshape: { shape: [3] } }]
output { name: "OUTPUT__0", data_type: TYPE_INT64, dims: 1, label_filename: "a\\n\\x41" }
version_policy: { specific: { versions: [1, 3] } }
dynamic_batching { preferred_batch_size: [4] default_queue_policy < max_queue_size: 5 > }
parameters: { key: "INFERENCE_MODE" value: { string_value: "true" } }
model_warmup [{ batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 zero_data: true } } }]
"""
SERVED = """
def forward(x: Tensor):
    return x + 1

def mixed(x: List[Tensor], y: Dict[int, Optional[float]],
          z: Union[str, Tuple[bool, complex]], w: Any = None):
    return x, y, z, w
"""


def sources():
    return [source.encode() for source in (*(_HEADER + body for body in _BODIES), _CLASSES)]


def graphs():
    """The specifications of the passes, and plans with their guards and fusion groups."""
    specs = sorted(Path(__file__).parents[1].glob("engine/passes/specs/*.ir"))
    cases = [case for spec in specs for case in spec.read_text().split("\n\n") if "graph(" in case]
    compiled = [str(compile_source(_HEADER + body).forward.graph) for body in _BODIES]
    return [graph.encode() for graph in (*cases, *compiled * 8)]


def archives():
    return [ARCHIVE, zipped(ENTRIES, compression=zipfile.ZIP_DEFLATED)]


def requests():
    """The first line of each is its path."""
    typed = {"dtype": "int16", "shape": [2], "data": [1, -2]}
    packed = typed | {"data": b"\x01\x00\x02\x00"}
    rest = [{"1": "NaN", "2": None}, [True, {"real": 1, "imag": 2.5}]]
    triton = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1.5, 2]}
    bodies = {
        "/v1/modules/m/methods/forward/run": {"stack": [[[1.5, 2e3]]], "version": 1},
        "/v1/modules/m/methods/mixed/run": {"stack": [[typed], *rest], "kwargs": {"w": [typed]}},
        "/v1/modules/m/methods/forward/run-async": {"kwargs": {"x": typed}, "timeout": 60},
        "/v2/models/m/infer": {"id": "a", "inputs": [triton], "parameters": {"priority": 1}},
        "/predictions/m": {"instances": [{"data": [1.0, 2.0]}]},
    }
    encoded = [(path, json.dumps(body).encode()) for path, body in bodies.items()]
    binary = msgspec.msgpack.encode({"stack": [[packed], *rest]})
    encoded.append(("/v1/modules/m/methods/mixed/run", binary))
    return [path.encode() + b"\n" + body for path, body in encoded]
