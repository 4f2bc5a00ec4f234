"""Operators on dicts. Keys may be of any of torch's key types but Tensor."""

import operator
from typing import Any

from ...errors import ExecutionError
from ..registry import op

_KEY_TYPES = ("str", "int", "bool", "float", "complex")


def _for_each_key(schema: str) -> list[str]:
    return [schema.format(K=key, D=f"Dict({key}, t)") for key in _KEY_TYPES]


op(*_for_each_key("aten::len.Dict_{K}({D} self) -> int"), expression="{0}.__len__()")(len)
op(*_for_each_key("aten::__contains__.{K}({D} dict, {K} key) -> bool"), expression="{1} in {0}")(
    operator.contains
)
op(
    *_for_each_key("aten::get.{K}({D} self, {K} key) -> t(*)?"),
    *_for_each_key("aten::get.default_{K}({D} self, {K} key, t default_value) -> t(*)"),
)(dict.get)
op(*_for_each_key("aten::setdefault.{K}({D}(a!) self, {K} key, t(c -> *) default_value) -> t(*)"))(
    dict.setdefault
)
op(*_for_each_key("aten::_set_item.{K}({D}(a!) l, {K} idx, t(c -> *) v) -> ()"))(operator.setitem)
op(*_for_each_key("aten::clear.{K}({D}(a!) self) -> ()"))(dict.clear)
op(*_for_each_key("aten::update.{K}({D}(a!) self, {D} to_add) -> ()"))(dict.update)
op(*_for_each_key("aten::keys.{K}({D} self) -> {K}[]"))(list)
op(
    "aten::dict() -> Dict(str, Tensor)",
    *_for_each_key("aten::dict.{K}(({K}, t)[] inputs) -> {D}"),
    *_for_each_key("aten::dict.Dict_{K}({D}(a) self) -> {D}"),
    *_for_each_key("aten::copy.Dict_{K}({D}(a) self) -> {D}"),
)(dict)


@op(*_for_each_key("aten::__getitem__.Dict_{K}({D} self, {K} key) -> t(*)"))
def get_item(mapping: dict[Any, Any], key: Any) -> Any:
    try:
        return mapping[key]
    except KeyError:
        raise ExecutionError(f"KeyError: {key}") from None


@op(*_for_each_key("aten::values.{K}({D} self) -> t[](*)"))
def values(mapping: dict[Any, Any]) -> list[Any]:
    return list(mapping.values())


@op(*_for_each_key("aten::items.{K}({D} self) -> (({K}, t)[])"))
def items(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return list(mapping.items())


@op(*_for_each_key("aten::pop.Dict_{K}({D}(a!) self, {K} key) -> t(*)"))
def pop(mapping: dict[Any, Any], key: Any) -> Any:
    return mapping.pop(key, get_item(mapping, key))


op(*_for_each_key("aten::pop.default_{K}({D}(a!) self, {K} key, t default_value) -> t(*)"))(
    dict.pop
)


@op(*_for_each_key("aten::Delete.Dict_{K}({D}(a!) self, {K} key) -> ()"))
def delete(mapping: dict[Any, Any], key: Any) -> None:
    pop(mapping, key)


@op(*_for_each_key("aten::popitem.{K}({D}(a!) self) -> (({K}, t))"))
def pop_item(mapping: dict[Any, Any]) -> tuple[Any, Any]:
    """Takes the oldest entry, where Python takes the newest."""
    if not mapping:
        raise ExecutionError("popitem(): dictionary is empty")
    key = next(iter(mapping))
    return key, mapping.pop(key)
