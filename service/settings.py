"""Every setting, declared once: each is a flag of `jitserve serve` and a `JITSERVE_*` variable."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

MEBIBYTE = 1 << 20


def _split_at_commas(value: Any) -> Any:
    if not isinstance(value, str | list | tuple | set):
        return value
    text = value if isinstance(value, str) else ",".join(map(str, value))
    return [part.strip() for part in text.split(",") if part.strip()]


Words = Annotated[list[str], NoDecode, BeforeValidator(_split_at_commas)]


def _positive(default: float | None, description: str) -> Any:
    return Field(default=default, gt=0, description=description)


def _secret(description: str) -> Any:
    return Field(default=None, min_length=1, repr=False, description=description)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JITSERVE_", env_ignore_empty=True, frozen=True)

    host: str = Field(default="127.0.0.1", description="Address to listen on.")
    port: int = Field(
        default=8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one."
    )
    grpc_port: int | None = Field(
        default=None, ge=0, le=65535, description="Port for Triton's gRPC service. Default: off."
    )
    tls_cert: Path | None = Field(
        default=None, description="PEM certificate chain, to serve HTTPS."
    )
    tls_key: Path | None = Field(
        default=None, description="Its key, unless that file holds it too."
    )
    tls_client_ca: Path | None = Field(
        default=None, description="Admit only clients with a certificate from these authorities."
    )
    data_dir: Path = Field(
        default=Path("jitserve-data"), description="Where modules and futures are kept."
    )
    cache_dir: Path | None = Field(
        default=None, description="Where compiled plans are kept. Default: cache/ in data_dir."
    )
    database_url: str | None = _secret("postgresql://…, to share modules and futures among fronts.")
    files_url: str | None = Field(
        default=None, description="file:///FOLDER or s3://BUCKET/PREFIX, to share their files."
    )
    database_timeout_seconds: float = _positive(10, "Silence after which the database is away.")
    front_lease_seconds: float = _positive(10, "Silence after which a front counts as dead.")
    model_store: Words = Field(
        default=[], description="Folders to load models from on request, beside each PATH."
    )
    bare_tensors: Words = Field(
        default=[], description="Models with a custom handler that take bare tensors all the same."
    )

    runner: Literal["local", "process", "ray"] = Field(
        default="local", description="Where models run."
    )
    launcher: str = Field(
        default="auto", description="auto, thread, asyncio, file.py[:factory] or module:factory."
    )
    device: str = Field(default="cpu", description="cpu, cuda or cuda:N.")
    threads: int | None = _positive(None, "Threads for one operator. Default: the CPUs.")
    concurrency: int | None = _positive(None, "Runs at once. Default: 2 per CPU, and at least 8.")

    workers: int = _positive(2, "Worker processes; with Ray, a module's replicas by default.")
    ray_address: str = Field(default="auto", description="HOST:PORT of a running Ray cluster.")
    max_worker_bytes: int | None = _positive(None, "Memory past which a worker is replaced.")
    max_worker_losses: int = _positive(3, "Workers that may die under one call or one load.")
    kill_after_seconds: float = _positive(10, "Time that a worker gets to stop a cancelled run.")
    worker_start_seconds: float = _positive(120, "Time to wait for a worker to become available.")

    api_key: str | None = _secret("Key that guards both inference and management.")
    inference_key: str | None = _secret("Key that guards inference.")
    management_key: str | None = _secret("Key that guards management, and also opens inference.")
    allowed_hosts: Words = Field(
        default=[], description="Host names to answer to, beside loopback."
    )
    allowed_origins: Words = Field(
        default=[], description="Origins to accept, beside the server's own."
    )

    max_upload_bytes: int = _positive(8192 * MEBIBYTE, "Size of an uploaded module.")
    max_request_bytes: int = _positive(128 * MEBIBYTE, "Size of any other request body.")
    max_head_bytes: int = _positive(64 << 10, "Size of a request's line and headers.")
    max_bytes_in_flight: int | None = _positive(
        None, "Bodies and replies in memory. Default: 512 MiB, or a quarter of memory_bytes."
    )
    max_connections: int = _positive(10_000, "Open connections, within the limit on open files.")
    max_queue_requests: int = _positive(1024, "Calls waiting for one module.")
    max_queue_bytes: int = _positive(512 * MEBIBYTE, "Arguments waiting for one module.")
    max_run_seconds: float = _positive(600, "Time that one run may execute.")
    max_sessions: int = _positive(10_000, "Open sessions.")
    max_futures: int = _positive(1_000_000, "Stored futures, finished ones included.")
    max_attempts: int = _positive(5, "Times that a future is started, across restarts.")
    max_versions: int = _positive(10, "Versions kept of one module.")
    limits: Words = Field(default=[], description="The engine's limits, each as NAME=NUMBER.")

    future_ttl_seconds: float = _positive(3600, "Time that a finished future is kept.")
    session_idle_seconds: float = _positive(600, "Idle time after which a session expires.")
    keep_alive_seconds: float = _positive(75, "Time that an idle connection is kept.")
    stall_seconds: float = _positive(30, "Time that a peer may stop in a request or a reply.")
    drain_seconds: float = Field(
        default=20, ge=0, description="Time that work may take after SIGTERM."
    )

    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="Least severe level that is logged."
    )
    access_log: bool = Field(
        default=False, description="Log every request, and not only failed ones."
    )

    @field_validator("tls_key", "tls_client_ca")
    @classmethod
    def _check_has_certificate(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path and not info.data.get("tls_cert"):
            raise ValueError("it needs tls_cert")
        return path

    @field_validator("files_url")
    @classmethod
    def _check_files_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and not re.match("file:///|s3://[^/]", url):
            raise ValueError("it must be file:///FOLDER or s3://BUCKET/PREFIX")
        if bool(url) != bool(info.data.get("database_url")):
            raise ValueError("give both database_url and files_url, or neither")
        return url

    @field_validator("limits")
    @classmethod
    def _check_limits(cls, limits: list[str]) -> list[str]:
        for limit in limits:
            if not limit.partition("=")[2].isdecimal():
                raise ValueError(f"{limit!r} is not NAME=NUMBER")
        return limits

    @property
    def cache_folder(self) -> Path | None:
        """Ray's workers are on machines that may not have the data directory."""
        return self.cache_dir or (None if self.runner == "ray" else self.data_dir / "cache")

    @property
    def engine_limits(self) -> dict[str, int]:
        pairs = (limit.partition("=") for limit in self.limits)
        return {name: int(number) for name, _, number in pairs}
