"""Futures' arguments as short texts, for people to read.

The store replaces a future's arguments with its outcome, so the latest are remembered here.
"""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from .jobs import PROCESSOR_KEY, Job
from .runners.protocol import Arguments, MethodDescription
from .store.futures import FutureRecord
from .values import valid_text

Preview = dict[str, str]  # by the argument's name

_REMEMBERED = 1000
_LONGEST_TEXT = 500
_ELEMENTS_SHOWN = 8


class Previews:
    def __init__(self) -> None:
        # An idempotency key gives the same id again once its future has expired, hence the time.
        self._kept: OrderedDict[tuple[str, float], Preview] = OrderedDict()

    def remember(self, record: FutureRecord, job: Job) -> None:
        """Do it before the run, which may write to the arguments."""
        names = parameter_names(job.target.description)
        self._kept[record.id, record.created] = preview(names, (job.args, job.kwargs))
        if len(self._kept) > _REMEMBERED:
            self._kept.popitem(last=False)

    def recall(self, record: FutureRecord) -> Preview | None:
        return self._kept.get((record.id, record.created))


def parameter_names(method: MethodDescription) -> list[str]:
    return [each.name for each in method.schema.arguments]


def preview(names: Sequence[str], arguments: Arguments) -> Preview:
    """An argument past the last of `names` goes by its position."""
    args, kwargs = arguments
    if request := kwargs.get(PROCESSOR_KEY):  # Its headers may hold a proxy's secrets.
        kwargs = {part: request[part] for part in ("body", "form", "query") if len(request[part])}
        if "body" in kwargs:
            text = bytes(kwargs["body"][: 4 * _LONGEST_TEXT]).decode(errors="replace")
            kwargs["body"] = kwargs["body"] if "\ufffd" in text[:_LONGEST_TEXT] else text
    labels = chain(names, map(str, count(len(names))))
    named = chain(zip(labels, args, strict=False), kwargs.items())
    return {name: _text(value) for name, value in named}


def _text(value: Any) -> str:
    text = ""
    for piece in _pieces(value):
        text += piece
        if len(text) > _LONGEST_TEXT:
            return f"{text[: _LONGEST_TEXT - 1]}…"
    return text


def _pieces(value: Any) -> Iterator[str]:
    """Lazily, so that the cost does not grow with the value."""
    match value:
        case np.ndarray():
            first = range(min(value.size, _ELEMENTS_SHOWN))  # `flat` takes at most 32 axes
            shown = [str(value[np.unravel_index(n, value.shape)]) for n in first]
            more = ["…"] if value.size > _ELEMENTS_SHOWN else []
            yield f"{value.dtype.name}{list(value.shape)} {{{', '.join(shown + more)}}}"
        case list():
            yield from _enclosed("[", map(_pieces, value), "]")
        case tuple():
            yield from _enclosed("(", map(_pieces, value), ")")
        case dict():
            pairs = (chain(_pieces(key), [": "], _pieces(item)) for key, item in value.items())
            yield from _enclosed("{", pairs, "}")
        case str():
            yield json.dumps(valid_text(value[:_LONGEST_TEXT]), ensure_ascii=False)
        case _:
            yield str(value)


def _enclosed(opening: str, items: Iterable[Iterable[str]], closing: str) -> Iterator[str]:
    yield opening
    for index, item in enumerate(items):
        if index:
            yield ", "
        yield from item
    yield closing
