"""Compilers of fusion groups."""

from ..errors import ArgumentError, DeviceError
from .protocol import Backend


def available(device: str = "cpu", precision: str | None = None) -> list[Backend]:
    """The backends that compete for the regions of a module on `device`."""
    if device != "cpu":
        raise DeviceError(f"unknown device {device!r}; use cpu")
    if precision not in (None, "int8"):
        raise ArgumentError(f"on the CPU, precision can be 'int8' or None, not {precision!r}")
    found: list[Backend] = []
    for name in ("llvm", "ort"):
        try:
            package = __import__(f"{__name__}.{name}", fromlist=["_"])
            found.append(package.LlvmBackend() if name == "llvm" else package.OrtBackend(precision == "int8"))
        except (ImportError, AttributeError):
            continue
    return found
