"""An OpenAPI document for one module, whose methods have their own arguments and tensors."""

from typing import Any
from urllib.parse import quote

from ...engine.ir import types
from ...engine.ir.schema import Argument
from ...engine.ir.specs import DynamicSize, item_path
from ...engine.runtime.expected import ExpectedTensor
from ...service.runners.protocol import MethodDescription
from .models import RunReply

Schema = dict[str, Any]

_JSON_TYPES: dict[types.Type, str] = {
    types.INT: "integer",
    types.FLOAT: "number",
    types.BOOL: "boolean",
    types.STR: "string",
    types.NONE: "null",
}


def document_of(name: str, version: int, methods: dict[str, MethodDescription]) -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": str(version)},
        "servers": [{"url": "."}],  # It is relative to the document, so it holds under any prefix.
        "paths": {
            f"/methods/{quote(method)}/run": {"post": _operation(method, description)}
            for method, description in methods.items()
        },
    }


def _operation(name: str, method: MethodDescription) -> Schema:
    arguments = method.schema.arguments
    kwargs = {
        "type": "object",
        "properties": {each.name: _argument(each, method.inputs) for each in arguments},
        "required": [each.name for each in arguments if not each.has_default],
    }
    body = {"type": "object", "properties": {"kwargs": kwargs}}
    reply = {"application/json": {"schema": RunReply.model_json_schema()}}
    return {
        "operationId": name,
        "summary": str(method.schema),
        "requestBody": {"content": {"application/json": {"schema": body}}},
        "responses": {"200": {"description": "The result.", "content": reply}},
    }


def _argument(argument: Argument, inputs: dict[str, ExpectedTensor]) -> Schema:
    def value(type_: types.Type, path: str, depth: int) -> Schema:
        match type_:
            case types.TensorType():
                return _tensor(inputs.get(path))
            case types.OptionalType() | types.UnionType():
                return {"anyOf": [value(each, path, depth) for each in types.members_of(type_)]}
            case types.ListType(element):
                return {"type": "array", "items": value(element, item_path(path, 0), depth + 1)}
            case types.TupleType(elements):
                items = [value(t, item_path(path, i), depth + 1) for i, t in enumerate(elements)]
                return {"type": "array", "prefixItems": items, "minItems": len(items)}
            case types.DictType(_, item):
                inside = (t for t in inputs.values() if t.path.startswith(f"{path}["))
                keys = [each.keys[depth] for each in inside]
                known = {str(key): value(item, item_path(path, key), depth + 1) for key in keys}
                return {"type": "object", "properties": known}
        return {"type": _JSON_TYPES[type_]} if type_ in _JSON_TYPES else {}

    return value(argument.type, argument.name, 1) | {"title": argument.type.annotation}


def _tensor(expected: ExpectedTensor | None) -> Schema:
    dtype: Schema = {"type": "string"}
    shape: Schema = {"type": "array", "items": {"type": "integer"}}
    if expected and expected.source == "export":
        sizes = [_size(size) for size in expected.sizes or ()]
        dtype["const"] = expected.dtype.name
        shape = {"type": "array", "prefixItems": sizes, "minItems": len(sizes), "items": False}
    elif expected:
        dtype["examples"] = [expected.dtype.name]
    if expected and expected.example_shape is not None:
        shape["examples"] = [expected.example_shape]
    properties = {"dtype": dtype, "shape": shape, "data": {}}
    described = {"description": str(expected)} if expected else {}
    return {"type": "object", "properties": properties, "required": ["data"], **described}


def _size(size: int | DynamicSize | None) -> Schema:
    if not isinstance(size, DynamicSize):
        return {"const": size}
    bounds = {"minimum": size.low, "maximum": size.high}
    return {"type": "integer", "title": size.name} | {
        k: n for k, n in bounds.items() if n is not None
    }
