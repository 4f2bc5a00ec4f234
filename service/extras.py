"""Libraries that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import InvalidRequestError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the imports."""
    try:
        yield
    except ImportError as error:
        advice = f"install jitserve with its extra '{extra}', as in pip install -e '.[{extra}]'"
        raise InvalidRequestError(f"{error}: {advice}") from error
