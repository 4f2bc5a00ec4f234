"""The other ways to run an archive: torch under each setting, an ONNX export, and OpenVINO."""

import contextlib
import io
import os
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


def open_shapes(requests: list[Request]) -> list[list[int]]:
    """Of the arguments, with -1 for each size that varies."""
    first, *others = ([list(tensor.shape) for tensor in request] for request in requests)
    return [
        [
            n if all(other[place][axis] == n for other in others) else -1
            for axis, n in enumerate(shape)
        ]
        for place, shape in enumerate(first)
    ]


def onnx_export(archive: Path, requests: list[Request]) -> Callable:
    """The exported model in ONNX Runtime with default options. Axes that vary are dynamic."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    names = [f"input{i}" for i in range(len(requests[0]))]
    varying = {
        name: [axis for axis, size in enumerate(shape) if size < 0]
        for name, shape in zip(names, open_shapes(requests), strict=True)
    }
    torch._C._jit_set_onnx_log_output_stream("stderr")  # where a failed export prints its graph
    script, export = torch.jit.load(archive), io.BytesIO()
    torch.onnx.export(
        script, requests[0], export, input_names=names, dynamic_axes=varying, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(export.getvalue(), options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def openvino_conversion(archive: Path, requests: list[Request]) -> Callable:
    """In float32, where it would choose bfloat16. `make bench` installs it without telemetry."""
    import openvino

    shapes = list(map(openvino.PartialShape, open_shapes(requests)))
    converted = openvino.convert_model(
        torch.jit.load(archive), input=shapes, example_input=requests[0]
    )
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    settings |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
    runner = openvino.compile_model(converted, "CPU", settings).create_infer_request()
    return lambda *arrays: runner.infer(arrays, share_inputs=True)[0]


CONVERSIONS = {"ONNX export": onnx_export, "OpenVINO": openvino_conversion}
