"""Questions about a tensor that do not read its elements."""

from operator import attrgetter
from typing import Any

from ...errors import ExecutionError
from ...ir.dtypes import Tensor, code_of_dtype, dtype_of_code, is_complex, is_floating
from ...ir.objects import CPU
from ...ir.operators import Effects
from .. import promotion
from ..registry import op
from .memory import CONTIGUOUS, has_format

_READS_STRIDES = Effects(layout_sensitive=True)


def _axis(tensor: Tensor, dim: int) -> int:
    if not -tensor.ndim <= dim < tensor.ndim:
        raise ExecutionError(f"Dimension {dim} is out of range for a {tensor.ndim}-d tensor")
    return dim


@op(
    "aten::size.int(Tensor self, int dim) -> int", "aten::sym_size.int(Tensor self, int dim) -> int"
)
def size(tensor: Tensor, dim: int) -> int:
    length: int = tensor.shape[_axis(tensor, dim)]
    return length


@op(
    "aten::size(Tensor self) -> int[]",
    "aten::sym_size(Tensor self) -> int[]",
    expression="[*{0}.shape]",
)
def sizes(tensor: Tensor) -> list[int]:
    return list(tensor.shape)


@op("aten::len.Tensor(Tensor t) -> int")
def length(tensor: Tensor) -> int:
    if tensor.ndim == 0:
        raise ExecutionError("len() of a 0-d tensor")
    return len(tensor)


@op("aten::stride.int(Tensor self, int dim) -> int", effects=_READS_STRIDES)
def stride(tensor: Tensor, dim: int) -> int:
    return strides(tensor)[_axis(tensor, dim)]


@op("aten::stride(Tensor self) -> int[]", effects=_READS_STRIDES)
def strides(tensor: Tensor) -> list[int]:
    return [step // tensor.itemsize for step in tensor.strides]


@op(
    "aten::is_contiguous(Tensor self) -> bool",
    "aten::is_contiguous.memory_format(Tensor self, int memory_format) -> bool",
    effects=_READS_STRIDES,
)
def is_contiguous(tensor: Tensor, memory_format: int = CONTIGUOUS) -> bool:
    return has_format(tensor, memory_format)


for _schema, _attribute in (
    ("aten::dim(Tensor self)", "ndim"),
    ("aten::numel(Tensor self)", "size"),
    ("aten::sym_numel(Tensor self)", "size"),
    ("aten::element_size(Tensor self)", "itemsize"),
    ("prim::itemsize(Tensor a)", "itemsize"),
    ("prim::nbytes(Tensor a)", "nbytes"),
):
    op(f"{_schema} -> int", expression=f"{{0}}.{_attribute}")(attrgetter(_attribute))


@op("prim::dtype(Tensor a) -> int")
def dtype_code(tensor: Tensor) -> int:
    return code_of_dtype(tensor.dtype)


@op("aten::is_floating_point(Tensor self) -> bool")
def is_floating_point(tensor: Tensor) -> bool:
    return is_floating(tensor.dtype)


@op("aten::is_complex(Tensor self) -> bool")
def has_complex_dtype(tensor: Tensor) -> bool:
    return is_complex(tensor.dtype)


@op("aten::is_signed(Tensor self) -> bool")
def is_signed(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "ub"


@op("aten::is_same_size(Tensor self, Tensor other) -> bool")
def is_same_size(left: Tensor, right: Tensor) -> bool:
    return left.shape == right.shape


def _always(schema: str, answer: Any) -> None:
    """Every tensor here is dense, on the CPU and outside autograd."""
    op(schema)(lambda tensor: answer)


_always("prim::device(Tensor a) -> Device", CPU)
_always("prim::layout(Tensor a) -> int", 0)
_always("prim::name(Tensor a) -> str?", None)
_always("prim::is_cpu(Tensor a) -> bool", True)
_always("prim::requires_grad(Tensor a) -> bool", False)
_always("aten::get_device(Tensor self) -> int", -1)
_always("aten::is_leaf(Tensor self) -> bool", True)
for _name in ("cuda", "ipu", "maia", "meta", "mps", "mtia", "vulkan", "xla", "xpu"):
    _always(f"prim::is_{_name}(Tensor a) -> bool", False)
for _name in ("mkldnn", "sparse", "sparse_csr"):
    _always(f"prim::is_{_name}(Tensor a) -> bool", False)
for _name in ("is_conj", "is_neg", "is_inference", "retains_grad"):
    _always(f"aten::{_name}(Tensor self) -> bool", False)


@op(
    "aten::result_type.Tensor(Tensor tensor, Tensor other) -> int",
    "aten::result_type.Scalar(Tensor tensor, Scalar other) -> int",
    "aten::result_type.Scalar_Tensor(Scalar scalar, Tensor tensor) -> int",
    "aten::result_type.Scalar_Scalar(Scalar scalar1, Scalar scalar2) -> int",
)
def result_type(left: Any, right: Any) -> int:
    return code_of_dtype(promotion.result_type(left, right))


@op("aten::promote_types(int type1, int type2) -> int")
def promote_types(left: int, right: int) -> int:
    return code_of_dtype(promotion.promote_types(dtype_of_code(left), dtype_of_code(right)))


@op("aten::can_cast(int from_, int to) -> bool")
def can_cast(source: int, target: int) -> bool:
    return promotion.can_cast(dtype_of_code(source), dtype_of_code(target))


@op("aten::is_pinned(Tensor self, Device? device=None) -> bool")
def is_pinned(tensor: Tensor, device: Any) -> bool:
    return False
