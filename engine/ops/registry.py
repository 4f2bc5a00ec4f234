"""The decorators that put a kernel in the operator registry, beside its schemas and effects."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..errors import ExecutionError
from ..ir.dtypes import Tensor
from ..ir.operators import NO_EFFECTS, Effects, Kernel, Layout, Operator, define
from ..ir.schema import Argument, parse_schema
from ..ir.types import TENSOR
from .dispatch import aten
from .laying_out import laying_out
from .layouts import contiguous, elementwise
from .promotion import can_cast

F = TypeVar("F", bound=Callable[..., Any])


def op(
    *schemas: str,
    effects: Effects = NO_EFFECTS,
    inplace: bool | str = False,
    out: bool | tuple[str, ...] = False,
    decomposition: Kernel | None = None,
    takes_context: bool = False,
    takes_node: bool = False,
    expression: str | None = None,
    layout: Layout | None = contiguous,
) -> Callable[[F], F]:
    """Register a kernel under each schema. The first overload that matches a call wins.

    `inplace` also derives `name_`, or the operator that it names. `out` also derives the form
    with a trailing `out=` argument, or with one argument of each given name. `layout` is the rule
    for fresh results; a kernel that may return a view, or that has none, answers for its own.
    """

    def register(kernel: F) -> F:
        @cache
        def build(text: str) -> Operator:
            schema = parse_schema(text)
            bare = Operator(
                schema, kernel, effects, decomposition, None, takes_context, takes_node, expression
            )
            if layout is None or not _makes_tensors(bare):
                return bare
            return replace(bare, kernel=laying_out(kernel, layout), layout=layout)

        for text in schemas:
            kind = text.partition("(")[0].partition(".")[0]
            pure = partial(build, text)
            define(kind, pure)
            if inplace and text.partition("(")[2].startswith("Tensor"):
                name = f"{kind}_" if inplace is True else inplace
                define(name, partial(_inplace_form, pure, kernel, name))
            if out:
                define(kind, partial(_out_form, pure, kernel, ("out",) if out is True else out))
        return kernel

    return register


pointwise = partial(op, layout=elementwise)


def _makes_tensors(operator: Operator) -> bool:
    types = [result.type for result in operator.schema.returns]
    has_tensors = any(TENSOR in (type_, *type_.contained) for type_ in types)
    shares = any(result.alias for result in operator.schema.returns) or operator.effects.aliases
    return has_tensors and not (shares or operator.takes_node)


def composite(*schemas: str, layout: Layout | None = None, **options: Any) -> Callable[[F], F]:
    """Register an operator that is written in terms of others, through its first argument.

    That argument is `aten`: on NumPy it calls the kernels, and for a backend it records nodes.
    So the body may read a tensor's `dtype` and `ndim` and do `+ - * //` on `aten.size(x, d)`,
    but must not call NumPy. Reading `shape`, or branching on a size, works for static shapes only.
    Without a `layout`, the result lies as the last of those operators leaves it.
    """

    def register(decomposition: F) -> F:
        op(*schemas, decomposition=decomposition, layout=layout, **options)(
            partial(decomposition, aten)
        )
        return decomposition

    return register


def check_storable(result: Tensor, target: Tensor) -> None:
    """Refuse, as torch does, a result that an in-place operator could not leave in `target`."""
    if result.shape != target.shape:
        raise ExecutionError(
            f"output with shape {list(target.shape)} doesn't match "
            f"the broadcast shape {list(result.shape)}"
        )
    if not can_cast(result.dtype, target.dtype):
        raise ExecutionError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )


def check_writable(target: Tensor) -> None:
    if 0 in target.strides and target.size:
        axes = zip(target.shape, target.strides, strict=True)
        if any(size > 1 and stride == 0 for size, stride in axes):
            raise ExecutionError(
                "more than one element of the written-to tensor refers to a single memory location"
            )
    if not target.flags.writeable:
        raise ExecutionError("the model writes in place to an array that is read-only")


def check_no_partial_overlap(target: Tensor, source: Any) -> None:
    """Like torch, look only at dense tensors: for those, bounds tell whether elements overlap."""
    if type(source) is not np.ndarray or (source.base is None and target.base is None):
        return
    if not (np.may_share_memory(target, source) and target.flags.forc and source.flags.forc):
        return
    if byte_bounds(target) == byte_bounds(source):
        is_refused = target.flags.c_contiguous != source.flags.c_contiguous
    else:  # a slice of columns may be dense only here, where a backend chose another order
        is_refused = target.flags.c_contiguous
    if is_refused:
        raise ExecutionError(
            "some elements of the input tensor and the written-to tensor refer to a single "
            "memory location; clone() the input first"
        )


def _store(result: Tensor, target: Tensor) -> Tensor:
    if result is not target:
        check_storable(result, target)
        check_writable(target)
        np.copyto(target, result, casting="unsafe")
    return target


def _store_resizing(result: Tensor, target: Tensor) -> Tensor:
    if target.shape != result.shape and target.flags.owndata and target.size == 0:
        target.resize(result.shape, refcheck=False)  # safe: no view can reach into empty memory
    return _store(result, target)


def _inplace_form(build: Callable[[], Operator], kernel: Kernel, name: str) -> Operator:
    pure = build()
    position = int(pure.takes_context)
    first, *rest = pure.schema.arguments
    schema = replace(
        pure.schema,
        name=name,
        arguments=(replace(first, alias="a!"), *rest),
        returns=(Argument("", TENSOR, alias="a!"),),
    )

    def run(*args: Any) -> Tensor:
        target = args[position]
        for source in args[position + 1 :]:
            check_no_partial_overlap(target, source)
        return _store(kernel(*args), target)

    return Operator(schema, run, pure.effects, pure_form=pure, takes_context=pure.takes_context)


def _out_form(build: Callable[[], Operator], kernel: Kernel, names: tuple[str, ...]) -> Operator:
    pure = build()
    count = len(names)
    targets = tuple(
        Argument(name, TENSOR, kwarg_only=True, alias=f"{letter}!")
        for name, letter in zip(names, "wxyz", strict=False)
    )
    schema = replace(
        pure.schema,
        overload_name=f"{pure.schema.overload_name}_out".lstrip("_"),
        arguments=pure.schema.arguments + targets,
        returns=tuple(Argument("", TENSOR, alias=target.alias) for target in targets),
    )

    def run(*args: Any) -> Any:
        result = kernel(*args[:-count])
        if count == 1:
            return _store_resizing(result, args[-1])
        return tuple(map(_store_resizing, result, args[-count:]))

    effects = replace(pure.effects, only_if=())
    return Operator(schema, run, effects, pure_form=pure, takes_context=pure.takes_context)
