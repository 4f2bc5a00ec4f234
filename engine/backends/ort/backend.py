"""The backend as the runtime sees it. Only `compile` loads ONNX or ONNX Runtime."""

from ...ir import Graph, Node
from ..protocol import CompiledGroup
from .estimate import estimate_seconds
from .lowering import has_rule, lower_group, refusal_of


class OrtBackend:
    """With `int8`, products with large constant matrices trade some accuracy for speed."""

    name = "onnxruntime"

    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8

    def lowers(self, kind: str) -> bool:
        return has_rule(kind)

    def refusal(self, node: Node) -> str | None:
        return refusal_of(node)

    def estimate(self, group: Graph) -> float:
        return estimate_seconds(group, self.int8)

    def compile(self, group: Graph) -> CompiledGroup:
        from .compiled import OrtGroup

        return OrtGroup(lower_group(group), self.int8)
