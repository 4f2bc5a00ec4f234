"""The public Python names, a line for each."""

import ast
import importlib
import inspect
import pkgutil
import textwrap
from enum import Enum
from itertools import takewhile

from pydantic import BaseModel

from jitserve.engine.runtime.report import GroupReport

PACKAGES = ["jitserve.engine", "jitserve.service", "jitserve.api", "jitserve.api.client"]
PACKAGES += ["jitserve.api.model_store", "jitserve.api.processors"]
# The docs teach these too, and nothing else in their modules.
SINGLE_NAMES = [
    "jitserve.api.http.families.RouteFamily",
    "jitserve.api.processors.images.as_imagenet_tensor",
    "jitserve.api.processors.images.open_image",
    "jitserve.api.processors.images.softmax",
    "jitserve.engine.ir.types.INT",
    "jitserve.engine.passes.alias.AliasAnalysis",
    "jitserve.engine.passes.alias.AliasAnalysis.is_written",
    "jitserve.engine.passes.alias.AliasAnalysis.needs_own_memory",
    "jitserve.engine.passes.dead_code.eliminate_dead_code",
    "jitserve.engine.passes.inline.inline_calls",
    "jitserve.service.registry.Rollout",
]

_PROTOCOLS = {"__call__", "__await__", "__iter__", "__len__", "__enter__", "__aenter__"}
# Users are handed these and never construct them, so their constructors are no promise.
_HANDED_OUT = {"Method", "Module", "Session", "AsyncFuture", "AsyncMethod", "AsyncSession"}
_HANDED_OUT |= {"Future", "Block", "Node", "Value", "ExecutorReport", "ProfileEntry", "Request"}


def describe_packages():
    for package in map(importlib.import_module, PACKAGES):
        exports = {f"{package.__name__}.{name}": getattr(package, name) for name in package.__all__}
        classes = {value for value in exports.values() if inspect.isclass(value)}
        for path, value in exports.items():
            yield from _class(path, value, classes) if value in classes else [_member(path, value)]
    yield from (_member(path, pkgutil.resolve_name(path)) for path in SINGLE_NAMES)
    yield from (
        f"jitserve.engine.ExecutorReport.fusion_groups[].{name}"
        for name in inspect.get_annotations(GroupReport)
    )


def _class(path, kind, exported):
    """What it inherits from another exported class is listed there."""
    yield path
    if issubclass(kind, Enum):
        yield from (f"{path}.{each.name} = {each.value!r}" for each in kind)
        return
    for base in kind.__mro__[1:]:
        if base in exported or Exception in base.__mro__[1:]:
            yield f"{path} is a {base.__name__}"
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield f"{path}.{name} = {_literal(field.default)}"
    elif kind.__name__ not in _HANDED_OUT and inspect.isfunction(kind.__init__):
        yield _member(path, kind.__init__)
    for name in _member_names(kind, exported - {kind}):
        value = inspect.getattr_static(kind, name, None)
        yield _member(f"{path}.{name}", getattr(value, "__func__", value))


def _member_names(kind, listed_elsewhere):
    names = set()
    for base in takewhile(lambda base: base not in listed_elsewhere, kind.__mro__):
        if base.__module__.startswith("jitserve."):
            names |= {*vars(base), *inspect.get_annotations(base), *_assigned_attributes(base)}
    if issubclass(kind, BaseModel):
        names -= {*dir(BaseModel), *kind.model_fields}
    return [name for name in names if name in _PROTOCOLS or not name.startswith("_")]


def _assigned_attributes(kind):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def _member(path, value):
    """Without annotations, which each Python prints in its own way."""
    if isinstance(value, str):
        return f"{path} = {value!r}"
    if not inspect.isfunction(value):
        return path
    parameters = [
        each.replace(annotation=each.empty, default=_shown_default(each))
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    suffix = " async" if inspect.iscoroutinefunction(value) else ""
    return f"{path}{inspect.Signature(parameters)}{suffix}"


class _Verbatim(str):
    __repr__ = str.__str__


def _shown_default(parameter):
    default = parameter.default
    return default if default is parameter.empty else _Verbatim(_literal(default))


def _literal(value):
    return repr(value) if type(value) in (type(None), bool, int, float, str) else "..."
