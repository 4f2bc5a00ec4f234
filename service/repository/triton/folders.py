"""Registers a model from the files of its folder in a Triton repository."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ....engine import Method
from ....engine.limits import check_limit
from ... import ModuleOptions, Registration, Service
from ...errors import InvalidRequestError
from ...runners.protocol import Arguments
from ...sources import decode_text, kind_of, open_module
from ...values import Array
from ..plans import Plan
from .binding import METHOD, InputBinding
from .config import (
    CONFIG_KEY,
    MAX_CONFIG_BYTES,
    ModelConfig,
    OtherBackendError,
    WarmUpInput,
    read_config,
)
from .contracts import ConfiguredContract
from .sequences import ImplicitInputs, Parameters, filled, state_files
from .tensors import about

CONFIG_FILE = "config.pbtxt"

_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_NEED_TENSORS = ("max_batch_size", "dynamic_batching", "sequence_batching", "model_warmup")


@dataclass(frozen=True)
class ModelFiles:
    """A configuration's file names are looked up here, so that none of them becomes a path."""

    contents: Mapping[str, Path | bytes]  # by their paths inside the model's folder

    @classmethod
    def in_folder(cls, folder: Path) -> "ModelFiles":
        files = (path for pattern in ("*", "*/*") for path in folder.glob(pattern))
        return cls({path.relative_to(folder).as_posix(): path for path in files if path.is_file()})

    @property
    def versions(self) -> list[int]:
        folders = {name.partition("/")[0] for name in self.contents if "/" in name}
        return [int(folder) for folder in folders if _VERSION.fullmatch(folder)]

    def find(self, name: str) -> Path | bytes:
        if name not in self.contents:
            raise InvalidRequestError(f"the model has no file {name!r}")
        return self.contents[name]

    def model(self, number: int, name: str) -> Path | bytes:
        """Without a backend in the configuration, Triton goes by the file's name."""
        wanted = f"{number}/{name}"
        if name == "model.pt" and wanted not in self.contents and f"{wanted}2" in self.contents:
            wanted += "2"
        others = [each for each in self.contents if each.startswith(f"{number}/model.")]
        if others and name == "model.pt" and wanted not in self.contents:
            raise OtherBackendError(f"it has {others[0]}, and only {wanted} would be served")
        return self.find(wanted)

    def read(self, name: str, at_most: int = -1) -> bytes:
        content = self.find(name)
        if isinstance(content, bytes):
            return content
        with content.open("rb") as file:
            return file.read(at_most)


def is_model_folder(path: Path) -> bool:
    return (path / CONFIG_FILE).is_file() or any(
        file.suffix in (".pt", ".pt2") for file in path.glob("[1-9]*/model.*")
    )


async def register_model(
    service: Service,
    name: str,
    files: ModelFiles,
    options: ModuleOptions,
    config_json: str | None = None,
) -> None:
    """Serve the versions that the policy chooses, and no others. `config_json` overrides a file."""
    async with AsyncExitStack() as opened:
        plan = await plan_of_model(service, name, files, options, opened, config_json)
        await plan.carry_out(service)


async def plan_of_model(
    service: Service,
    name: str,
    files: ModelFiles,
    options: ModuleOptions,
    opened: AsyncExitStack,
    config_json: str | None = None,
) -> Plan:
    """It is good until `opened` closes."""
    config, ignored = _config_of(name, files, config_json)
    numbers = config.version_policy.choose(files.versions)
    if not numbers:
        raise InvalidRequestError("it has no numbered version folder that version_policy allows")
    if len(numbers) > service.settings.max_versions:
        raise InvalidRequestError(f"its {len(numbers)} versions exceed the limit max_versions")
    registrations = []
    for number in numbers:
        content = files.model(number, config.default_model_filename)
        path = await opened.enter_async_context(service.stored(content))
        bare = Registration(name, path, options=options, number=number, only_if_new=True)
        registration = await asyncio.to_thread(_configured, bare, path, config, files, ignored)
        registrations.append(registration)
    return Plan(registrations, is_whole=True)


def _config_of(
    name: str, files: ModelFiles, config_json: str | None
) -> tuple[ModelConfig, list[str]]:
    if config_json is not None:
        config, ignored = read_config(config_json.encode(errors="replace"), is_json=True)
    elif CONFIG_FILE in files.contents:
        try:
            config, ignored = read_config(files.read(CONFIG_FILE, MAX_CONFIG_BYTES + 1))
        except InvalidRequestError as error:
            raise type(error)(f"{CONFIG_FILE}: {error}") from error
    else:
        config, ignored = ModelConfig(), []
    if config.name not in ("", name):
        raise InvalidRequestError(f"the configuration names {config.name!r}, not {name!r}")
    ignored += [f"model_warmup {sample.name!r}" for sample in config.model_warmup[1:]]
    return config.model_copy(update={"name": name}), ignored


def _configured(
    bare: Registration, path: Path, config: ModelConfig, files: ModelFiles, ignored: list[str]
) -> Registration:
    """Checks the configuration against the method, before it can replace a working version."""
    if not config.input and not config.output:
        in_vain = [name for name in _NEED_TENSORS if getattr(config, name)]
        return replace(bare, metadata={"warnings": _no_effect(ignored + in_vain)})
    method = open_module(path, kind_of(path)).get_method(METHOD)
    binding = ConfiguredContract(config, method.schema).binding
    start = Parameters(sequence_id=1, sequence_start=True)
    implicit = ImplicitInputs(config, files.read).for_request(start, None)
    options = bare.options
    if config.dynamic_batching and _can_batch(config, method):
        batching = {"batch": [METHOD], "max_batch_size": config.max_batch_size}
        options = options.model_copy(update=batching)
    elif config.dynamic_batching:
        ignored = [*ignored, "dynamic_batching"]
    labels = [output.label_filename for output in config.output if output.label_filename]
    warnings = [*_no_effect(ignored), *_encoding_warnings(labels, files)]
    return replace(
        bare,
        options=options,
        metadata={CONFIG_KEY: config.as_json(), "warnings": warnings},
        side_files={name: files.find(name) for name in labels + state_files(config)},
        warm_up=_warm_up(config, files, binding, implicit),
    )


def _no_effect(ignored: list[str]) -> list[str]:
    return [f"the setting {setting} has no effect" for setting in ignored]


def _encoding_warnings(labels: list[str], files: ModelFiles) -> Iterator[str]:
    for name in labels:
        try:
            decode_text(files.read(name))
        except UnicodeDecodeError as error:
            yield f"{name} is neither UTF-8 nor UTF-16, so some labels are garbled: {error}"


def _can_batch(config: ModelConfig, method: Method) -> bool:
    """Only tensors can be joined, and only for a method that keeps no state."""
    has_strings = any(each.datatype == "BYTES" for each in config.input + config.output)
    return config.max_batch_size > 0 and not has_strings and not method.is_stateful


def _warm_up(
    config: ModelConfig, files: ModelFiles, binding: InputBinding, implicit: dict[str, Array]
) -> dict[str, Arguments]:
    if not config.model_warmup:
        return {}
    sample, inputs = config.model_warmup[0], dict(implicit)
    rows = min(sample.batch_size or 1, config.max_batch_size)
    reshapes = {each.name: each.reshape.shape for each in config.input if each.reshape}
    for name, spec in sample.inputs.items():
        with about("warm-up input", name):
            row = _warm_up_tensor(spec, files)
            row = row.reshape(reshapes.get(name, row.shape))
        check_limit("allocation_bytes", rows * row.nbytes)
        inputs[name] = np.repeat(row[np.newaxis], rows, axis=0) if rows else row
    return {METHOD: ([], binding.kwargs(inputs))}


def _warm_up_tensor(spec: WarmUpInput, files: ModelFiles) -> Array:
    data = files.read(f"warmup/{spec.input_data_file}") if spec.input_data_file else None
    tensor = filled(spec, data)
    if spec.random_data and tensor.dtype.kind == "f":  # A random integer is rarely a valid index.
        tensor[...] = np.random.default_rng(0).random(tensor.shape)
    return tensor
