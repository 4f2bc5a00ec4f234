"""Triton's model configuration: the settings that we follow, and a list of those that we do not."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import InvalidRequestError
from ...sources import decode_text
from .text_format import as_list, parse_text_format

T = TypeVar("T")

CONFIG_KEY = "triton_config"  # in a version's metadata
MAX_CONFIG_BYTES = 1 << 20
PLATFORM, BACKEND = "pytorch_libtorch", "pytorch"
ENSEMBLE, PYTHON = "ensemble", "python"  # a platform, and a backend


class OtherBackendError(InvalidRequestError):
    """A model that is not TorchScript."""


def _unless_unset(default: Any) -> BeforeValidator:
    """Protobuf cannot tell an empty or zero value from none."""
    return BeforeValidator(lambda value: value or default)


def _as_map(value: Any) -> Any:
    """The text format writes a map as entries with a key and a value; JSON writes an object."""
    entries = as_list(value)
    if all(isinstance(entry, dict) and isinstance(entry.get("key"), str) for entry in entries):
        return {entry["key"]: entry.get("value", {}) for entry in entries}
    return value


Repeated = Annotated[list[T], BeforeValidator(as_list)]
Map = Annotated[dict[str, T], BeforeValidator(_as_map)]
Count = Annotated[int, Field(ge=0, lt=2**64)]
Dims = Repeated[Annotated[int, Field(ge=-1, lt=2**63)]]
DataType = Literal[
    "TYPE_BOOL",
    "TYPE_UINT8",
    "TYPE_UINT16",
    "TYPE_UINT32",
    "TYPE_INT8",
    "TYPE_INT16",
    "TYPE_INT32",
    "TYPE_INT64",
    "TYPE_FP16",
    "TYPE_BF16",
    "TYPE_FP32",
    "TYPE_FP64",
    "TYPE_STRING",
]


class Section(BaseModel):
    model_config = ConfigDict(extra="allow", protected_namespaces=(), defer_build=True)

    # Fields that have no effect, but that clients read back. Undeclared ones are not kept.
    only_shown: ClassVar[tuple[str, ...]] = ()

    def drop_ignored(self, path: str = "") -> Iterator[str]:
        """Forgets the undeclared settings, and yields the path of each one that has no effect."""
        extra = self.model_extra or {}
        shown = [name for name in self.only_shown if getattr(self, name)]
        yield from (path + name for name in [*extra, *shown])
        extra.clear()
        for name, value in self:
            for item in value.values() if isinstance(value, dict) else as_list(value):
                if isinstance(item, Section):
                    yield from item.drop_ignored(f"{path}{name}.")


class Typed(Section):
    data_type: DataType
    dims: Dims = []

    @property
    def datatype(self) -> str:
        """The type's name on the wire."""
        return "BYTES" if self.data_type == "TYPE_STRING" else self.data_type.removeprefix("TYPE_")


class Reshape(Section):
    shape: Dims = []


class TensorConfig(Typed):
    name: str
    reshape: Reshape | None = None


class InputConfig(TensorConfig):
    format: str = "FORMAT_NONE"  # only a note for clients, to Triton too
    optional: bool = False
    allow_ragged_batch: bool = False


class OutputConfig(TensorConfig):
    label_filename: str = ""


Names = Annotated[Repeated[str], Field(min_length=1)]
OneName = Annotated[Names, Field(max_length=1)]


class BatchInput(Section):
    kind: Literal[
        "BATCH_ELEMENT_COUNT",
        "BATCH_ACCUMULATED_ELEMENT_COUNT",
        "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO",
        "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE",
        "BATCH_ITEM_SHAPE",
        "BATCH_ITEM_SHAPE_FLATTEN",
    ] = "BATCH_ELEMENT_COUNT"
    target_name: Names
    data_type: Literal["TYPE_INT32", "TYPE_FP32"]
    source_input: OneName


class BatchOutput(Section):
    kind: Literal["BATCH_SCATTER_WITH_INPUT_SHAPE"] = "BATCH_SCATTER_WITH_INPUT_SHAPE"
    target_name: Names
    source_input: OneName


class EnsembleStep(Section):
    model_name: str
    model_version: Annotated[int, Field(ge=-1, lt=10**18)] = -1
    input_map: Map[str] = {}
    output_map: Map[str] = {}


class EnsembleScheduling(Section):
    step: Repeated[EnsembleStep] = []


class TransactionPolicy(Section):
    decoupled: bool = False  # only a note for clients: a processor streams if it yields


class Latest(Section):
    num_versions: Count = 1


class Specific(Section):
    versions: Repeated[int] = []


class VersionPolicy(Section):
    latest: Latest | None = None
    all: Section | None = None
    specific: Specific | None = None

    def choose(self, numbers: list[int]) -> list[int]:
        """The versions to serve, from those that exist, oldest first."""
        numbers = sorted(numbers)
        if self.specific is not None:
            return [number for number in numbers if number in self.specific.versions]
        if self.all is not None:
            return numbers
        return numbers[-(self.latest or Latest()).num_versions :]


class QueuePolicy(Section):
    timeout_action: Literal["REJECT", "DELAY"] = "REJECT"
    default_timeout_microseconds: Count = 0
    allow_timeout_override: bool = False
    max_queue_size: Count = 0

    def seconds_to_wait(self, asked_microseconds: int) -> float | None:
        """A request may shorten the timeout, if it may change it at all."""
        asked = asked_microseconds if self.allow_timeout_override else 0
        wait = min(filter(None, (asked, self.default_timeout_microseconds)), default=0)
        return wait / 1e6 if wait and self.timeout_action == "REJECT" else None


class DynamicBatching(Section):
    only_shown = ("preferred_batch_size", "max_queue_delay_microseconds")

    preferred_batch_size: Repeated[int] = []
    max_queue_delay_microseconds: Count = 0
    priority_levels: Count = 0
    default_priority_level: Count = 0
    default_queue_policy: QueuePolicy | None = None


class Control(Section):
    kind: Literal[
        "CONTROL_SEQUENCE_START",
        "CONTROL_SEQUENCE_END",
        "CONTROL_SEQUENCE_READY",
        "CONTROL_SEQUENCE_CORRID",
    ] = "CONTROL_SEQUENCE_START"
    fp32_false_true: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    int32_false_true: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    bool_false_true: Annotated[list[bool], Field(min_length=2, max_length=2)] | None = None
    data_type: Literal[DataType, "TYPE_UINT32", "TYPE_UINT64"] | None = None


class ControlInput(Section):
    name: str
    control: Annotated[Repeated[Control], Field(min_length=1, max_length=1)]


class InitialState(Typed):
    name: str = ""
    zero_data: bool = False
    data_file: str = ""


class State(Typed):
    input_name: str
    output_name: str
    initial_state: Repeated[InitialState] = []


class Oldest(BaseModel, extra="allow", defer_build=True):
    preferred_batch_size: Repeated[int] | None = None


class SequenceBatching(Section):
    only_shown = ("oldest", "direct")

    max_sequence_idle_microseconds: Annotated[Count, _unless_unset(1_000_000)] = 1_000_000
    control_input: Repeated[ControlInput] = []
    state: Repeated[State] = []
    oldest: Oldest | None = None
    direct: dict[str, Any] | None = None


class WarmUpInput(Typed):
    zero_data: bool = False
    random_data: bool = False
    input_data_file: str = ""


class WarmUp(Section):
    name: str = ""
    batch_size: Count = 1
    inputs: Map[WarmUpInput] = {}


class InstanceGroup(BaseModel, defer_build=True):
    count: int = 1
    kind: str = "KIND_AUTO"
    gpus: Repeated[int] = []


class ModelConfig(Section):
    only_shown = ("instance_group",)

    name: str = ""
    platform: str = PLATFORM
    backend: str = BACKEND
    default_model_filename: Annotated[str, _unless_unset("model.pt")] = "model.pt"
    version_policy: VersionPolicy = Field(default_factory=lambda: VersionPolicy(latest=Latest()))
    max_batch_size: Count = 0
    input: Repeated[InputConfig] = []
    output: Repeated[OutputConfig] = []
    batch_input: Repeated[BatchInput] = []
    batch_output: Repeated[BatchOutput] = []
    ensemble_scheduling: EnsembleScheduling | None = None
    model_transaction_policy: TransactionPolicy | None = None
    dynamic_batching: DynamicBatching | None = None
    sequence_batching: SequenceBatching | None = None
    model_warmup: Repeated[WarmUp] = []
    instance_group: Repeated[InstanceGroup] = []
    parameters: Map[dict[str, str]] = {}

    @property
    def is_ensemble(self) -> bool:
        return self.platform == ENSEMBLE

    @property
    def is_python(self) -> bool:
        return self.backend == PYTHON

    def full_shape(self, dims: list[int], rows: int = -1) -> list[int]:
        """`dims` behind the batch axis, if the model has one."""
        return [rows, *dims] if self.max_batch_size else dims

    def as_json(self) -> dict[str, Any]:
        """Clients take a section's presence for its being on, so unset ones are left out."""
        return self.model_dump(exclude_none=True)


def read_config(
    data: bytes, is_json: bool = False, has_processor: bool = False
) -> tuple[ModelConfig, list[str]]:
    """The configuration, and the settings in it that have no effect."""
    if len(data) > MAX_CONFIG_BYTES:
        raise InvalidRequestError(f"the configuration is larger than {MAX_CONFIG_BYTES} bytes")
    try:
        # As in Triton, a comment may be in any encoding.
        document = json.loads(data) if is_json else parse_text_format(decode_text(data, "replace"))
        config = ModelConfig.model_validate(_with_backend(document, has_processor))
    except ValidationError as error:
        problem = error.errors()[0]
        setting = ".".join(map(str, problem["loc"])) or "the configuration"
        raise InvalidRequestError(f"{setting}: {problem['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"the configuration is not valid JSON: {error}") from error
    ignored = [*config.drop_ignored(), *(f"parameters.{key}" for key in config.parameters)]
    return config, list(dict.fromkeys(ignored))


def check_stands_in(has_processor: bool) -> None:
    if not has_processor:
        raise OtherBackendError(
            "its backend is 'python', and the model.py of a repository is never run; "
            "a processor can take its place: see --processor"
        )


def _with_backend(document: Any, has_processor: bool) -> Any:
    """Comes first, since another backend's settings need not make sense to us."""
    if not isinstance(document, dict):
        return document
    if document.get("platform") == ENSEMBLE:
        return document | {"backend": ""}
    if document.get("backend") == PYTHON:
        check_stands_in(has_processor)
        return document | {"platform": ""}
    for setting, ours in (("platform", PLATFORM), ("backend", BACKEND)):
        if (value := document.get(setting) or ours) != ours:
            raise OtherBackendError(f"its {setting} is {value!r}, and only {ours!r} is served")
    return document | {"platform": PLATFORM, "backend": BACKEND}
