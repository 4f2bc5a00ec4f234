"""The allow-list: every kind of value that an archive's pickles may build."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ArchiveError, ExecutionError, IRError, UnsupportedOperatorError
from ...ir.dtypes import is_integral
from ...ir.objects import Device, EnumValue, ScriptObject, is_instance, type_of
from ...ir.type_parser import find_native_class
from ...ir.types import ANY, ClassType, EnumType, TupleType, Type
from ...ops.quantized.packed import restore_native_object
from .code import ArchiveProgram
from .tensors import STORAGE_DTYPES, Storage, Storages, rebuild_quantized, rebuild_tensor
from .unpickler import Vocabulary


def _untagged(container: Any, tag: Any = None) -> Any:
    """The attribute's declared type says all that the tag would."""
    if not isinstance(container, list | dict):
        raise ValueError("only a list or a dict can have a type tag")
    return container


def _device(text: Any) -> Device:
    try:
        return Device.parse(str(text))
    except IRError as error:
        raise ValueError(error) from error


_MAKERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_qtensor": rebuild_quantized,
    "torch.jit._pickle.restore_type_tag": _untagged,
    "torch.jit._pickle.build_intlist": _untagged,
    "torch.jit._pickle.build_doublelist": _untagged,
    "torch.jit._pickle.build_boollist": _untagged,
    "torch.jit._pickle.build_tensorlist": _untagged,
    "torch.device": _device,
    "builtins.complex": lambda real, imaginary: complex(float(real), float(imaginary)),
    "collections.OrderedDict": lambda: {},  # noqa: PIE807  (dict would take arguments)
}
_QUANTIZATION_SCHEMES = {
    "torch.per_tensor_affine",
    "torch.per_channel_affine",
    "torch.per_channel_affine_float_qparams",
}
_UNSUPPORTED = {
    "torch._utils._rebuild_sparse_tensor": "a sparse tensor; convert it with to_dense()",
    "torch._utils._rebuild_tensor_v3": "a tensor whose dtype is not supported; cast it",
    "torch.QUInt4x2Storage": "a 4-bit quantized tensor; quantize to 8 bits",
}
_MOST_EXAMPLE_BYTES = 64 << 20
_SCATTERING = 2654435761  # 2**32 over the golden ratio, so that its multiples spread evenly


class ArchiveValues(Vocabulary):
    def __init__(self, program: ArchiveProgram, storages: Storages) -> None:
        self._program = program
        self._storages = storages

    def find_global(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _MAKERS:
            return _MAKERS[path]
        if path in _QUANTIZATION_SCHEMES:
            return name
        if module == "torch" and name in STORAGE_DTYPES:
            return STORAGE_DTYPES[name]
        if path in _UNSUPPORTED:
            raise ArchiveError(f"the model holds {_UNSUPPORTED[path]} and save the model again")
        if path.startswith("__torch__."):
            found = self._program.find(path)
            if not isinstance(found, Type):
                raise ArchiveError(f"the archive is damaged: it has no code for the class {path}")
            return found
        return super().find_global(module, name)

    def load_persistent(self, identifier: Any) -> Any:
        match identifier:
            case ("storage", np.dtype() as dtype, str(key), *_):
                return self._storages.load(key, dtype)  # whatever device it was saved on
        return super().load_persistent(identifier)

    def reduce(self, maker: Any, arguments: Any) -> Any:
        if isinstance(maker, EnumType):
            return _enum_member(maker, arguments)
        if isinstance(arguments, tuple):
            if isinstance(maker, TupleType):
                return arguments
            if callable(maker):
                return maker(*arguments)
        return super().reduce(maker, arguments)

    def create(self, class_: Any) -> Any:
        return ScriptObject(class_) if isinstance(class_, ClassType) else super().create(class_)

    def build(self, instance: Any, state: Any) -> Any:
        if not isinstance(instance, ScriptObject) or instance.attributes:
            return super().build(instance, state)
        if find_native_class(instance.type.name) is instance.type:
            # The pickle's memo may refer to `instance`, so it must become the restored object.
            instance.attributes = restore_native_object(instance.type, state).attributes
            return instance
        try:
            self._set_state(instance, state)
        except UnsupportedOperatorError:
            raise
        except ExecutionError as error:
            raise ArchiveError(f"cannot restore a {instance.type.name}: {error}") from error
        _check_attributes(instance)
        return instance

    def _set_state(self, instance: ScriptObject, state: Any) -> None:
        class_ = instance.type
        if setter := class_.methods.get("__setstate__"):
            _, argument = setter.schema.arguments
            _check_type(state, argument.type, f"the state of {class_.name}")
            self._program.call(setter, [instance, state])
        elif isinstance(state, dict):
            instance.attributes = {name: state[name] for name in class_.attributes if name in state}
        else:
            raise ValueError(f"the state of {class_.name} is no dict")


class ExampleValues(ArchiveValues):
    """A trace records the dtypes and sizes of its inputs, but no elements, so they are made up.

    Floats lie in [0, 1) and integers are 1, which suits pictures, ids, masks and lengths alike.
    """

    _total_bytes = 0

    def load_persistent(self, identifier: Any) -> Any:
        match identifier:
            case ("storage", np.dtype() as dtype, _, _, int(count)) if count >= 0:
                self._total_bytes += count * dtype.itemsize
                if self._total_bytes > _MOST_EXAMPLE_BYTES:
                    raise ArchiveError("the traced inputs are too large to keep")
                if is_integral(dtype):
                    return Storage(np.ones(count, dtype))
                steps = np.arange(self._total_bytes, self._total_bytes + count, dtype=np.uint32)
                return Storage(((steps * _SCATTERING >> 8) / 2**24).astype(dtype))
        raise ValueError("a traced input has no storage")


def _enum_member(enum: EnumType, value: Any) -> EnumValue:
    _check_type(value, enum.value_type, f"a member of {enum.name}")
    names = list(enum.members)
    return EnumValue(enum, names[list(enum.members.values()).index(value)], value)


def _check_attributes(instance: ScriptObject) -> None:
    """Compiled code trusts the declared types. `__setstate__` may leave Optionals unset."""
    for name, declared in instance.type.attributes.items():
        value = instance.attributes.setdefault(name, None)
        _check_type(value, declared, f"the attribute {name!r} of {instance.type.name}")


def _check_type(value: Any, declared: Type, what: str) -> None:
    if not is_instance(value, declared):
        raise ArchiveError(f"the archive is damaged: {what} is no {declared.annotation}")
    if _has_any(declared):
        try:
            type_of(value)
        except IRError as error:
            raise ArchiveError(f"the archive is damaged: in {what}, {error}") from error


def _has_any(type_: Type) -> bool:
    return type_ is ANY or any(map(_has_any, type_.contained))
