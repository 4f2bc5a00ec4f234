"""A tensor as libtorch prints it, ending in a line such as `[ CPUFloatType{2,3} ]`."""

import math
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import BY_DTYPE, Tensor
from ...limits import check_limit

_LINE_WIDTH = 80
_MOST_BYTES_PER_ELEMENT = 16


class _Format(NamedTuple):
    width: int
    notation: str
    scale: float = 1.0

    def row(self, values: Tensor) -> str:
        scaled = (values / self.scale).tolist()
        return " ".join(f"{value:{self.width}{self.notation}}" for value in scaled)

    @property
    def scale_line(self) -> str:
        return "" if self.scale == 1 else f"{self.scale:.16g} *\n"


def format_tensor(tensor: Tensor) -> str:
    check_limit("allocation_bytes", tensor.size * _MOST_BYTES_PER_ELEMENT)
    values = tensor.real.astype(np.float64)
    sizes = ",".join(map(str, tensor.shape))
    return f"{_body(values)}[ CPU{BY_DTYPE[tensor.dtype].name}Type{{{sizes}}} ]"


def _body(values: Tensor) -> str:
    if values.size == 0:
        return ""
    if values.ndim == 0:
        return f"{values.item():g}\n"
    if values.ndim == 1:
        style = _choose_format(values)
        return style.scale_line + "".join(f"{style.row(row)}\n" for row in values[:, None])
    if values.ndim == 2:
        return _matrix(values, "")
    return "\n".join(
        f"({''.join(f'{i + 1},' for i in index)}.,.) = \n{_matrix(values[index], ' ')}"
        for index in np.ndindex(values.shape[:-2])
    )


def _matrix(values: Tensor, indent: str) -> str:
    style, columns = _choose_format(values), values.shape[1]
    step = (_LINE_WIDTH - len(indent)) // (style.width + 1)
    blocks = []
    for first in range(0, columns, step):
        last = min(first + step, columns)
        title = f"Columns {first + 1} to {last}{indent}" if columns > step else ""
        scale = style.scale_line and style.scale_line + indent
        row_break = "\n" + indent + " " * bool(scale)
        blocks.append(f"{title}{scale}{row_break.join(map(style.row, values[:, first:last]))}\n")
    return "\n".join(blocks)


def _choose_format(values: Tensor) -> _Format:
    finite = np.abs(values[np.isfinite(values)])
    low, high = (_digits(finite.min()), _digits(finite.max())) if finite.size else (1, 1)
    if (finite == np.ceil(finite)).all():
        return _Format(11, ".4e") if high > 9 else _Format(high + 1, "g")
    if high - low > 4:
        return _Format(11 + (max(abs(low), abs(high)) > 99), ".4e")
    if high > 5 or high < 0:
        return _Format(7, ".4f", 10.0 ** (high - 1))
    return _Format(max(high, 1) + 6, ".4f")


def _digits(magnitude: float) -> int:
    """How many digits come before the decimal point; negative for leading zeros after it."""
    return math.floor(math.log10(magnitude)) + 1 if magnitude else 1
