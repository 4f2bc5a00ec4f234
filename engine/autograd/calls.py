"""Puts the calls of one operator node on the run's tape."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..ir import Node
from ..ir.context import KernelContext
from ..ir.dtypes import Tensor
from ..ir.operators import Operator, match_operator
from ..ir.refusal import Refusal, require
from ..ir.types import TENSOR, Type, unshaped
from ..prims.lower.calls import leaves, mapped
from ..prims.term import Term
from ..prims.views import reshape
from .closed_forms import CLOSED_FORMS
from .formulas import Formula, Trivial
from .lowering import TrackingLowering, passes_gradients
from .stand_ins import stand_in_for
from .steps import Step
from .tape import Tape, as_handle, is_differentiable, start_tape
from .unrolling import unrolled
from .variants import Compiler

_FORMULAS_KEPT = 16
_UPDATING = (
    *("aten::index_add", "aten::index_copy", "aten::index_fill", "aten::index_put", "aten::put"),
    *("aten::index_reduce", "aten::scatter", "aten::masked_scatter", "aten::slice_scatter"),
)
_TENSOR, _INT = object(), object()


class Taping(NamedTuple):
    """Goes with the plans of a method that takes gradients."""

    compiler: Compiler | None  # of gradients

    def operator(self, node: Node) -> Callable[..., Any] | None:
        """What runs in place of the node's kernel, with the context first."""
        if node.kind == "prim::StartTape":
            return start_tape
        return TapedOperator(node, self.compiler) if _is_taped(node) else None


def _is_taped(node: Node) -> bool:
    """Whether it may write a tensor, or make one that has a gradient. Containers only hold them."""
    operator = node.operator
    schema = operator.schema
    if any(_names_tensor(schema.arguments[i].type) for i in operator.written_inputs):
        return True
    takes, gives = (
        any(_names_tensor(entry.type) for entry in entries)
        for entries in (schema.arguments, schema.returns)
    )
    return takes and gives and not operator.effects.tracks and passes_gradients(schema.name)


def _names_tensor(type_: Type) -> bool:
    return type_ == TENSOR or any(map(_names_tensor, type_.contained))


class TapedOperator:
    """Stands for the node's kernel, but always takes the context."""

    def __init__(self, node: Node, compiler: Compiler | None) -> None:
        operator = node.operator
        self._name, self._kernel, self._compiler = node.kind, node.kernel, compiler
        self._takes_context = operator.takes_context
        self._written = operator.written_inputs if node.written_inputs else ()
        self._may_view = bool(operator.aliased_inputs) and not self._written
        self._pure = _pure_form(node) if self._written else operator
        self._arity = len(self._pure.schema.arguments)
        self._stand_in = stand_in_for(self._pure)
        self._lower = partial(_lowered, self._pure)
        self._formulas: dict[Hashable, Formula] = {}

    def __call__(self, context: KernelContext, *arguments: Any) -> Any:
        tape: Tape = context.tape
        before = self._before_writes(context, arguments) if self._written else arguments
        result = self._kernel(*[context] * self._takes_context, *arguments)
        if not context.grad_enabled:
            return result
        if not (self._may_view or self._written):
            result = mapped(as_handle, result)
        elif type(result) is np.ndarray and not any(result is x for x in leaves(arguments)):
            result = as_handle(result)
        outputs = [result] if type(result) is np.ndarray else list(leaves(result))
        targets = [arguments[place] for place in self._written]
        is_same = result is arguments[0] and not targets  # as from `contiguous`
        if is_same or not any(map(is_differentiable, outputs)):
            return result
        if (step := self._step_for(tape, before[: self._arity], result, outputs)) is None:
            return result
        given = [x for x in leaves(arguments) if type(x) is np.ndarray] if self._may_view else []
        viewed = [_viewed_by(output, given, place) for place, output in enumerate(outputs)]
        if any(x is None for x in viewed):
            tape.keep_arguments(step)
        else:  # the gradient needs only their shapes, so a later write does no harm
            step.arguments = [x if type(x) is int else x.view() for x in step.arguments]
        for place, output in enumerate(outputs):
            if not is_differentiable(output) or output is viewed[place]:
                continue
            # An operator such as `unsqueeze_` changes no element.
            if any(output is x for x in targets) and 0 not in self._pure.aliased_inputs:
                tape.write(output, step.output(place), self._formula_of)
            else:
                tape.bind(output, step.output(place), viewed[place])
        return result

    def _before_writes(self, context: KernelContext, arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments, with a copy for each that the call is about to change."""
        tape: Tape = context.tape
        written = leaves([arguments[place] for place in self._written])
        targets = [x for x in written if type(x) is np.ndarray]
        for target in targets:
            tape.before_write(target)
        if not context.grad_enabled or not any(map(is_differentiable, targets)):
            return arguments

        def kept(x: Any) -> Any:
            if type(x) is not np.ndarray or not any(np.may_share_memory(x, t) for t in targets):
                return x
            tape.bind(twin := x.copy(), tape.variable_of(x))
            return twin

        return list(mapped(kept, list(arguments)))

    def _step_for(
        self, tape: Tape, arguments: Sequence[Any], result: Any, outputs: list[Any]
    ) -> Step | None:
        call = self._stand_in and self._stand_in(result, *arguments)
        function, arguments = call or (self._lower, arguments)
        flat: list[Any] = []
        template = _template_of(arguments, flat)
        if not any(map(is_differentiable, flat)):
            return None
        inputs = [tape.variable_of(x) for x in flat]
        if self._name.endswith("_as"):  # the other tensor gives only its sizes or its dtype
            inputs[1:] = [None] * (len(inputs) - 1)
        formula = self._trivial(flat, outputs) or self._formula_of(function, flat, template)
        return Step(formula, flat, inputs)

    def _trivial(self, flat: list[Any], outputs: list[Any]) -> Formula | None:
        """As for a molecule of one atom, which has no pairs."""
        tensors = [x for x in (*flat, *outputs) if type(x) is np.ndarray]
        if all(x.size for x in tensors):
            return None
        if self._name.startswith(_UPDATING) and flat[0].shape == outputs[0].shape:
            return Trivial(len(flat), [0])
        has_values = (any(x.size for x in filter(is_differentiable, xs)) for xs in (flat, outputs))
        return None if all(has_values) else Trivial(len(flat), [None] * len(outputs))

    def _formula_of(
        self, function: Callable[..., Any], flat: Sequence[Any], template: Any = None
    ) -> Formula:
        key = function, template, *[(x.dtype, x.ndim) for x in flat if type(x) is not int]
        if (formula := self._formulas.get(key)) is None:
            if len(self._formulas) >= _FORMULAS_KEPT:
                self._formulas = {}
            build = function if template is None else partial(_built, function, template)
            formula = self._formulas[key] = Formula(self._name, build, self._compiler)
        return formula


def _viewed_by(output: Any, tensors: list[Tensor], place: int) -> Tensor | None:
    """Of several, such as those of `broadcast_tensors`, the one at the output's own place."""
    for x in (*tensors[place : place + 1], *tensors):
        if type(output) is np.ndarray and (x is output or np.may_share_memory(x, output)):
            return x
    return None


def _pure_form(node: Node) -> Operator:
    """An in-place operator that has none stands for itself, and so has no lowering."""
    operator, types = node.operator, tuple(unshaped(value.type) for value in node.inputs)
    return operator.pure_form or match_operator(node.kind.removesuffix("_"), types) or operator


def _template_of(arguments: Sequence[Any], flat: list[Any]) -> tuple[Any, ...]:
    """Moves the tensors and ints to `flat`. The rest is part of the formula."""
    template: list[Any] = []
    for x in arguments:
        if type(x) is int or isinstance(x, np.ndarray):
            flat.append(x)
            template.append(_INT if type(x) is int else _TENSOR)
        elif type(x) in (list, tuple):
            template.append(_template_of(x, flat))
        else:
            template.append(x if isinstance(x, Hashable) else None)
    return tuple(template)


def _built(function: Callable[..., Any], template: Any, flat: Sequence[Any]) -> list[Term | None]:
    remaining = iter(flat)

    def filled(held: Any) -> Any:
        if type(held) is tuple:
            return list(map(filled, held))
        return next(remaining) if held is _TENSOR or held is _INT else held

    return list(leaves(function(*filled(template))))


def _lowered(operator: Operator, *arguments: Any) -> Any:
    if closed_form := CLOSED_FORMS.get(operator.schema.name):
        return closed_form(*arguments)
    require(not operator.written_inputs or operator.effects.only_if, "it has no pure form")
    try:
        results = list(leaves(TrackingLowering().call(operator, arguments)))
    except Refusal:
        if not any(isinstance(x, Term) and not x.ndim for x in leaves(arguments)):
            raise
        # Torch lets a tensor without axes be indexed as if it had one, which no rule knows of.
        return _lowered(operator, *mapped(_at_least_1d, arguments))
    without_loops = iter(unrolled([x for x in results if isinstance(x, Term)]))
    return [next(without_loops) if isinstance(x, Term) else x for x in results]


def _at_least_1d(held: Any) -> Any:
    return reshape(held, held.shape or [1]) if isinstance(held, Term) else held
