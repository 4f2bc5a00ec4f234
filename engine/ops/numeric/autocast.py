"""The casts that stand for an autocast block. A model sees only the CPU, so CUDA's do nothing."""

from typing import Any

from ...ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, Tensor, code_of_dtype
from ..dispatch import Aten
from ..registry import composite, op

_FLAGS = "Tensor(a) self, bool cuda_enabled, bool cpu_enabled"


@composite(
    f"aten::_autocast_to_reduced_precision({_FLAGS}, int cuda_dtype, int cpu_dtype) -> Tensor(a)"
)
def to_reduced(aten: Aten, x: Tensor, cuda: bool, cpu: bool, cuda_dtype: int, dtype: int) -> Any:
    return aten.to(x, dtype) if cpu and x.dtype == FLOAT32 else x


@composite(f"aten::_autocast_to_full_precision({_FLAGS}) -> Tensor(a)")
def to_full(aten: Aten, x: Tensor, cuda: bool, cpu: bool) -> Any:
    return aten.to(x, code_of_dtype(FLOAT32)) if cpu and x.dtype in (FLOAT16, BFLOAT16) else x


@op(
    "prim::AutocastMode(str device, bool enabled, int dtype, bool outer_enabled, int outer_dtype)"
    " -> (bool, int)"
)
def mode_inside(device: str, enabled: bool, dtype: int, *outer: Any) -> tuple[Any, ...]:
    """Whether the CPU autocasts inside a block, and to which dtype."""
    return (enabled, dtype) if device == "cpu" else outer
