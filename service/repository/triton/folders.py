"""Registers a model from the files of its folder in a Triton repository."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ....engine import Method
from ....engine.limits import check_limit
from ... import ModuleOptions, Registration, Service
from ...errors import InvalidRequestError
from ...runners.protocol import Arguments
from ...sources import decode_text, kind_of, open_module
from ...values import Array
from ...versions import MAX_SIDE_FILES
from ..plans import Plan
from .binding import METHOD
from .config import (
    CONFIG_KEY,
    MAX_CONFIG_BYTES,
    PYTHON,
    ModelConfig,
    OtherBackendError,
    WarmUpInput,
    check_stands_in,
    read_config,
)
from .contracts import ConfiguredContract
from .declared import DeclaredTensors
from .pipelines import ensemble_of, placeholder_source
from .sequences import ImplicitInputs, Parameters, filled, state_files
from .tensors import about

CONFIG_FILE = "config.pbtxt"

_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")
_NOT_EXTRA = re.compile(r"^(model\.|warmup/|config\.pbtxt$)|(^|/)\.|\.pyc?$")
_NEED_TENSORS = ("max_batch_size", "dynamic_batching", "sequence_batching", "model_warmup")


@dataclass(frozen=True)
class ModelFiles:
    """A configuration's file names are looked up here, so that none of them becomes a path."""

    contents: Mapping[str, Path | bytes]  # by their paths inside the model's folder
    folders: Sequence[str] = ()  # empty ones too

    @classmethod
    def in_folder(cls, folder: Path) -> "ModelFiles":
        found = (path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))
        files = {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}
        return cls(files, [path.name for path in folder.glob("*") if path.is_dir()])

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

    def extras(self, number: int, model_file: str) -> dict[str, Path | bytes]:
        """What a processor may read: the files beside the configuration, and one version's."""
        shared = {n: n for n in self.contents if not _VERSION.fullmatch(n.partition("/")[0])}
        own = {n.removeprefix(f"{number}/"): n for n in self.contents if n.startswith(f"{number}/")}
        names = shared | own
        kept = [n for n in sorted(names) if n != model_file and not _NOT_EXTRA.search(n)]
        return {name: self.contents[names[name]] for name in kept[:MAX_SIDE_FILES]}

    def read(self, name: str, at_most: int = -1) -> bytes:
        content = self.find(name)
        if isinstance(content, bytes):
            return content
        with content.open("rb") as file:
            return file.read(at_most)


def is_model_folder(path: Path) -> bool:
    return (path / CONFIG_FILE).is_file() or any(
        file.suffix in (".pt", ".pt2") for file in path.glob("[0-9]*/model.*")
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
    has_processor: bool = False,
) -> Plan:
    """It is good until `opened` closes."""
    has_processor |= bool(service.pipelines and service.pipelines.covers(name))
    config, ignored = _config_of(name, files, config_json, has_processor)
    is_pipeline = config.is_ensemble or config.is_python
    present = files.versions
    if is_pipeline:  # Its version folders may be empty, and Git keeps no such folder.
        numbered = map(int, filter(_VERSION.fullmatch, files.folders))
        present = list({*numbered, *present}) or [1]
    numbers = config.version_policy.choose(present)
    if not numbers:
        raise InvalidRequestError("it has no numbered version folder that version_policy allows")
    if len(numbers) > service.settings.max_versions:
        raise InvalidRequestError(f"its {len(numbers)} versions exceed the limit max_versions")
    registrations = []
    for number in numbers:
        filename = config.default_model_filename
        content = placeholder_source(config) if is_pipeline else files.model(number, filename)
        path = await opened.enter_async_context(service.stored(content))
        bare = Registration(name, path, options=options, number=number, only_if_new=True)
        configure = _as_pipeline if is_pipeline else partial(_configured, path=path)
        planned = await asyncio.to_thread(configure, bare, config, files, ignored)
        side_files = files.extras(number, filename) | dict(planned.side_files)
        registrations.append(replace(planned, side_files=side_files))
    return Plan(registrations, is_whole=True)


def _config_of(
    name: str, files: ModelFiles, config_json: str | None, has_processor: bool
) -> tuple[ModelConfig, list[str]]:
    if config_json is not None:
        config, ignored = read_config(config_json.encode(errors="replace"), True, has_processor)
    elif CONFIG_FILE in files.contents:
        try:
            config, ignored = read_config(
                files.read(CONFIG_FILE, MAX_CONFIG_BYTES + 1), False, has_processor
            )
        except InvalidRequestError as error:
            raise type(error)(f"{CONFIG_FILE}: {error}") from error
    else:
        config, ignored = ModelConfig(), []
    is_named = config.default_model_filename != "model.pt"
    models = {file.partition("/")[2] for file in files.contents} & {
        "model.py",
        "model.pt",
        "model.pt2",
    }
    if models == {"model.py"} and not (is_named or config.is_ensemble):  # as Triton tells it
        check_stands_in(has_processor)
        config = config.model_copy(update={"platform": "", "backend": PYTHON})
    if config.name not in ("", name):
        raise InvalidRequestError(f"the configuration names {config.name!r}, not {name!r}")
    ignored += [f"model_warmup {sample.name!r}" for sample in config.model_warmup[1:]]
    return config.model_copy(update={"name": name}), ignored


def _as_pipeline(
    bare: Registration, config: ModelConfig, files: ModelFiles, ignored: list[str]
) -> Registration:
    DeclaredTensors(config)  # Each raises now what it would at the first request.
    if config.is_ensemble:
        ensemble_of(config)
    in_vain = [name for name in ("dynamic_batching", "model_warmup") if getattr(config, name)]
    described = _described(bare, config, files, ignored + in_vain)
    return replace(described, kind="source", options=ModuleOptions())


def _configured(
    bare: Registration, config: ModelConfig, files: ModelFiles, ignored: list[str], path: Path
) -> Registration:
    """Checks the configuration against the method, before it can replace a working version."""
    if not config.input and not config.output:
        in_vain = [name for name in _NEED_TENSORS if getattr(config, name)]
        return replace(bare, metadata={"warnings": no_effect(ignored + in_vain)})
    method = open_module(path, kind_of(path)).get_method(METHOD)
    contract = ConfiguredContract(config, method.schema)
    start = Parameters(sequence_id=1, sequence_start=True)
    implicit = ImplicitInputs(config, files.read).for_request(start, None)
    options = bare.options
    if config.dynamic_batching and _can_batch(config, method):
        batching = {"batch": [METHOD], "max_batch_size": config.max_batch_size}
        options = options.model_copy(update=batching)
    elif config.dynamic_batching:
        ignored = [*ignored, "dynamic_batching"]
    warm_up = _warm_up(contract, files, implicit)
    return replace(_described(bare, config, files, ignored), options=options, warm_up=warm_up)


def _described(
    bare: Registration, config: ModelConfig, files: ModelFiles, ignored: list[str]
) -> Registration:
    labels = [output.label_filename for output in config.output if output.label_filename]
    warnings = [*no_effect(ignored), *_encoding_warnings(labels, files)]
    return replace(
        bare,
        metadata={CONFIG_KEY: config.as_json(), "warnings": warnings},
        side_files={name: files.find(name) for name in labels + state_files(config)},
    )


def no_effect(ignored: list[str]) -> list[str]:
    return [f"the setting {setting} has no effect" for setting in ignored]


def _encoding_warnings(labels: list[str], files: ModelFiles) -> Iterator[str]:
    for name in labels:
        try:
            decode_text(files.read(name))
        except UnicodeDecodeError as error:
            yield f"{name} is neither UTF-8 nor UTF-16, so some labels are garbled: {error}"


def _can_batch(config: ModelConfig, method: Method) -> bool:
    """Only tensors with rows can be joined, and only for a method that keeps no state."""
    has_strings = any(each.datatype == "BYTES" for each in config.input + config.output)
    is_ragged = config.batch_input or any(each.allow_ragged_batch for each in config.input)
    return config.max_batch_size > 0 and not (has_strings or is_ragged or method.is_stateful)


def _warm_up(
    contract: ConfiguredContract, files: ModelFiles, implicit: dict[str, Array]
) -> dict[str, Arguments]:
    config = contract.config
    if not config.model_warmup:
        return {}
    sample, inputs = config.model_warmup[0], {}
    rows = min(sample.batch_size or 1, config.max_batch_size)
    for name, spec in sample.inputs.items():
        with about("warm-up input", name):
            row = _warm_up_tensor(spec, files)
        check_limit("allocation_bytes", rows * row.nbytes)
        inputs[name] = np.repeat(row[np.newaxis], rows, axis=0) if rows else row
    for each in config.batch_input:
        if each.source_input[0] not in inputs:
            raise InvalidRequestError(f"model_warmup lacks the input {each.source_input[0]!r}")
    return {METHOD: ([], contract.binding.kwargs(implicit | contract.declared.for_model(inputs)))}


def _warm_up_tensor(spec: WarmUpInput, files: ModelFiles) -> Array:
    data = files.read(f"warmup/{spec.input_data_file}") if spec.input_data_file else None
    tensor = filled(spec, data)
    if spec.random_data and tensor.dtype.kind == "f":  # A random integer is rarely a valid index.
        tensor[...] = np.random.default_rng(0).random(tensor.shape)
    return tensor
