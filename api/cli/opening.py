"""The options that the commands on a model file share, and how they open a model."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ...engine import Method, set_num_threads
from ...engine.errors import NotFoundError
from .locating import ModelFile
from .terminal import waiting


class Precision(StrEnum):
    INT8 = "int8"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        exists=True,
        help="A .pt, .pt2 or .mar file, a file of source or IR, or a Triton model's folder.",
    ),
]
MethodOption = Annotated[
    str | None,
    typer.Option(
        "--method",
        "-m",
        metavar="NAME",
        show_default="forward, or the only one",
        help="The method to call.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for errors too.")]
DeviceOption = Annotated[str, typer.Option(envvar="JITSERVE_DEVICE", help="cpu or cuda.")]
PrecisionOption = Annotated[
    Precision | None,
    typer.Option(help="Trade accuracy for speed: int8 or bfloat16 on a CPU, float16 on a GPU."),
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        min=1, envvar="JITSERVE_THREADS", show_default="the CPUs", help="Threads for one operator."
    ),
]


def open_method(
    file: ModelFile, name: str | None, device: str, precision: Precision | None, threads: int | None
) -> Method:
    if threads:
        set_num_threads(threads)
    with waiting(f"Loading {file.path.name}"):
        module = file.open(device, precision.value if precision else None)
    return module.get_method(choose_method(module.method_names, name))


def choose_method(names: Sequence[str], name: str | None) -> str:
    if name is None and len(names) > 1 and "forward" not in names:
        raise NotFoundError(f"the module has no forward; give --method one of: {', '.join(names)}")
    return name or (names[0] if len(names) == 1 else "forward")
