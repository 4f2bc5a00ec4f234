"""Request bodies as people send them: compressed, or wrapped in a form."""

import zlib
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager

from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ...service.errors import InvalidRequestError, TooLargeError

Chunks = AsyncGenerator[bytes, None]

GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BLOCK_BYTES = 1 << 20


def too_large(setting: str, limit: int) -> TooLargeError:
    return TooLargeError(f"the body exceeds the limit {setting}={limit}")


async def limited(chunks: AsyncIterable[bytes], setting: str, limit: int) -> Chunks:
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise too_large(setting, limit)
        yield chunk


async def inflated(chunks: AsyncIterable[bytes]) -> Chunks:
    """Decompresses a block at a time, so that a size limit can stop it early."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        async for chunk in chunks:
            while chunk:
                if inflater.eof:  # A gzip file may have several members.
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                yield inflater.decompress(chunk, _BLOCK_BYTES)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    except zlib.error as error:
        raise InvalidRequestError(f"the body is not valid gzip or deflate: {error}") from error
    if not inflater.eof:
        raise InvalidRequestError("the compressed body is cut short")


async def inflated_if_gzip(chunks: AsyncIterable[bytes]) -> Chunks:
    """For a `.gz` file that was sent as it is, with no Content-Encoding."""
    rest = aiter(chunks)
    first = await anext(rest, b"")

    async def whole() -> Chunks:
        yield first
        async for chunk in rest:
            yield chunk

    async for chunk in inflated(whole()) if first.startswith(GZIP_MAGIC) else whole():
        yield chunk


@asynccontextmanager
async def parsed_form(content_type: str, chunks: Chunks, limit: int) -> AsyncIterator[FormData]:
    parser = MultiPartParser(Headers({"content-type": content_type}), chunks, max_part_size=limit)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise InvalidRequestError(f"the form is malformed: {error}") from error
    try:
        check_distinct(name for name, _ in form.multi_items())
        yield form
    finally:
        await form.close()


def check_distinct(fields: Iterable[str]) -> None:
    """Otherwise the answer would be for one of them alone."""
    for name, count in Counter(fields).items():
        if count > 1:
            raise InvalidRequestError(
                f"the form has {count} parts named {name!r}: send each in a request of its own"
            )


async def part_chunks(part: UploadFile | str) -> Chunks:
    if isinstance(part, str):
        yield part.encode()
    else:
        while block := await part.read(_BLOCK_BYTES):
            yield block


async def joined(chunks: AsyncIterable[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])
