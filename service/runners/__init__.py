"""Where models execute. Nothing outside this package holds an engine module."""

from ..settings import Settings
from .local import LocalRunner
from .protocol import Runner


def create_runner(settings: Settings) -> Runner:
    if settings.runner == "process":
        from .process import ProcessRunner

        return ProcessRunner(settings)
    return LocalRunner(settings)
