"""Pads sequences to a few lengths along their second axis, so that their calls can be joined."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from ..engine.ir import types
from ..engine.ir.schema import FunctionSchema
from .options import ModuleOptions
from .runners.protocol import Arguments
from .values import Array, leaves, map_leaves


class Padded(NamedTuple):
    arguments: Arguments
    length: int  # as it was
    bucket: int  # as it is


class Padding:
    def __init__(self, options: ModuleOptions, schema: FunctionSchema) -> None:
        pairs = (each.partition(":") for each in options.pad)
        self._fills = {name: float(fill or 0) for name, _, fill in pairs}
        self._buckets = sorted(options.pad_lengths)
        self._trimmed = set(options.trim)
        self._names = [argument.name for argument in schema.arguments]
        self._fields = getattr(schema.returns[0].type, "field_names", None) or ()
        has_keys = any(isinstance(each.type, types.DictType) for each in schema.arguments)
        self.unknown_names = set() if has_keys else self._fills.keys() - self._names
        self.unknown_parts = _absent_from(schema.returns[0].type, self._trimmed)

    def apply(self, args: list[Any], kwargs: dict[str, Any]) -> Padded | None:
        """None unless the named tensors have one length, and a bucket takes it."""
        named = dict(zip(self._names, args, strict=False))
        lengths = {each.shape[1:2] for each in self._chosen(named) + self._chosen(kwargs)}
        match list(lengths):
            case [(length,)] if 0 < length <= self._buckets[-1] and len(named) == len(args):
                bucket = self._buckets[bisect_left(self._buckets, length)]
                arguments = [*self._padded(named, bucket).values()], self._padded(kwargs, bucket)
                return Padded(arguments, length, bucket)
        return None

    def trim(self, result: Any, call: Padded) -> Any:
        """Raises ValueError if a part that is to be trimmed does not have the bucket's length."""

        def trimmed(part: Any, *names: object) -> Any:
            if self._trimmed.isdisjoint(map(str, names)):
                return part
            if any(leaf is not None and leaf.shape[1:2] != (call.bucket,) for leaf in leaves(part)):
                raise ValueError
            return map_leaves(lambda leaf: None if leaf is None else leaf[:, : call.length], part)

        if isinstance(result, dict):
            return {key: trimmed(part, key) for key, part in result.items()}
        if isinstance(result, tuple | list):
            parts = (trimmed(part, i, *self._fields[i : i + 1]) for i, part in enumerate(result))
            return type(result)(parts)
        return trimmed(result, 0)

    def _chosen(self, values: dict[str, Any]) -> list[Array]:
        """Arguments by name, and the items of a dict by key."""
        own = [x for name, x in values.items() if name in self._fills and type(x) is np.ndarray]
        return own + [
            x for each in values.values() if type(each) is dict for x in self._chosen(each)
        ]

    def _padded(self, values: dict[str, Any], bucket: int) -> dict[str, Any]:
        padded = dict(values)
        for name, value in values.items():
            if type(value) is dict:
                padded[name] = self._padded(value, bucket)
            elif name in self._fills and type(value) is np.ndarray:
                shape = (len(value), bucket, *value.shape[2:])
                padded[name] = np.full(shape, self._fills[name], value.dtype)
                padded[name][:, : value.shape[1]] = value
        return padded


def _absent_from(result: types.Type, parts: set[str]) -> set[str]:
    """Those that the type rules out. It does not say what keys a dict has."""
    if isinstance(result, types.TupleType):
        return parts - {*map(str, range(len(result.elements))), *(result.field_names or ())}
    return parts - {"0"} if isinstance(result, types.TensorType) else set()
