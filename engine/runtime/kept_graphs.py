"""Keeps on disk what the compiler and the passes made of a model, so that a later load skips them.

The key is a digest of the whole archive and of every value that the module holds. Taking it lists
the model's parts in an order that the digest decides, so an entry names them by number and stores
only what the passes computed.
"""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from blake3 import blake3

from ..cache import DiskCache, key_of
from ..errors import IRError
from ..frontend import Archive
from ..ir import Function, Graph
from ..ir.dtypes import BY_DTYPE, Tensor
from ..ir.flattening import flattened, rebuilt
from ..ir.objects import ScriptObject
from ..ir.source import NO_RANGE, ROOT_SCOPE
from ..ir.types import TENSOR, NamedType
from ..limits import get_limits
from ..ops.custom import registered_operators

_SINGLETONS = (TENSOR, NO_RANGE, ROOT_SCOPE, *BY_DTYPE)  # code compares these with `is`
_CANNOT_BE_KEPT = (pickle.PicklingError, RecursionError, IRError)


def _circumstances() -> Any:
    """All that the compiler and the passes read, besides the model."""
    return registered_operators(), replace(get_limits(), memory_bytes=0, cache_bytes=0)


@dataclass
class Provenance:
    archive: Archive
    circumstances: Any = field(default_factory=_circumstances)  # of the load
    may_be_edited: bool = False  # a user holds a method's graph, so the archive no longer tells


class KeptGraphs:
    """Those of one program. What cannot be written down is simply not kept."""

    def __init__(self, cache: DiskCache, provenance: Provenance, *values: Any) -> None:
        self._cache, self._provenance = cache, provenance
        archive, self._census = provenance.archive, _Census()
        self._digest = self._census.digest_of((dict(archive.contents), archive.constants, values))

    def load(self, name: str) -> Any:
        contents = self._cache.read(key) if (key := self._key(name)) else None
        if contents is None:
            return None
        return _Reader(contents.tobytes(), self._census.parts, self._provenance.archive.find).load()

    def save(self, name: str, held: Any) -> None:
        if key := self._key(name):
            try:
                _Writer(file := io.BytesIO(), self._census, self._provenance.archive.find).dump(
                    held
                )
            except _CANNOT_BE_KEPT:
                return
            self._cache.write(key, [file.getbuffer()])

    def _key(self, name: str) -> str | None:
        """Functions compile when first used, so after a change some would be of either kind."""
        if self._digest is None or self._provenance.may_be_edited:
            return None
        if (now := _circumstances()) != self._provenance.circumstances:
            return None
        return key_of("graphs", self._digest, now, name)


class _Census(pickle.Pickler):
    """It pickles into a hash, and numbers each part that has an identity as it goes by."""

    def __init__(self) -> None:
        self._hash = blake3()
        super().__init__(SimpleNamespace(write=self._hash.update))
        self.parts: list[Any] = list(_SINGLETONS)
        self.numbers = {id(part): number for number, part in enumerate(self.parts)}

    def digest_of(self, held: Any) -> str | None:
        try:
            self.dump(held)
        except _CANNOT_BE_KEPT:
            return None
        finally:
            self.clear_memo()
        return self._hash.hexdigest()

    def persistent_id(self, part: Any) -> Any:
        if not isinstance(part, np.ndarray | list | dict | ScriptObject | NamedType):
            return None
        if id(part) in self.numbers:
            return self.numbers[id(part)]
        self.numbers[id(part)] = len(self.parts)
        self.parts.append(part)
        if isinstance(part, NamedType):
            return part.name  # the archive's code says the rest
        if type(part) is not np.ndarray:
            return None
        owner = _owner_of(part)
        return _place_of(part), blake3(_bytes_of(part).data).digest() if part is owner else owner


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, census: _Census, find: Callable[[str], Any]) -> None:
        super().__init__(file)
        self._numbers, self._find = census.numbers, find

    def persistent_id(self, part: Any) -> int | str | None:
        if id(part) in self._numbers or not isinstance(part, NamedType | Function):
            return self._numbers.get(id(part))
        name = part.name if isinstance(part, NamedType) else part.qualified_name
        if self._find(name) is not part:
            raise pickle.PicklingError(f"the archive does not define {name}")
        return name

    def reducer_override(self, part: Any) -> Any:
        """NumPy's own pickles would copy a view of a weight, and lose its strides."""
        if isinstance(part, Graph):
            return rebuilt, (flattened(part),)
        if type(part) is not np.ndarray:
            return NotImplemented
        owner = _owner_of(part)
        return _view, (bytearray(_bytes_of(part)) if part is owner else owner, *_place_of(part))


class _Reader(pickle.Unpickler):
    def __init__(self, contents: bytes, parts: list[Any], find: Callable[[str], Any]) -> None:
        super().__init__(io.BytesIO(contents))
        self._parts, self._find = parts, find

    def persistent_load(self, name: int | str) -> Any:
        return self._parts[name] if isinstance(name, int) else self._find(name)


def _owner_of(array: Tensor) -> Tensor:
    """The array that spans all the memory which this one views."""
    while type(array.base) is np.ndarray:
        array = array.base
    if not (array.flags.owndata or array.flags.c_contiguous):
        raise pickle.PicklingError("a tensor views memory that no array spans")
    return array


def _bytes_of(owner: Tensor) -> Tensor:
    return owner.ravel("K").view(np.uint8)


def _place_of(array: Tensor) -> tuple[Any, ...]:
    offset = array.ctypes.data - _owner_of(array).ctypes.data if array.size else 0
    return array.shape, array.dtype, offset, array.strides, array.flags.writeable


def _view(memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    buffer = _bytes_of(memory) if isinstance(memory, np.ndarray) else memory
    view: Tensor = np.ndarray(shape, dtype, buffer, offset, strides)
    view.flags.writeable &= writeable
    return view
