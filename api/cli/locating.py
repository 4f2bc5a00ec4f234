"""Finds the model files in whatever `serve` takes: a file, a `.mar`, a folder or a repository."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ...engine import Module
from ...service.errors import InvalidRequestError
from ...service.repository.paths import sources_at
from ...service.repository.torchserve.archive import ModelArchive, is_model_archive
from ...service.repository.triton.config import MAX_CONFIG_BYTES, ModelConfig, read_config
from ...service.repository.triton.folders import CONFIG_FILE, ModelFiles, no_effect
from ...service.sources import kind_of, open_module


@dataclass(frozen=True)
class ModelFile:
    path: Path
    is_eval: bool = False  # whether a server calls `eval()` on it
    warnings: Sequence[str] = ()  # about its configuration

    def open(self, device: str = "cpu", precision: str | None = None) -> Module:
        module = open_module(self.path, kind_of(self.path), device, precision)
        return Module.eval(module) if self.is_eval else module  # It may have an `eval` of its own.


def sources_in(path: Path) -> list[Path]:
    if not path.exists():
        raise InvalidRequestError(f"{path} does not exist")
    if not (sources := sources_at(path)):
        raise InvalidRequestError(f"the folder {path} holds no model")
    return sources


@contextmanager
def model_file(path: Path) -> Iterator[ModelFile]:
    """The one model at `path`. Of a Triton model's versions, it is the newest."""
    source, *others = sources_in(path)
    if others:
        names = ", ".join(each.name for each in (source, *others))
        raise InvalidRequestError(f"{path} holds several models; name one of {names}")
    if is_model_archive(source):
        with TemporaryDirectory() as folder, closing(ModelArchive(source)) as archive:
            asyncio.run(_unpack(archive, unpacked := Path(folder, "model")))
            yield ModelFile(unpacked, is_eval=True)
    else:
        yield _newest_version(source) if source.is_dir() else ModelFile(source)


async def _unpack(archive: ModelArchive, target: Path) -> None:
    with target.open("wb") as file:
        async for block in archive.stream(archive.manifest.serialized_file):
            file.write(block)


def _newest_version(folder: Path) -> ModelFile:
    files, config = ModelFiles.in_folder(folder), ModelConfig()
    ignored: list[str] = []
    if CONFIG_FILE in files.contents:
        config, ignored = read_config(files.read(CONFIG_FILE, MAX_CONFIG_BYTES + 1))
    found = files.model(max(files.versions, default=1), config.default_model_filename)
    assert isinstance(found, Path)
    return ModelFile(found, warnings=no_effect(ignored))
