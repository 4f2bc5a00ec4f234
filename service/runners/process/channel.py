"""Pickled messages over a socket. A large tensor goes from array to socket to array, uncopied.

A frame is a header, the sizes of its large buffers, the pickle, and then those buffers.
"""

import asyncio
import pickle
import struct
from collections.abc import Callable, Generator
from typing import Any, cast

import numpy as np

_HEADER = struct.Struct("<QQ")  # the size of the pickle, and the number of large buffers
_SIZE = struct.Struct("<Q")
_LARGE_BYTES = 1 << 16


class Channel(asyncio.BufferedProtocol):
    def __init__(self, on_message: Callable[[Any], None], on_close: Callable[[], object]) -> None:
        self._on_message = on_message
        self._on_close = on_close
        self._scratch = memoryview(bytearray(_LARGE_BYTES))  # One read takes many small frames.
        self._parts = self._read_frames()
        self._unfilled = next(self._parts)

    def send(self, message: Any) -> None:
        large: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if len(data) >= _LARGE_BYTES:
                large.append(data)
            return len(data) < _LARGE_BYTES

        body = pickle.dumps(message, protocol=5, buffer_callback=is_small)
        if self._transport.is_closing():
            return
        sizes = [_SIZE.pack(len(data)) for data in large]
        self._transport.write(b"".join([_HEADER.pack(len(body), len(large)), *sizes, body]))
        for data in large:
            self._transport.write(data)

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._unfilled if self._reads_in_place else self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        if self._reads_in_place:
            self._advance(nbytes)
            return
        data = self._scratch[:nbytes]
        while data:
            count = min(len(data), len(self._unfilled))
            self._unfilled[:count] = data[:count]
            data = data[count:]
            self._advance(count)

    @property
    def _reads_in_place(self) -> bool:
        return len(self._unfilled) >= _LARGE_BYTES

    def _advance(self, count: int) -> None:
        self._unfilled = self._unfilled[count:] or next(self._parts)

    def _read_frames(self) -> Generator[memoryview, None, None]:
        """Yields each piece of memory that is to be filled from the socket."""
        while True:
            yield from self._read_frame()

    def _read_frame(self) -> Generator[memoryview, None, None]:
        header = memoryview(bytearray(_HEADER.size))
        yield header
        pickle_size, count = _HEADER.unpack(header)
        pickle_start = count * _SIZE.size
        body = memoryview(bytearray(pickle_start + pickle_size))
        yield body
        large = [
            np.empty(size, np.uint8).data for (size,) in _SIZE.iter_unpack(body[:pickle_start])
        ]
        yield from large
        self._on_message(pickle.loads(body[pickle_start:], buffers=large))
