"""Keeps the import paths of earlier releases working, without importing anything early."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PRESENT_PATHS = {
    **{
        f"jitserve.api.{name}": f"jitserve.api.http.{name}"
        for name in ("access", "bodies", "errors", "exchange", "families", "gate", "server")
    },
    "jitserve.api.models": "jitserve.api.native.models",
    "jitserve.api.processors.base": "jitserve.service.pipelines.processor",
    "jitserve.api.processors.images": "jitserve.service.pipelines.images",
    "jitserve.api.processors.loading": "jitserve.service.pipelines.loading",
    "jitserve.api.torchserve.archive": "jitserve.service.repository.torchserve.archive",
    "jitserve.api.triton.config": "jitserve.service.repository.triton.config",
    "jitserve.api.triton.text_format": "jitserve.service.repository.triton.text_format",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _PRESENT_PATHS else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_PRESENT_PATHS[module.__name__])
