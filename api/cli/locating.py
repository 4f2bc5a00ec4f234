"""Finds the model files in whatever `serve` takes: a file, a `.mar`, a folder or a repository."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...service.errors import InvalidRequestError
from ...service.repository.paths import sources_at
from ...service.repository.torchserve.archive import ModelArchive, is_model_archive
from ...service.repository.triton.config import MAX_CONFIG_BYTES, ModelConfig, read_config
from ...service.repository.triton.folders import CONFIG_FILE, ModelFiles


def sources_in(path: Path) -> list[Path]:
    if not path.exists():
        raise InvalidRequestError(f"{path} does not exist")
    if not (sources := sources_at(path)):
        raise InvalidRequestError(f"the folder {path} holds no model")
    return sources


@contextmanager
def model_file(path: Path) -> Iterator[Path]:
    """The one model at `path`. Of a Triton model's versions, it is the newest."""
    source, *others = sources_in(path)
    if others:
        names = ", ".join(each.name for each in (source, *others))
        raise InvalidRequestError(f"{path} holds several models; name one of {names}")
    if is_model_archive(source):
        with TemporaryDirectory() as folder, closing(ModelArchive(source)) as archive:
            asyncio.run(_unpack(archive, unpacked := Path(folder, "model")))
            yield unpacked
    else:
        yield _newest_version(source) if source.is_dir() else source


async def _unpack(archive: ModelArchive, target: Path) -> None:
    with target.open("wb") as file:
        async for block in archive.stream(archive.manifest.serialized_file):
            file.write(block)


def _newest_version(folder: Path) -> Path:
    files, config = ModelFiles.in_folder(folder), ModelConfig()
    if CONFIG_FILE in files.contents:
        config, _ = read_config(files.read(CONFIG_FILE, MAX_CONFIG_BYTES + 1))
    found = files.model(max(files.versions, default=1), config.default_model_filename)
    assert isinstance(found, Path)
    return found
