"""Reads the files that hold arguments. A file's format is told from its content."""

import io
import json
import sys
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ...service.errors import InvalidRequestError
from ..wire.tensors import Array

STANDARD_INPUT = "-"

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_NUMPY_ERRORS = (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)


class NamedArrays(dict[str, Array]):
    """The content of a `.npz` file."""


def read_input(name: str) -> Array | NamedArrays | Any:
    """An array, several of them, or a JSON value."""
    try:
        data = sys.stdin.buffer.read() if name == STANDARD_INPUT else Path(name).read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"cannot read {name}: {error.strerror}") from error
    source = "standard input" if name == STANDARD_INPUT else name
    if data.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
        return _read_numpy(data, source)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"{source} is not JSON, .npy or .npz: {error}") from error


def _read_numpy(data: bytes, source: str) -> Array | NamedArrays:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _native(loaded)
        return NamedArrays({name: _native(array) for name, array in loaded.items()})
    except _NUMPY_ERRORS as error:
        raise InvalidRequestError(f"{source} is not a usable .npy or .npz: {error}") from error


def _native(array: Array | bytes) -> Array:
    if isinstance(array, bytes):
        raise ValueError("it is a zip of other files; a tensor from torch.save needs numpy.save")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
