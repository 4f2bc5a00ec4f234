"""The same method, in torch."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from time import perf_counter
from typing import Any

from ...engine import Method
from ...engine.errors import ExecutionError
from ...engine.runtime.torch_tensors import from_torch, import_torch
from ...service.errors import InvalidRequestError
from ...service.sources import decode_text, kind_of
from ...service.values import map_leaves
from .locating import ModelFile


def open_in_torch(model: ModelFile, method: Method) -> tuple[Callable[..., Any], float]:
    """Also gives the seconds that the load took."""
    torch, kind = import_torch(), kind_of(model.path)
    if kind == "ir":
        raise InvalidRequestError("torch cannot load a file of IR as a model")
    is_exported = kind == "archive" and method.owner.archive_version is None
    if is_exported:  # Torch rebuilds the result's class, which that library must have registered.
        with suppress(ImportError):
            import_module("transformers.modeling_outputs")
    started = perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"), model.path.open("rb") as file:
            if is_exported:
                function = torch.export.load(file).module()
            elif kind == "source":
                function = getattr(torch.jit.CompilationUnit(decode_text(file.read())), method.name)
            else:
                module = torch.jit.load(file, map_location="cpu")
                function = getattr(module.eval() if model.is_eval else module, method.name)
    except Exception as error:  # It has no class of its own for errors.
        raise ExecutionError(f"torch cannot load the model: {error}") from error
    seconds = perf_counter() - started

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise ExecutionError(f"torch cannot make this call: {error}") from error

    return call, seconds


def plain_from_torch(result: Any) -> Any:
    """In the form that `plain_result` gives to ours."""
    device = import_torch().device
    return map_leaves(lambda x: str(x) if isinstance(x, device) else x, from_torch(result))
