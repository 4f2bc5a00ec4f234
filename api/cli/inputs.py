"""Turns the INPUT words of a command into a method's arguments."""

from __future__ import annotations  # or naming a type would import numpy.random at start-up

import ast
import json
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
import typer

from ...engine import Method
from ...engine.errors import ArgumentError
from ...engine.ir import types
from ...engine.ir.schema import FunctionSchema
from ...engine.limits import check_limit
from ...engine.runtime.expected import expected_inputs
from ...service.errors import InvalidRequestError
from ...service.runners.protocol import Arguments
from ..wire.arguments import Expected, decode_value
from ..wire.tensors import NON_FINITE, Array, parse_dtype
from .input_files import STANDARD_INPUT, NamedArrays, read_input
from .terminal import say

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="The arguments, in order or as NAME=INPUT. Each is a JSON value, a .json, .npy or "
        ".npz file, - for standard input, or a tensor to make up: random:1x3x224x224, "
        "zeros:2x8:int64 or ones:4. Without any, the model's example, or what its first "
        "layers take.",
    ),
]
# Otherwise a negative number would be taken for an option.
TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}

_PICTURE_SIDE, _OTHER_SIZE = 224, 16  # for a size that the model leaves open
_OPTION = re.compile(r"--.*|-[A-Za-z]")
_NAMED = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MADE_UP = re.compile(r"(random|zeros|ones):([^:]*)(?::(.+))?")
_UNNAMED_ARRAY = re.compile(r"arr_\d+")  # as `numpy.savez` calls its positional arguments


def given_or_guessed(method: Method, words: Sequence[str] | None) -> Arguments:
    """Without words or an example, it makes up what the first layers take, and says so."""
    if not words and not method.example and (words := _guessed_words(method)):
        say(f"note: going by the first layers, the inputs are {' '.join(words)}", err=True)
    return read_arguments(method, words or [])


def _guessed_words(method: Method) -> list[str]:
    """No words, unless every required argument is a tensor of known rank."""
    expected, words = expected_inputs(method), []
    for name in (each.name for each in method.schema.arguments if not each.has_default):
        if not (tensor := expected.get(name)) or not (shape := tensor.shape):
            return []
        words.append(f"{name}=random:{usual_sizes(shape)}:{tensor.dtype.name}")
    return words


def usual_sizes(shape: Sequence[int]) -> str:
    """Such as `1x3x224x224`, with a guess in the place of each -1."""
    usual = [1, *[_PICTURE_SIDE if len(shape) == 4 else _OTHER_SIZE] * len(shape)]
    return "x".join(str(n if n >= 0 else usual[axis]) for axis, n in enumerate(shape))


def read_arguments(method: Method, words: Sequence[str]) -> Arguments:
    """The arguments, which are known to fit the signature. Without words, the file's example."""
    if not words and (example := method.example):
        return example
    expected = expected_inputs(method)
    try:
        arguments = parse_words(words, method.schema, expected)
        method.normalize(*arguments)
    except ArgumentError as error:
        if str(method.schema) not in str(error):
            error.add_note(f"the signature is {method.schema}")
        if not words:
            error.add_note("the file has no example, so give inputs, such as x.npy or random:1x8")
        for path, tensor in expected.items():
            if tensor.sizes and tensor.keys[0] == error.path:
                error.add_note(f"{path} seems to be {tensor}")
        raise
    return arguments


def parse_words(words: Sequence[str], schema: FunctionSchema, expected: Expected) -> Arguments:
    call = _Call(schema, expected)
    try:
        for word in words:
            call.add_word(word)
    except RecursionError:
        raise ArgumentError("the arguments are nested too deeply") from None
    return call.args, call.kwargs


class _Call:
    """The arguments so far. `name=None` stands for the next position."""

    def __init__(self, schema: FunctionSchema, expected: Expected) -> None:
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        self._schema = schema
        self._expected = expected
        self._random = np.random.default_rng(0)

    def add_word(self, word: str) -> None:
        if _OPTION.fullmatch(word):
            raise InvalidRequestError(f"there is no option {word}; see --help")
        named = _NAMED.fullmatch(word)
        if named and (self._is_parameter(named[1]) or not self._is_ordinary_word(word)):
            self._add(named[1], self._read(named[2], self._type_of(named[1])))
        else:
            self._add_unnamed(self._read(word, self._type_of(None)))

    def _is_ordinary_word(self, word: str) -> bool:
        """Text and file names may hold an equals sign too."""
        return _takes_text(self._type_of(None)) or os.path.exists(word)

    def _read(self, word: str, type_: types.Type) -> Any:
        if word == STANDARD_INPUT or (word.endswith((".json", ".npz")) and os.path.exists(word)):
            return read_input(word)
        if _takes_text(type_):
            return None if word == "null" and isinstance(type_, types.OptionalType) else word
        if made_up := _MADE_UP.fullmatch(word):
            return make_up(made_up[1], made_up[2], made_up[3], self._random)
        try:
            return _parse_literal(word)
        except ValueError as error:
            if os.path.exists(word):
                return read_input(word)
            problem = f"is not valid JSON: {error}" if word[:1] in "[{" else "is no file or value"
            raise InvalidRequestError(f"the input {word[:80]!r} {problem}") from error

    def _add_unnamed(self, value: Any) -> None:
        """A `.npz` file or a request body of the HTTP API may hold several arguments."""
        stack, kwargs = [value], {}
        takes_container = bool(_without_optional(self._type_of(None)).contained)
        if isinstance(value, NamedArrays):
            if all(_UNNAMED_ARRAY.fullmatch(key) or self._is_parameter(key) for key in value):
                kwargs = {key: array for key, array in value.items() if self._is_parameter(key)}
                unnamed = [array for key, array in value.items() if key not in kwargs]
                stack = [value] if takes_container and not kwargs else unnamed
            elif not takes_container and len(value) > 1:
                raise ArgumentError(f"the arrays {', '.join(value)} are not named as the arguments")
        elif isinstance(value, dict) and value and value.keys() <= {"stack", "kwargs"}:
            stack, kwargs = value.get("stack", []), value.get("kwargs", {})
            if not (isinstance(stack, list) and isinstance(kwargs, dict)):
                raise InvalidRequestError('"stack" must be a list, and "kwargs" an object')
        for item in stack:
            self._add(None, item)
        for name, item in kwargs.items():
            self._add(name, item)

    def _add(self, name: str | None, value: Any) -> None:
        if name in self.kwargs:
            raise ArgumentError(f"argument {name} is given twice", name)
        if (index := self._index_of(name)) is not None:
            parameter = self._schema.arguments[index]
            if isinstance(value, np.ndarray | NamedArrays):
                value = _fit_arrays(value, _without_optional(parameter.type))
            else:
                value = decode_value(value, parameter.type, parameter.name, self._expected)
        if name is None:
            self.args.append(value)
        else:
            self.kwargs[name] = value

    def _is_parameter(self, name: str) -> bool:
        return self._schema.index_of(name) is not None

    def _index_of(self, name: str | None) -> int | None:
        """None if there is no such parameter, which the engine will say."""
        if name is not None:
            return self._schema.index_of(name)
        return len(self.args) if len(self.args) < len(self._schema.arguments) else None

    def _type_of(self, name: str | None) -> types.Type:
        index = self._index_of(name)
        return types.ANY if index is None else self._schema.arguments[index].type


def _without_optional(type_: types.Type) -> types.Type:
    return type_.contained[0] if isinstance(type_, types.OptionalType) else type_


def _takes_text(type_: types.Type) -> bool:
    type_ = _without_optional(type_)
    return type_ in (types.STR, types.DEVICE) or isinstance(type_, types.EnumType)


def _parse_literal(word: str) -> Any:
    """JSON, or the same values as Python writes them."""
    try:
        return NON_FINITE[word] if word in NON_FINITE else json.loads(word)
    except ValueError:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(word)))
        raise


def _fit_arrays(value: Array | NamedArrays, type_: types.Type) -> Any:
    """NumPy's files hold only arrays, which stand for numbers, lists and dicts as well."""
    if isinstance(value, np.ndarray):
        return value if _may_hold_tensor(type_) else value.tolist()
    if isinstance(type_, types.DictType):
        return {key: _fit_arrays(array, type_.value) for key, array in value.items()}
    if isinstance(type_, types.TupleType) and set(type_.field_names or ()) == set(value):
        return [value[name] for name in type_.field_names or ()]
    arrays = list(value.values())
    return _fit_arrays(arrays[0], type_) if len(arrays) == 1 and not type_.contained else arrays


def _may_hold_tensor(type_: types.Type) -> bool:
    is_tensor = type_ is types.ANY or isinstance(type_, types.TensorType)
    return is_tensor or any(map(_may_hold_tensor, type_.contained))


def make_up(fill: str, sizes: str, dtype_name: str | None, random: np.random.Generator) -> Array:
    """Random floats are normal. Random integers are 0 or 1, which suits both ids and masks."""
    if not re.fullmatch(r"(\d{1,12}([x,]\d{1,12}){0,31})?", sizes):
        raise InvalidRequestError(f"{sizes!r} is not a shape, such as 1x3x224x224")
    shape = [int(size) for size in re.findall(r"\d+", sizes)]
    try:
        dtype = parse_dtype(dtype_name or "float32")
    except ValueError as error:
        raise InvalidRequestError(str(error)) from error
    check_limit("allocation_bytes", math.prod(size or 1 for size in shape) * dtype.itemsize)
    if fill != "random":
        return np.full(shape, fill == "ones", dtype)
    if dtype.kind in "biu":
        return random.integers(0, 2, shape, dtype)
    return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
