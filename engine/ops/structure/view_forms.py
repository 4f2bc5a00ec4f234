"""The two other forms of a view operator: `name_copy` copies, and `name_` re-views in place."""

import ctypes
import math
from dataclasses import replace
from functools import partial
from typing import Any

from ...errors import UnsupportedOperatorError
from ...ir.dtypes import Tensor
from ...ir.operators import Operator, define, overloads_of
from ...ir.schema import Argument, FunctionSchema
from ...ir.types import TENSOR
from ..checks import check_allocation
from ..registry import op

# Each view operator, and how many of its overloads, from the first, have the form.
_COPYING = {
    "as_strided": 1,
    "diagonal": 1,
    "expand": 1,
    "narrow": 1,
    "permute": 1,
    "select": 1,
    "slice": 1,
    "split": 1,
    "split_with_sizes": 1,
    "squeeze": 3,
    "t": 1,
    "transpose": 1,
    "unbind": 1,
    "unfold": 1,
    "unsqueeze": 1,
    "view": 2,
    "view_as_complex": 1,
    "view_as_real": 1,
}
_IN_PLACE = {"squeeze": 3, "swapaxes": 1, "swapdims": 1, "t": 1, "transpose": 1, "unsqueeze": 1}
_CONTIGUITY_FLAGS = 0b11


def _viewing_overload(name: str, position: int) -> Operator:
    on_tensors = [o for o in overloads_of(f"aten::{name}") if o.schema.arguments[0].type is TENSOR]
    return on_tensors[position]


def _with_alias(view: Operator, name: str, alias: str | None) -> FunctionSchema:
    first, *rest = view.schema.arguments
    return replace(
        view.schema,
        name=f"aten::{name}",
        arguments=(replace(first, alias=alias), *rest),
        returns=(Argument("", view.schema.returns[0].type, alias=alias),),
    )


def _copying_form(name: str, position: int) -> Operator:
    view = _viewing_overload(name, position)

    def copy_of_view(*args: Any) -> Tensor | list[Tensor]:
        viewed = view.kernel(*args)
        return [part.copy() for part in viewed] if isinstance(viewed, list) else viewed.copy()

    schema = _with_alias(view, f"{name}_copy", None)
    return Operator(schema, copy_of_view, replace(view.effects, aliases=()))


class _ArrayFields(ctypes.Structure):
    """The start of `PyArrayObject`, which the ABI of NumPy 2 fixes."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("data", ctypes.c_void_p),
        ("geometry", ctypes.c_void_p * 3),  # the rank, the sizes and the strides
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


def _become(x: Tensor, view: Tensor) -> Tensor:
    """Give `x` the shape and strides of a view that starts at its first element.

    Python has no lasting way to do that and keep the array's identity, so `x` trades its geometry
    with a twin of the view, which then frees the old one.
    """
    twin = view.view()
    ours, theirs = (_ArrayFields.from_address(id(array)) for array in (x, twin))
    ours.geometry, theirs.geometry = tuple(theirs.geometry), tuple(ours.geometry)
    ours.flags = ours.flags & ~_CONTIGUITY_FLAGS | theirs.flags & _CONTIGUITY_FLAGS
    return x


def _in_place_form(name: str, position: int) -> Operator:
    view = _viewing_overload(name, position)

    def review(x: Tensor, *args: Any) -> Tensor:
        return _become(x, view.kernel(x, *args))

    return Operator(_with_alias(view, f"{name}_", "a!"), review, view.effects)


for _suffix, _form, _names in (
    ("_copy", _copying_form, _COPYING),
    ("_", _in_place_form, _IN_PLACE),
):
    for _name, _count in _names.items():
        for _position in range(_count):
            define(f"aten::{_name}{_suffix}", partial(_form, _name, _position))


@op("aten::alias_copy(Tensor self) -> Tensor")
def alias_copy(x: Tensor) -> Tensor:
    return x.copy()


@op("aten::resize_(Tensor(a!) self, int[] size, *, int? memory_format=None) -> Tensor(a!)")
def resize(x: Tensor, size: list[int], memory_format: int | None) -> Tensor:
    if x.flags.c_contiguous and x.size == math.prod(size):
        return _become(x, x.reshape(size))
    if x.size or not x.flags.owndata:
        raise UnsupportedOperatorError(
            "aten::resize_ can only reshape a contiguous tensor or grow a new empty one"
        )
    check_allocation(size, x.dtype)
    x.resize(size, refcheck=False)  # safe: no view can reach into empty memory
    return x


@op(
    "aten::resize_as_(Tensor(a!) self, Tensor the_template, *, int? memory_format=None)"
    " -> Tensor(a!)"
)
def resize_as(x: Tensor, template: Tensor, memory_format: int | None) -> Tensor:
    return resize(x, list(template.shape), memory_format)
