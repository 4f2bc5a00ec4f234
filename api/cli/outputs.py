"""Shows a result, or saves it as JSON, `.npy` or `.npz`."""

import io
import textwrap
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import typer

from ...service.errors import InvalidRequestError, StorageError
from ..wire.documents import JSON
from ..wire.tensors import Array, dtype_name
from .terminal import say

_ELEMENTS_SHOWN = 200


def check_output_path(path: Path | None) -> Path | None:
    """Before the run, so that a slow one is not wasted."""
    if path and path.suffix.lower() not in _ENCODERS:
        raise typer.BadParameter(f"the name must end in one of {', '.join(_ENCODERS)}")
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"the folder {path.parent} does not exist")
    return path


def save_result(result: Any, path: Path) -> None:
    data = _ENCODERS[path.suffix.lower()](result)
    try:
        path.write_bytes(data)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error


def show_result(result: Any) -> None:
    for name, part in parts_of(result):
        label = "" if name == "output" else f"{name}: "
        if not isinstance(part, np.ndarray):
            say(f"{label}{part!r}")
            continue
        say(f"{label}{dtype_name(part.dtype)}{list(part.shape)}", bold=True)
        values = np.array2string(_savable(part), threshold=_ELEMENTS_SHOWN, separator=", ")
        say(textwrap.indent(values, "  " if label else ""))


def parts_of(value: Any, name: str = "output") -> Iterator[tuple[str, Any]]:
    """The tensors and other values in a result, under names such as `output.0.logits`."""
    is_numbers = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
    if not isinstance(value, dict | list | tuple) or not value or is_numbers:
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from parts_of(item, f"{name}.{key}")


def _savable(value: Any) -> Array:
    """NumPy's format has no bfloat16; float32 holds every such number exactly."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def _arrays(result: Any) -> dict[str, Array]:
    parts = parts_of(result)
    return {name: _savable(part) for name, part in parts if not isinstance(part, dict | None)}


def _npy_bytes(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()


def _as_npy(result: Any) -> bytes:
    arrays = list(_arrays(result).values())
    if len(arrays) != 1:
        raise InvalidRequestError(
            f"a .npy file holds one array, and the result has {len(arrays)}; use .npz or .json"
        )
    return _npy_bytes(arrays[0])


def _as_npz(result: Any) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, array in _arrays(result).items():
            # A key comes from the model, and must not be a path to whoever unzips the file.
            entry = name.replace("/", "_").replace("\\", "_")
            archive.writestr(f"{entry}.npy", _npy_bytes(array))
    return file.getvalue()


def _as_json(result: Any) -> bytes:
    return JSON.encode({"stack": [result]}) + b"\n"


_ENCODERS = {".json": _as_json, ".npy": _as_npy, ".npz": _as_npz}
