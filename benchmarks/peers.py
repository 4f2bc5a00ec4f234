"""The other ways to run an archive: torch under each of its settings, and an ONNX export."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch

from .models import Request


def torch_variants(archive: Path) -> dict[str, Callable]:
    """A setting that cannot take the model is left out."""
    variants = {"as loaded": torch.jit.load(archive)}
    for label, prepare in [
        ("frozen", torch.jit.freeze),
        ("optimised", torch.jit.optimize_for_inference),
    ]:
        with contextlib.suppress(RuntimeError):
            variants[label] = prepare(torch.jit.load(archive))
    return variants


def onnx_export(script: torch.jit.ScriptModule, requests: list[Request], path: Path) -> Callable:
    """The exported model in ONNX Runtime with default options. Axes that vary are dynamic."""
    import onnxruntime

    names = [f"input{i}" for i in range(len(requests[0]))]
    varying = {
        name: {
            axis: f"axis{axis}"
            for axis in range(column[0].ndim)
            if len({t.shape[axis] for t in column}) > 1
        }
        for name, column in zip(names, zip(*requests, strict=True), strict=True)
    }
    torch.onnx.export(
        script, requests[0], path, input_names=names, dynamic_axes=varying, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]
