"""Imports the Python that the command line names. No request can reach this."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType


def import_place(place: str) -> ModuleType:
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
