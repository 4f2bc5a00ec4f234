"""Finds the processors that the command line names. No request can reach this."""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from ..errors import InvalidRequestError
from .processor import Processor

USAGE = "MODULE[/METHOD]=FILE.py[:NAME] or MODULE[/METHOD]=PACKAGE[:NAME]"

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
    found = getattr(_import(place), name)
    processor = found() if callable(found) else found
    if not isinstance(processor, Processor):
        raise TypeError(f"{name} is neither a Processor nor a function that returns one")
    return processor


def _import(place: str) -> ModuleType:
    """A file can import its neighbours, as a script can."""
    if not place.endswith(".py"):
        return import_module(place)
    path = Path(place).resolve(strict=True)
    sys.path.append(str(path.parent))
    name = f"jitserve_processor_{path.stem}"
    loader = SourceFileLoader(name, str(path))
    sys.modules[name] = module = module_from_spec(ModuleSpec(name, loader))
    module.__file__ = str(path)
    loader.exec_module(module)
    return module
