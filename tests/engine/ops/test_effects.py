"""The optimiser trusts what operators declare, so every built-in one is held to it here."""

import copy
import random
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pytest

from jitserve.engine.errors import JitError
from jitserve.engine.ir.context import KernelContext
from jitserve.engine.ir.objects import is_instance
from jitserve.engine.ir.operators import Operator, all_operators
from jitserve.engine.ir.schema import parse_schema
from jitserve.engine.ir.types import TENSOR

from .samples import Guess, NoGuess

pytestmark = pytest.mark.filterwarnings("ignore")  # many of the guessed calls are nonsense

GUESSES = 150
CALLS_WANTED = 8


class Call(NamedTuple):
    operator: Operator
    before: list[Any]
    after: list[Any]
    results: list[Any]


def mentions_tensors(type_):
    return type_ is TENSOR or any(map(mentions_tensors, type_.contained))


def tensor_operators():
    return [
        operator
        for operator in all_operators()
        if operator.schema.name.startswith(("aten::", "prim::", "torchvision::"))
        and not (operator.takes_node or operator.effects.opaque)
        and any(
            mentions_tensors(a.type) for a in operator.schema.arguments + operator.schema.returns
        )
    ]


def run(operator, arguments):
    return KernelContext().call(operator, operator.kernel, arguments)


def valid_calls(operator):
    rng = random.Random(str(operator.schema))
    for _ in range(GUESSES):
        with suppress(JitError, NoGuess):
            arguments = copy.deepcopy(Guess(rng).arguments(operator.schema))
            yield Call(operator, copy.deepcopy(arguments), arguments, run(operator, arguments))


@cache
def all_calls():
    return [call for op in tensor_operators() for call in islice(valid_calls(op), CALLS_WANTED)]


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def contents(value):
    if isinstance(value, list | tuple):
        return [contents(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return repr(value)


def overlap(left, right):
    pairs = ((a, b) for a in arrays_in(left) for b in arrays_in(right))
    return any(a is b or np.shares_memory(a, b) for a, b in pairs)


def is_switched_off(call):
    operator = call.operator
    return not all(call.before[operator.schema.index_of(n)] for n in operator.effects.only_if)


def writes_undeclared(call):
    written = () if is_switched_off(call) else call.operator.written_inputs
    pairs = enumerate(zip(call.before, call.after, strict=True))
    return any(contents(old) != contents(new) for at, (old, new) in pairs if at not in written)


def aliases_undeclared(call):
    private = [x for at, x in enumerate(call.after) if at not in call.operator.aliased_inputs]
    is_same_list = any(x is y for x in private for y in call.results if isinstance(x, list))
    return is_same_list or overlap(private, call.results)


def results_overlap(call):
    arrays = arrays_in(call.results)
    shared = any(overlap(array, arrays[:at]) for at, array in enumerate(arrays))
    return shared and not call.operator.aliased_inputs


def keeps_state_undeclared(call):
    again = run(call.operator, copy.deepcopy(call.before))
    may_differ = call.operator.effects.random and not is_switched_off(call)
    return overlap(again, call.results) or not (
        may_differ or contents(again) == contents(call.results)
    )


def breaks_its_return_types(call):
    pairs = zip(call.results, call.operator.schema.returns, strict=True)
    return not all(is_instance(result, declared.type) for result, declared in pairs)


def gives_awkward_arrays(call):
    arrays = arrays_in(call.results)
    return any(min(x.strides, default=0) < 0 or not x.flags.writeable for x in arrays)


@pytest.mark.parametrize(
    "is_faulty",
    [
        writes_undeclared,
        aliases_undeclared,
        results_overlap,
        keeps_state_undeclared,
        breaks_its_return_types,
        gives_awkward_arrays,
    ],
)
def test_no_operator(is_faulty):
    faults = {str(call.operator.schema) for call in all_calls() if is_faulty(call)}
    assert not faults, "\n".join(sorted(faults))


def test_the_guesses_reach_nearly_every_operator():
    reached = {call.operator for call in all_calls()}
    assert len(reached) > 0.9 * len(tensor_operators())


@pytest.mark.parametrize(
    ("is_faulty", "kernel"),
    [
        (writes_undeclared, lambda x: np.multiply(x, x, out=x).copy()),
        (aliases_undeclared, lambda x: x.reshape(-1)),
        (keeps_state_undeclared, lambda x: np.random.default_rng().random(3)),
        (breaks_its_return_types, lambda x: x.sum()),
        (gives_awkward_arrays, lambda x: x.copy()[::-1]),
    ],
)
def test_a_faulty_kernel_is_caught(is_faulty, kernel):
    operator = Operator(parse_schema("test::faulty(Tensor self) -> Tensor"), kernel)
    assert any(map(is_faulty, valid_calls(operator)))
