"""Compilers of fusion groups, and which of them serves a device."""

import re

from ..errors import ArgumentError, DeviceError
from .llvm import LlvmBackend
from .protocol import Backend

_GPU_NAME = re.compile(r"cuda(?::([0-9]{1,3}))?")


def backend_for(device: str = "cpu", precision: str | None = None) -> Backend:
    if device == "cpu":
        _check_precision(precision, ["int8", "bfloat16"], "the CPU")
        return LlvmBackend(precision)
    name = _GPU_NAME.fullmatch(device) if isinstance(device, str) else None
    if name is None:
        raise DeviceError(f"unknown device {device!r}; use 'cpu', 'cuda' or 'cuda:N'")
    _check_precision(precision, ["float16"], "a GPU")
    return _gpu_backend(int(name[1] or 0), half=precision == "float16")


def _check_precision(precision: str | None, offered: list[str], place: str) -> None:
    if precision not in (None, *offered):
        choices = ", ".join(map(repr, offered))
        raise ArgumentError(f"on {place}, precision can be {choices} or None, not {precision!r}")


def _gpu_backend(index: int, half: bool) -> Backend:
    try:
        from . import cuda  # the only way to torch, which a CPU install does not have
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"running on a GPU needs the gpu extra: pip install -e '.[gpu]' in a clone ({error})"
        ) from error
    return cuda.CudaBackend(cuda.open_card(index), half)
