"""The `upsample_*` operators, and the `__interpolate` and `__upsample*` of older archives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...errors import ExecutionError
from ...ir.dtypes import FLOAT64, UINT8, Tensor
from ..checks import check_allocation, widened
from ..dispatch import Aten
from ..layouts import format_of_first
from ..registry import composite, op
from . import resampling
from .arrays import check_floating, check_rank_among
from .resampling import Filter, Resize, apply_taps, apply_taps_to_bytes

_SCALE_NAMES = {1: ["scales"], 2: ["scales_h", "scales_w"], 3: ["scales_d", "scales_h", "scales_w"]}
_LINEAR_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # and their ranks


def _resizes(
    x: Tensor, sizes: list[int], factors: Sequence[float | None], align_corners: bool = False
) -> list[tuple[int, Resize]]:
    """Each spatial axis with its change, from the last axis on."""
    rank = len(factors)
    check_rank_among("interpolation", x, rank + 2)
    if len(sizes) != rank or min(*sizes, *x.shape[2:]) < 1:
        raise ExecutionError(f"can't interpolate from size {list(x.shape[2:])} to size {sizes}")
    check_allocation((*x.shape[:2], *map(max, sizes, x.shape[2:])), x.dtype)
    return [
        (axis, Resize(x.shape[axis], sizes[axis], factors[axis], align_corners))
        for axis in range(-1, -rank - 1, -1)
    ]


def upsample_nearest(
    sources: Callable[[Resize], Tensor], x: Tensor, sizes: list[int], *factors: float | None
) -> Tensor:
    result = x
    # Torch's kernel for small images ignores a factor that keeps or doubles a size once rounded.
    snaps = sources is resampling.nearest and x.ndim == 4 and sum(sizes) <= 128
    for axis, resize in _resizes(x, sizes, factors):
        if snaps and resize.new in (resize.old, 2 * resize.old):
            resize = replace(resize, factor=None)
        result = result.take(sources(resize), axis)
    return result


def upsample_filtered(
    taps: Filter, x: Tensor, sizes: list[int], align_corners: bool, *factors: float | None
) -> Tensor:
    resizes, result = _resizes(x, sizes, factors, align_corners), widened(x)
    if x.dtype == UINT8 and x.ndim == 4:
        for axis, resize in resizes:
            taps_of_axis = resampling.linear if resize.old == resize.new else taps
            result = apply_taps_to_bytes(result, taps_of_axis(resize, FLOAT64), axis)
    else:
        check_floating("interpolation", x)
        for axis, resize in resizes:
            result = apply_taps(result, taps(resize, result.dtype), axis)
    return result.astype(x.dtype, copy=False)


def _scaled_sizes(aten: Aten, x: Any, factors: Sequence[float]) -> list[int]:
    if len(factors) != x.ndim - 2:
        raise ExecutionError(f"expected {x.ndim - 2} scale factors, but got {list(factors)}")
    return [
        aten.size(x, axis) * int(factor) if factor % 1 == 0 else math.floor(x.shape[axis] * factor)
        for axis, factor in enumerate(factors, 2)
    ]


def _by_size_or_factors(name: str, aten: Aten, x: Any, sizes: Any, *options: Any) -> Any:
    *alignment, factors = options
    if (sizes is None) == (factors is None):
        raise ExecutionError("must specify exactly one of output_size and scale_factors")
    if factors is None:
        return getattr(aten, name)(x, sizes, *alignment)
    return getattr(aten, name)(x, _scaled_sizes(aten, x, factors), *alignment, *factors)


def _register(name: str, rank: int, kernel: Callable[..., Tensor], alignment: str = "") -> None:
    scales = ", ".join(f"float? {scale}=None" for scale in _SCALE_NAMES[rank])
    op(
        f"aten::{name}(Tensor self, int[{rank}] output_size, {alignment}{scales}) -> Tensor",
        layout=format_of_first,
    )(kernel)
    composite(
        f"aten::{name}.vec(Tensor input, int[]? output_size, {alignment}float[]? scale_factors)"
        " -> Tensor"
    )(partial(_by_size_or_factors, name))


for _rank in (1, 2, 3):
    _register(f"upsample_nearest{_rank}d", _rank, partial(upsample_nearest, resampling.nearest))
    _register(
        f"_upsample_nearest_exact{_rank}d",
        _rank,
        partial(upsample_nearest, resampling.nearest_exact),
    )
for _name, _rank, _filter in [
    ("upsample_linear1d", 1, resampling.linear),
    ("upsample_bilinear2d", 2, resampling.linear),
    ("upsample_trilinear3d", 3, resampling.linear),
    ("upsample_bicubic2d", 2, resampling.cubic),
    ("_upsample_bilinear2d_aa", 2, resampling.antialiased_linear),
    ("_upsample_bicubic2d_aa", 2, resampling.antialiased_cubic),
    ("_upsample_lanczos2d_aa", 2, resampling.antialiased_lanczos),
]:
    _register(_name, _rank, partial(upsample_filtered, _filter), "bool align_corners, ")


def _for_each_axis(value: Any, x: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (x.ndim - 2)


_MODE = 'str mode="nearest", bool? align_corners=None'


@composite(
    *(
        f"aten::__interpolate{overload}(Tensor input, {size}? size=None, "
        f"{factor}? scale_factor=None, {_MODE}, bool? recompute_scale_factor=None, "
        "bool antialias=False) -> Tensor"
        for overload, size, factor in [
            (".scale_list", "int", "float[]"),
            (".size_list_scale_list", "int[]", "float[]"),
            ("", "int", "float"),
            (".size_list", "int[]", "float"),
        ]
    ),
    f"aten::__upsample(Tensor input, int? size=None, int? scale_factor=None, {_MODE}) -> Tensor",
    f"aten::__upsample.size_list(Tensor input, int[]? size=None, int? scale_factor=None, {_MODE})"
    " -> Tensor",
)
def interpolate(
    aten: Aten,
    x: Any,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    check_rank_among("interpolation", x, 3, 4, 5)
    rank, factors = x.ndim - 2, []
    if size is not None:
        sizes = _for_each_axis(size, x)
    elif scale_factor is not None:
        sizes = _scaled_sizes(aten, x, _for_each_axis(scale_factor, x))
        if recompute_scale_factor is False:  # unlike `F.interpolate`, this recomputes by default
            factors = _for_each_axis(scale_factor, x)
    else:
        raise ExecutionError("either size or scale_factor should be defined")
    if _LINEAR_MODES.get(mode) == rank:
        name = f"_upsample_{mode}{rank}d_aa" if antialias else f"upsample_{mode}{rank}d"
        return getattr(aten, name)(x, sizes, bool(align_corners), *factors)
    if mode == "area":
        return getattr(aten, f"adaptive_avg_pool{rank}d")(x, sizes)
    if mode == "nearest":
        return getattr(aten, f"upsample_nearest{rank}d")(x, sizes, *factors)
    raise ExecutionError(f"interpolation mode {mode!r} does not take a {x.ndim}D input")


@composite(
    "aten::__upsample_nearest(Tensor input, int? size=None, int? scale_factor=None) -> Tensor",
    "aten::__upsample_nearest.size_list(Tensor input, int[]? size=None, int? scale_factor=None)"
    " -> Tensor",
)
def legacy_upsample_nearest(aten: Aten, x: Any, size: Any, scale_factor: Any) -> Any:
    return interpolate(aten, x, size, scale_factor, "nearest", None)


@composite(
    *(
        f"aten::__upsample_bilinear{overload}(Tensor input, {size}? size=None, "
        f"{factor}? scale_factor=None) -> Tensor"
        for overload, size, factor in [
            ("", "int", "int"),
            (".size_list", "int[]", "int"),
            (".scale_list", "int", "int[]"),
            (".size_list_scale_list", "int[]", "int[]"),
        ]
    )
)
def legacy_upsample_bilinear(aten: Aten, x: Any, size: Any, scale_factor: Any) -> Any:
    return interpolate(aten, x, size, scale_factor, "bilinear", True)
