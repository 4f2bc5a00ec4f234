"""`jitserve serve`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from ...service import ModuleOptions, Service
from ...service.logs import log
from .example import EXAMPLE, curl_line
from .flags import settings_from, with_setting_flags
from .importing import without_collection


@with_setting_flags
def serve(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            exists=True,
            help="Archives or source files, each served under its stem; .mar files; "
            "folders of those; or Triton repositories.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="JITSERVE_CONFIG",
            help="TOML with settings and modules. SIGHUP applies it again.",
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
    processor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE[:VERSION][/METHOD]=FILE.py[:NAME]",
            envvar="JITSERVE_PROCESSOR",
            help="Run your own Python before and after a method.",
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Serve modules over HTTP: those in the data directory, and each PATH.

    Each option is also a variable: --data-dir is JITSERVE_DATA_DIR.
    """
    with without_collection():
        from ...service.pipelines.addresses import Address
        from ...service.pipelines.host import Processors
        from ...service.pipelines.loading import load_processors
        from ...service.repository.config_file import ConfigFile
        from ...service.repository.paths import serve_paths
        from ..app import assemble_app
        from ..http.server import run_server
        from .reloading import Reloader

    declared = ConfigFile.read(config.absolute()) if config else None
    settings = settings_from(flags, declared)
    store = [*settings.model_store, *map(str, paths or [])]
    settings = settings.model_copy(update={"model_store": store})
    processors = load_processors(processor or [])
    options = ModuleOptions(batch=batch or [])

    async def register_paths(service: Service) -> None:
        if example and EXAMPLE.name not in service.modules:
            await service.register(EXAMPLE)
        await serve_paths(service, paths or [], options)
        if reloader:
            before = set(service.modules)
            await reloader.start()
            if before - service.modules.keys():  # What left the file may be a PATH now.
                await serve_paths(service, paths or [], options)
        for module in {Address.parse(key).module for key in processors} - service.modules.keys():
            log("a processor's module is not registered yet", logging.WARNING, module=module)

    def announce(url: str) -> None:
        typer.echo(f"jitserve is at {url}, and its API is described at {url}/docs")
        if example:
            typer.echo(curl_line(url, needs_key=bool(settings.api_key or settings.inference_key)))

    app = assemble_app(settings, register_paths, processors)
    reloader = declared and Reloader(
        app.service, declared, flags, Processors.of(app.service).attach
    )
    run_server(app, announce, reloader.reload if reloader else None)
