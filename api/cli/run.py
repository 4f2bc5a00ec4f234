"""`jitserve run`."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ...engine import InlineLauncher, Method
from ...engine.errors import ExecutionError
from ...service.runners.results import plain_result
from ...service.values import leaves
from .inputs import Inputs, given_or_guessed
from .locating import model_file
from .opening import (
    DeviceOption,
    JsonOption,
    MethodOption,
    ModelPath,
    PrecisionOption,
    ThreadsOption,
    open_method,
)
from .outputs import check_output_path, save_result, show_result
from .terminal import Messages, print_json, reporting_errors, say, waiting


def run(
    model: ModelPath,
    inputs: Inputs = None,
    method: MethodOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            callback=check_output_path,
            help="Save the result in a .json, .npy or .npz file.",
        ),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Give up after this long.")
    ] = None,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call a method once, and print or save its result.

    \b
    jitserve run model.pt '[[1.0, 2.0]]' temperature=0.5
    jitserve run model.pt image.npy -o logits.npy
    jitserve run model.pt -m encode request.json --json
    """
    with reporting_errors(as_json), model_file(model) as file:
        chosen = open_method(file, method, device, precision, threads)
        args, kwargs = given_or_guessed(chosen, inputs)
        with running(chosen, [args, kwargs]), waiting(f"Running {chosen.name}"):
            future = chosen.run_async(args, kwargs, InlineLauncher(), timeout=timeout)
            result = plain_result(future.result(), copy=False)
        if output:
            save_result(result, output)
        if as_json:
            print_json({"output": str(output)} if output else {"stack": [result]})
        elif not output:
            show_result(result)


@contextmanager
def running(method: Method, arguments: Any) -> Iterator[None]:
    """Gives the module's warnings, and keeps what the model prints out of the result."""
    for warning in method.owner.warnings:
        say(f"warning: {warning}", err=True)
    try:
        with redirect_stdout(Messages()):
            yield
    except ExecutionError as error:
        dtypes = {leaf.dtype for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)}
        if np.dtype(np.float64) in dtypes and "type" in error.reason:
            error.add_note("an input is float64, NumPy's default; most models take float32")
        raise
