"""Finds the processors that the command line names. No request can reach this."""

from collections.abc import Iterable

from ..errors import InvalidRequestError
from ..operator_code import import_place
from . import addresses
from .processor import Processor

USAGE = f"{addresses.USAGE}=FILE.py[:NAME] or {addresses.USAGE}=PACKAGE[:NAME]"

_DEFAULT_NAME = "processor"


def load_processors(options: Iterable[str]) -> dict[str, Processor]:
    processors = {}
    for option in options:
        key, _, source = option.partition("=")
        if not key or not source:
            raise InvalidRequestError(f"a processor is given as {USAGE}, not as {option!r}")
        try:
            processors[key] = _load(source)
        except Exception as error:  # The operator's code may raise anything.
            problem = f"{type(error).__name__}: {error}"
            raise InvalidRequestError(f"cannot load the processor {source}: {problem}") from error
    return processors


def _load(source: str) -> Processor:
    place, _, name = source.rpartition(":")
    if not place or not name.isidentifier():  # The colon of a drive letter names nothing.
        place, name = source, _DEFAULT_NAME
    found = getattr(import_place(place), name)
    processor = found() if callable(found) else found
    if not isinstance(processor, Processor):
        raise TypeError(f"{name} is neither a Processor nor a function that returns one")
    return processor
