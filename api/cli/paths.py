"""What the PATH arguments of `jitserve serve` stand for."""

from collections.abc import Iterator
from pathlib import Path

from ...service import ModuleOptions, Registration
from ...service.errors import InvalidRequestError

_SUFFIXES = (".pt", ".pth", ".jit", ".ts", ".torchscript", ".py", ".ir")


def registrations_at(path: Path, options: ModuleOptions) -> Iterator[Registration]:
    """A file is served under its stem, and a folder stands for the model files in it."""
    if not path.is_dir():
        yield Registration(path.stem, path, options=options, only_if_new=True)
        return
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise InvalidRequestError(f"the folder holds no file that ends in {', '.join(_SUFFIXES)}")
    for file in files:
        yield from registrations_at(file, options)
