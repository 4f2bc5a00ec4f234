"""For `tensors="torch"`: torch's tensors in and out, over the same memory as the arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..ir.dtypes import BFLOAT16, INT16
from ..ir.schema import FunctionSchema
from .signature import Signature


def import_torch() -> Any:
    try:
        return import_module("torch")
    except ImportError as error:
        raise ArgumentError(f"torch is needed here, and cannot be imported: {error}") from error


class TorchSignature(Signature):
    def __init__(self, schema: FunctionSchema) -> None:
        super().__init__(schema)
        convert = self.convert_result
        self.convert_result = (lambda result: to_torch(convert(result))) if convert else to_torch

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> list[Any]:
        return super().bind(from_torch(args), kwargs and from_torch(kwargs))


def to_torch(value: Any) -> Any:
    torch = import_torch()

    def as_tensor(array: Any) -> Any:
        if not array.flags.writeable or min(array.strides, default=0) < 0:
            array = array.copy()
        if array.dtype == BFLOAT16:
            return torch.from_numpy(array.view(INT16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    return _map_leaves(as_tensor, np.ndarray, value)


def to_read_only_torch(value: Any) -> Any:
    """Torch refuses a write to a tensor from its inference mode."""
    torch, read_only_class = import_torch(), _read_only_class()
    with torch.inference_mode():
        return _map_leaves(lambda x: x.as_subclass(read_only_class), torch.Tensor, to_torch(value))


@cache
def _read_only_class() -> type:
    torch = import_torch()

    class ReadOnlyTensor(torch.Tensor):  # type: ignore[name-defined, misc]
        """Closes the usual ways around that refusal. Its copies and results are plain tensors."""

        __torch_function__ = torch.nn.Parameter.__torch_function__

        @property
        def data(self) -> Any:
            return self

        def detach(self) -> Any:
            return self

        def numpy(self, **options: Any) -> Any:
            array = super().numpy(**options)
            array.flags.writeable = False
            return array

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return self.clone()

        def __reduce_ex__(self, protocol: Any) -> Any:
            return self.clone().__reduce_ex__(protocol)

    return ReadOnlyTensor


def from_torch(value: Any) -> Any:
    torch = import_torch()

    def as_array(tensor: Any) -> Any:
        try:
            if tensor.dtype == torch.bfloat16:
                return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
            return tensor.numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise ArgumentError(f"a tensor cannot become an array: {error}") from None

    return _map_leaves(as_array, torch.Tensor, value)


def _map_leaves(convert: Callable[[Any], Any], leaf_class: type, value: Any) -> Any:
    if isinstance(value, leaf_class):
        return convert(value)
    if isinstance(value, Mapping):
        return {key: _map_leaves(convert, leaf_class, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        build = getattr(value, "_make", list if isinstance(value, list) else tuple)
        return build(_map_leaves(convert, leaf_class, item) for item in value)
    return value
