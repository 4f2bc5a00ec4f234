"""Models on the operator's disk: what each PATH of `jitserve serve` stands for.

A source is one model file, one model archive, or one model's folder in a Triton repository.
"""

import asyncio
import logging
import os
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

from ...engine.errors import JitError
from .. import ModuleOptions, Registration, Service
from ..errors import InvalidRequestError
from ..logs import log
from .torchserve.archive import ModelArchive, is_model_archive
from .torchserve.registration import Overrides, register_archive
from .triton.config import OtherBackendError
from .triton.folders import ModelFiles, is_model_folder, register_model

_ARCHIVE_SUFFIXES = (".mar", ".tar.gz", ".tgz")
_SUFFIXES = (".pt", ".pth", ".jit", ".ts", ".torchscript", ".py", ".ir", *_ARCHIVE_SUFFIXES)


async def serve_path(
    service: Service, path: Path | str, options: ModuleOptions | None = None
) -> None:
    """Register every model at `path`. What is already served, and has not changed, stays."""
    sources = _sources_at(Path(path))
    if not sources:
        raise InvalidRequestError(
            f"cannot serve {path}: the folder holds no Triton model, "
            f"and no file that ends in {', '.join(_SUFFIXES)}"
        )
    for source in sources:
        try:
            await register_source(service, source, options or ModuleOptions())
        except OtherBackendError as error:
            log("model skipped", logging.WARNING, module=_name_of(source), reason=str(error))
        except (JitError, OSError) as error:
            raise InvalidRequestError(f"cannot serve {source}: {error}") from error


async def register_source(service: Service, source: Path, options: ModuleOptions) -> None:
    if _is_archive(source):
        await register_archive(service, source, options, Overrides(url=source.name))
    elif source.is_dir():
        await register_model(service, _name_of(source), ModelFiles.in_folder(source), options)
    else:
        await service.register(Registration(source.stem, source, options=options, only_if_new=True))


async def stored_sources(service: Service) -> list[Path]:
    """What the `model_store` setting holds at this moment."""
    paths = [path for path in map(Path, service.settings.model_store) if path.exists()]
    return [source for path in paths for source in await asyncio.to_thread(_sources_at, path)]


async def stored_models(service: Service) -> dict[str, list[Path]]:
    """The stored sources, by the name that they are served under."""
    models = defaultdict(list)
    for source in await stored_sources(service):
        models[await asyncio.to_thread(_name_of, source)].append(source)
    return dict(models)


def _sources_at(path: Path) -> list[Path]:
    if not path.is_dir() or _is_source(path):
        return [path]
    entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(".")]
    sources = [entry for entry in entries if _is_source(entry)]
    if any(source.is_dir() or _is_archive(source) for source in sources):
        # Beside another server's models, Python is a script of the owner's and not TorchScript.
        return [source for source in sources if source.suffix != ".py"]
    return sources


def _is_source(path: Path) -> bool:
    if path.is_dir():
        return is_model_folder(path) or is_model_archive(path)
    return path.name.lower().endswith(_SUFFIXES)


def _is_archive(source: Path) -> bool:
    if source.is_dir():
        return is_model_archive(source)
    return source.name.lower().endswith(_ARCHIVE_SUFFIXES)


def _name_of(source: Path) -> str:
    if _is_archive(source):
        with suppress(JitError), closing(ModelArchive(source)) as archive:
            return archive.manifest.model_name
    return Path(os.path.abspath(source)).name if source.is_dir() else source.stem
