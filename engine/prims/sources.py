"""The terms that have no operands: inputs, weights and positions. `term.py` has literals."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ..ir.dtypes import INT64, DType, Tensor
from ..ir.refusal import require
from ..ir.sizes import Shape, Size
from .elementwise import DTYPES
from .term import Primitive, Signature, Term

_SMALL_BYTES = 256  # such constants are told apart by content


@dataclass(frozen=True)
class Parameter(Primitive):
    """The group's input at `position`. A script float comes as a float64 without axes."""

    is_input: ClassVar[bool] = True
    position: int
    dtype: DType
    shape: Shape

    def infer(self) -> Signature:
        require(self.dtype in DTYPES, f"there is no compiled arithmetic on {self.dtype}")
        return self.dtype, self.shape


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Primitive):
    array: Tensor

    def infer(self) -> Signature:
        require(type(self.array) is np.ndarray, "it takes a quantized or nested tensor")
        require(
            self.array.dtype in DTYPES, f"there is no compiled arithmetic on {self.array.dtype}"
        )
        return self.array.dtype, self.array.shape

    def evaluate(self) -> Tensor:
        return self.array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return self._spelling

    @cached_property
    def _spelling(self) -> str:
        array = self.array
        is_small = array.nbytes <= _SMALL_BYTES
        contents = array.tobytes().hex() if is_small else (array.ctypes.data, array.strides)
        return f"Constant({array.dtype.name}, {array.shape}, {contents})"


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2 and so on."""

    count: Size

    def infer(self) -> Signature:
        require(self.count >= 1, "a tensor is empty")
        return INT64, (self.count,)

    def evaluate(self) -> Tensor:
        assert isinstance(self.count, int)
        return np.arange(self.count)


def constant(array: Tensor) -> Term:
    return Constant(array)()


def iota(count: Size) -> Term:
    return Iota(count)()
