"""The inputs of a loop's group: what stands for each in the trace, and how a call supplies it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...ir.conditions import Conditions
from ...ir.dtypes import FLOAT64
from ...ir.refusal import require
from ...ir.sizes import Size
from ...prims.computation import FloatPort, Input, Layout, TensorPort
from ...prims.lower import Number
from ...prims.sources import Parameter
from ...prims.term import Term
from ..guards import same_value
from ..profiles import Profile

Getter = Callable[[Sequence[Any]], Any]  # takes the group's inputs


def item_of(get: Getter, place: int) -> Getter:
    return lambda inputs: get(inputs)[place]


class Ports:
    def __init__(self, conditions: Conditions, is_dynamic: bool) -> None:
        self.ports: list[Input] = []
        self.origins: dict[Term, Getter] = {}  # of the tensors
        self._conditions, self._is_dynamic = conditions, is_dynamic
        self._layouts: dict[Term, Layout | None] = {}
        self._getters: list[Getter] = []
        self._checks: list[Callable[[Sequence[Any]], bool]] = []
        self._lists: list[Getter] = []

    def arguments_for(self, inputs: Sequence[Any]) -> list[Any] | None:
        """None if the inputs are not like those that were traced."""
        if not all(check(inputs) for check in self._checks):
            return None
        is_shared = len({id(get(inputs)) for get in self._lists}) < len(self._lists)
        return None if is_shared else [get(inputs) for get in self._getters]

    def can_write(self, inputs: Sequence[Any], targets: Collection[Term]) -> bool:
        tensors = {term: get(inputs) for term, get in self.origins.items()} if targets else {}
        pairs = ((tensors[x], other) for x in targets for y, other in tensors.items() if y is not x)
        is_writable = all(
            tensors[x].flags.writeable and Layout.of(tensors[x]).is_dense for x in targets
        )
        return is_writable and not any(np.may_share_memory(*pair) for pair in pairs)

    def is_contiguous(self, term: Term) -> bool:
        """In every call that the group takes."""
        return self._layouts.get(term) == Layout(tuple(range(term.ndim)))

    def add(self, sample: Any, get: Getter) -> Any:
        """`sample` is a profile, or a list or tuple of samples."""
        if isinstance(sample, list | tuple):
            kind, length = type(sample), len(sample)
            self._check(get, lambda x: isinstance(x, kind) and len(x) == length)
            self._lists += [get] * (kind is list)
            return kind(self.add(item, item_of(get, place)) for place, item in enumerate(sample))
        if sample.tensor is not None:
            return self._add_tensor(sample, get)
        require(sample.is_stable, "it uses an object that it cannot take apart")
        if type(sample.value) is int:  # most are limits or tokens, which change between calls
            return self._add(self._conditions.new_int(sample.value), get)
        if self._is_dynamic and type(sample.value) is float:
            term = Parameter(len(self.ports), FLOAT64, ())()
            return Number(self._add(FloatPort(term), get).term)
        self._check(get, lambda x: same_value(x, sample.value))
        return sample.value

    def add_length(self, sample: list[Any], get: Getter, least: int) -> Size:
        """Of a list whose items are not all read."""
        self._lists.append(get)
        self._check(get, lambda x: len(x) >= least)
        length: Size = self.add(Profile(None, len(sample), True), lambda inputs: len(get(inputs)))
        return length

    def _add_tensor(self, sample: Profile, get: Getter) -> Term:
        assert sample.tensor is not None and sample.tensor.dtype is not None
        dtype, example = sample.tensor.dtype, sample.tensor.typical_shape or ()
        rank, is_dynamic = len(example), self._is_dynamic
        self._check(get, lambda x: type(x) is np.ndarray and x.dtype == dtype and x.ndim == rank)
        if 0 in example:  # no group takes an empty tensor, but it may start one that grows
            shape = tuple(self._add_size(n, get, axis) for axis, n in enumerate(example))
            term = Parameter(-1 - len(self.origins), dtype, shape)()
        else:
            shape = tuple(
                self._conditions.new_size(n) if is_dynamic and n > 1 else n for n in example
            )
            term = Parameter(len(self.ports), dtype, shape)()
            self._add(TensorPort(term, sample.layout or Layout(tuple(range(rank)))), get)
        self.origins[term], self._layouts[term] = get, sample.layout
        return term

    def _add_size(self, example: int, get: Getter, axis: int) -> Size:
        if self._is_dynamic and example > 1:
            size: Size = self._conditions.new_size(example)
            return self._add(size, lambda inputs: get(inputs).shape[axis])  # type: ignore[no-any-return]
        self._check(get, lambda x: x.shape[axis] == example)
        return example

    def _add(self, port: Input, get: Getter) -> Any:
        self.ports.append(port)
        self._getters.append(get)
        return port

    def _check(self, get: Getter, holds: Callable[[Any], Any]) -> None:
        self._checks.append(lambda inputs: holds(get(inputs)))
