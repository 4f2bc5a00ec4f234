"""What is known of the tensors that a method takes, from the best source that has it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any, Literal

import numpy as np

from ..ir import Value, constant_of
from ..ir.dtypes import FLOAT32, DType
from ..ir.specs import ContainerSpec, DynamicSize, Fixed, Spec, TensorSpec, item_path
from ..ir.types import DictType, TensorType, TupleType, members_of
from ..passes.argument_hints import wants_floats
from ..passes.first_layers import fitting_first_layer
from .method import Method

Keys = tuple[Fixed, ...]

_MOST_TENSORS = 1024  # an example may hold any number


@dataclass(frozen=True)
class ExpectedTensor:
    """Only an export's is enforced. Without sizes, it stands for all the tensors in its place."""

    keys: Keys  # the argument's name, and then subscripts
    source: Literal["export", "trace", "call", "layers"]
    dtype: DType
    sizes: tuple[int | DynamicSize | None, ...] | None = None
    example_shape: tuple[int, ...] | None = None

    @property
    def path(self) -> str:
        return reduce(item_path, self.keys[1:], str(self.keys[0]))

    @property
    def shape(self) -> list[int] | None:
        """With -1 for a size that may vary."""
        return None if self.sizes is None else [n if type(n) is int else -1 for n in self.sizes]

    def as_json(self) -> dict[str, Any]:
        sizes = enumerate(self.sizes or ())
        return {
            "path": self.path,
            "keys": list(self.keys),
            "source": self.source,
            "dtype": self.dtype.name,
            "shape": self.shape,
            "example_shape": self.example_shape,
            "ranges": {axis: (n.low, n.high) for axis, n in sizes if isinstance(n, DynamicSize)},
        }

    def __str__(self) -> str:
        sizes = ["..."] if self.sizes is None else ["?" if n is None else n for n in self.sizes]
        return f"{self.dtype.name}[{', '.join(map(str, sizes))}]"


def expected_inputs(method: Method) -> dict[str, ExpectedTensor]:
    """By path, such as `batch['ids']`."""
    args, kwargs = method.example or ([], {})
    example = dict(zip(method.argument_names, args, strict=False)) | kwargs
    traced = dict(_arrays_in(example, ()))
    graph = method.get_executor().simplified_graph()
    found: list[ExpectedTensor] = []
    for argument, value in zip(method.schema.arguments, graph.inputs[1:], strict=True):
        if argument.spec:
            found += _declared(argument.spec, (argument.name,), traced)
        elif argument.name in example:
            arrays = _arrays_in(example[argument.name], (argument.name,))
            found += (
                ExpectedTensor(keys, "trace", x.dtype, x.shape, x.shape) for keys, x in arrays
            )
        else:
            found += _inferred([value], (argument.name,))
    return {each.path: each for each in found[:_MOST_TENSORS]}


def refined_by_calls(
    known: Mapping[str, ExpectedTensor], calls: Sequence[dict[str, Any]]
) -> dict[str, ExpectedTensor]:
    """The last of these answered calls replaces guesses. Sizes that they vary stay open."""
    recorded = {each.keys[0] for each in known.values() if each.source != "layers"}
    seen = [dict(islice(_arrays_in(call, ()), _MOST_TENSORS)) for call in calls]
    found = []
    for keys, latest in seen[-1].items() if seen else ():
        if keys[0] not in recorded:
            shapes = [x[keys].shape for x in seen if keys in x and x[keys].ndim == latest.ndim]
            axes = zip(*shapes, strict=True)
            sizes = tuple(axis[0] if len(set(axis)) == 1 else None for axis in axes)
            found.append(ExpectedTensor(keys, "call", latest.dtype, sizes, latest.shape))
    replaced = {each.keys[0] for each in found}
    found += (each for each in known.values() if each.keys[0] not in replaced)
    return {each.path: each for each in found}


def _arrays_in(value: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, np.ndarray):
        yield keys, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays_in(item, (*keys, key))


def _declared(spec: Spec, keys: Keys, examples: dict[Keys, Any]) -> Iterator[ExpectedTensor]:
    if isinstance(spec, TensorSpec):
        shape = examples[keys].shape if keys in examples else None
        yield ExpectedTensor(keys, "export", spec.dtype, spec.sizes, shape)
    elif isinstance(spec, ContainerSpec):
        for key, item in spec.by_subscript.items():
            yield from _declared(item, (*keys, key), examples)


def _inferred(values: list[Value], keys: Keys) -> Iterator[ExpectedTensor]:
    """`values` are names of one argument, or of one item of it."""
    members = members_of(values[0].type)
    if any(isinstance(type_, TupleType | DictType) for type_ in members):
        items: dict[Fixed, list[Value]] = defaultdict(list)
        for key, item in (pair for value in values for pair in _items_read(value)):
            items[key].append(item)
        for key, names in items.items():
            yield from _inferred(names, keys if key is None else (*keys, key))
    elif isinstance(members[0], TensorType) and (layer := fitting_first_layer(*values)):
        yield ExpectedTensor(keys, "layers", *layer)
    elif wants_floats(*values):
        yield ExpectedTensor(keys, "layers", FLOAT32)


def _items_read(container: Value) -> Iterator[tuple[Fixed, Value]]:
    """The key is None where only a run can tell it."""
    for user, offset in container.uses:
        if user.kind == "prim::TupleUnpack":
            yield from enumerate(user.outputs)
        elif user.kind == "prim::unchecked_cast":
            yield from _items_read(user.output())
        elif user.kind in ("prim::TupleIndex", "aten::__getitem__", "aten::get") and offset == 0:
            key = constant_of(user.input(1))
            yield key if isinstance(key, int | str) else None, user.output()
