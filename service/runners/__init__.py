"""Where models execute. Nothing outside this package holds an engine module."""

from importlib.util import find_spec

from ..errors import InvalidRequestError
from ..settings import Settings
from .local import LocalRunner
from .protocol import Runner


def create_runner(settings: Settings) -> Runner:
    if settings.runner == "process":
        from .process import ProcessRunner

        return ProcessRunner(settings)
    if settings.runner == "ray":
        if find_spec("ray") is None:
            raise InvalidRequestError(
                "the Ray runner needs Ray: pip install -e '.[ray]' in a clone"
            )
        from .ray import RayRunner

        return RayRunner(settings)
    return LocalRunner(settings)
