"""The bodies of the native routes, as the OpenAPI document shows them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from pydantic import BaseModel, ConfigDict, Field

from ...service import ModuleOptions
from ...service.sources import SourceKind
from ...service.statistics import ShadowReport
from ...service.store.futures import FutureState


class Model(BaseModel, defer_build=True):
    pass  # Each is built at its first use, which a start does not wait for.


class Request(Model):
    model_config = ConfigDict(extra="forbid")


class RunRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A tensor is a bare nested list, or an object with `dtype`, `shape` and `data`."""

    stack: Annotated[list[Any], Meta(description="Arguments by position.")] = []
    kwargs: Annotated[dict[str, Any], Meta(description="Arguments by name.")] = {}
    session: Annotated[str | None, Meta(description="The session to run in.")] = None
    version: Annotated[int | None, Meta(description="The version, if not the default.")] = None
    timeout: Annotated[float, Meta(gt=0, le=1e9, description="Seconds in all.")] | None = None
    priority: Annotated[int, Meta(ge=0, description="1 is the most urgent; 0 is the default.")] = 0


class ModuleText(Request):
    """A module as text: give one of the two."""

    source: str | None = Field(default=None, description="TorchScript; each def is a method.")
    ir: str | None = Field(default=None, description="A graph as torch prints it; it is `forward`.")


class RegisterQuery(ModuleOptions):
    default: bool = Field(default=True, description="Whether it takes over the module's calls.")
    verify: bool = Field(
        default=False, description="Refuse it if it fails a recent call that the module answered."
    )


class SessionRequest(Request):
    version: int | None = Field(default=None, description="The version, if not the default.")
    idle_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class Problem(Model):
    code: str
    message: str
    path: str | None = Field(default=None, description="The argument at fault, as in `xs[2]`.")
    traceback: str | None = Field(default=None, description="The model's TorchScript traceback.")


class ErrorReply(Model):
    error: Problem


class RunReply(Model):
    stack: list[Any] = Field(description="The result, as its only item.")


class FutureReply(Model):
    id: str
    state: FutureState
    stack: list[Any] | None = Field(default=None, description="The result, once it is done.")
    error: Problem | None = Field(default=None, description="Why it failed or was cancelled.")


class ArgumentPreview(Model):
    name: str
    text: str = Field(description="For people to read: a long value is cut short.")


class FutureArguments(Model):
    arguments: list[ArgumentPreview] | None = Field(description="Null if they are no longer kept.")


class FutureSummary(Model):
    id: str
    state: FutureState
    module: str
    version: int
    method: str
    created: float
    finished: float | None
    error: Problem | None


class FutureList(Model):
    futures: list[FutureSummary]


class SessionReply(Model):
    id: str
    module: str
    version: int
    idle_seconds: float


class ArgumentInfo(Model):
    name: str
    type: str
    required: bool
    default: Any = None
    keyword_only: bool


class TensorInfo(Model):
    path: str = Field(description="An argument or an item of one, as in `batch['ids']`.")
    keys: list[Any] = Field(description="The same as a list: the argument, and then subscripts.")
    source: str = Field(
        description="`export`, which is enforced, `trace`, a recent `call`, or the first `layers`."
    )
    dtype: str
    shape: list[int] | None = Field(description="-1 is a size that may vary.")
    ranges: dict[int, tuple[int | None, int | None]] = Field(description="Their bounds, by axis.")
    example_shape: list[int] | None


class MethodInfo(Model):
    name: str
    signature: str
    arguments: list[ArgumentInfo]
    inputs: list[TensorInfo] = Field(description="The tensors in the arguments, where known.")
    returns: str
    stateful: bool
    batched: bool


class ModuleSummary(Model):
    name: str
    version: int = Field(description="The version that is described: the default, unless pinned.")
    default_version: int
    versions: list[int]
    traffic: dict[int, float] = Field(description="Shares of the unpinned calls, by version.")
    shadow: int | None = Field(description="The version that gets copies of those calls.")
    shadow_report: ShadowReport | None
    kind: SourceKind
    digest: str = Field(description="SHA-256 of the archive or text.")
    created: float
    loaded: bool
    options: ModuleOptions
    options_query: str = Field(description="The query that gives a new version the same options.")
    warnings: list[str]


class ModuleInfo(ModuleSummary):
    methods: list[MethodInfo]
    stateful: bool
    verified_calls: int | None = Field(description="Recent calls that it was verified on.")
    unsupported_operators: list[str]


class ModuleList(Model):
    modules: list[ModuleSummary]


class Health(Model):
    status: str
