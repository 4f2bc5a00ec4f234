"""`jitserve serve`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ...engine.errors import JitError
from ...service import ModuleOptions, Registration, Service
from ...service.errors import InvalidRequestError
from .example import EXAMPLE, curl_line
from .flags import settings_from, with_setting_flags
from .paths import registrations_at


@with_setting_flags
def serve(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            exists=True,
            help="Archives or source files, each served under its stem, or folders of them.",
        ),
    ] = None,
    example: Annotated[
        bool,
        typer.Option("--example", envvar="JITSERVE_EXAMPLE", help="Serve a small example too."),
    ] = False,
    batch: Annotated[
        list[str] | None,
        typer.Option(metavar="METHOD", envvar="JITSERVE_BATCH", help="Batch it, in each PATH."),
    ] = None,
    **flags: Any,
) -> None:
    """Serve modules over HTTP: those in the data directory, and each PATH."""
    from ..app import create_app
    from ..server import run_server

    settings = settings_from(flags)
    options = ModuleOptions(batch=batch or [])

    async def register_paths(service: Service) -> None:
        if example:
            await service.register(EXAMPLE)
        for path in paths or []:
            await _register(service, path, registrations_at(path, options))

    def announce(url: str) -> None:
        typer.echo(f"jitserve is at {url}, and its API is described at {url}/docs")
        if example:
            typer.echo(curl_line(url, needs_key=bool(settings.api_key or settings.inference_key)))

    run_server(create_app(settings, on_start=register_paths), announce)


async def _register(service: Service, path: Path, registrations: Iterable[Registration]) -> None:
    try:
        for registration in registrations:
            path = registration.content if isinstance(registration.content, Path) else path
            await service.register(registration)
    except JitError as error:
        raise InvalidRequestError(f"cannot serve {path}: {error}") from error
