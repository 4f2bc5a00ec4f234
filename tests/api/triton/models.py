"""A Triton repository, laid out as people write one."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tritonclient.http import InferInput
from tritonclient.utils import np_to_triton_dtype

from tests.oracle import archive_of


class AddSub(nn.Module):
    def forward(self, a: Tensor, b: Tensor):
        return a + b, a - b


class Scale(nn.Module):
    def __init__(self, factor: float):
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor):
        return x * self.factor


class Identity(nn.Module):
    def forward(self, x: Tensor):
        return x


class FromDict(nn.Module):
    def forward(self, inputs: dict[str, Tensor]):
        return inputs["a"] + inputs["b"], inputs["a"] - inputs["b"]


class Shout(nn.Module):
    def forward(self, words: list[str]):
        return [word.upper() for word in words], torch.tensor([len(words)])


class Accumulate(nn.Module):
    def forward(self, x: Tensor, total: Tensor, start: Tensor, end: Tensor, key: Tensor):
        total += x
        if bool((x < 0).any()):
            raise ValueError("x is negative")
        return total, torch.cat([start.float(), end.float(), key.float()], dim=1)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x: Tensor):
        self.total += x
        return self.total


class Spin(nn.Module):
    def forward(self, steps: Tensor):
        value = 0
        for step in range(int(steps.max())):
            value = (value * 31 + step) % 1000003
        return steps + value


class Summary(NamedTuple):
    total: Tensor
    count: int


class Summarize(nn.Module):
    def forward(self, x: Tensor, scale: float = 1.0, mask: Tensor | None = None) -> Summary:
        if mask is not None:
            x = x * mask
        return Summary(x.sum(-1) * scale, x.numel())


def scripted(module):
    return archive_of(torch.jit.script(module))


def tensors(role, *names, data_type="FP32", dims="[2]"):
    blocks = (f'{{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} }}' for name in names)
    return f"{role} [{', '.join(blocks)}]\n"


def write_model(repository, name, config, versions, files=None):
    """`versions` maps folders to modules, and `files` maps paths to bytes."""
    contents = {f"{folder}/model.pt": scripted(module) for folder, module in versions.items()}
    contents |= {"config.pbtxt": config.encode()} if config else {}
    for path, data in (contents | (files or {})).items():
        (repository / name / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / name / path).write_bytes(data)


def inputs_of(binary=True, **arrays):
    """Lists stand for float32."""
    arrays = {k: np.float32(v) if isinstance(v, list) else v for k, v in arrays.items()}
    return [
        InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in arrays.items()
    ]


PAIR = tensors("output", "sum", "difference")
X_TO_Y = tensors("input", "x") + tensors("output", "y")

CLASSIFIER = """
# Scores three classes.
name: "classifier"
platform: "pytorch_libtorch"
max_batch_size: 8
input [{ name: "input__0", data_type: TYPE_FP32, dims: [ 3 ] }]
output [{ name: "output__0", data_type: TYPE_FP32, dims: [ 3 ], label_filename: "labels.txt" }]
dynamic_batching { max_queue_delay_microseconds: 100 }
instance_group [{ count: 2, kind: KIND_GPU }]
optimization { cuda { graphs: true } }
parameters: { key: "INFERENCE_MODE" value: { string_value: "true" } }
model_warmup [{
  name: "sample"
  batch_size: 2
  inputs { key: "input__0" value { data_type: TYPE_FP32 dims: [3] random_data: true } }
}]
"""

RESHAPED = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] reshape { shape: [-1, 2, 2] } }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 1, 4] reshape { shape: [-1, 2, 2] } }
"""

ACCUMULATE = """
backend: "pytorch"
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "total__0" data_type: TYPE_FP32 dims: 1 }
output { name: "signals__1" data_type: TYPE_FP32 dims: 3 }
sequence_batching {
  max_sequence_idle_microseconds: %d
  control_input [
    { name: "START__2" control [{ kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] }] },
    { name: "END__3" control [{ kind: CONTROL_SEQUENCE_END int32_false_true: [-1, 7] }] },
    { name: "ID__4" control [{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 }] }
  ]
  state {
    input_name: "STATE__1" output_name: "total__0" data_type: TYPE_FP32 dims: [-1]
    initial_state { name: "hundred" data_type: TYPE_FP32 dims: [1] data_file: "hundred" }
  }
}
"""

SPIN = (
    "max_batch_size: 8\n"
    + tensors("input", "steps", data_type="INT64", dims="[1]")
    + tensors("output", "value", data_type="INT64", dims="[1]")
    + "dynamic_batching { default_queue_policy { max_queue_size: 6 allow_timeout_override: true } }"
)


def write_repository(repository):
    def write(name, config, module, files=None):
        write_model(repository, name, config, {1: module}, files)

    write("by_name", tensors("input", "b", "a") + PAIR, AddSub())
    write("by_order", tensors("input", "left", "right") + PAIR, AddSub())
    write("by_key", tensors("input", "b", "a") + PAIR, FromDict())
    by_position = tensors("input", "y__1", "x__0") + tensors("output", "minus__1", "plus__0")
    write("by_position", by_position, AddSub())
    write("classifier", CLASSIFIER, Scale(2.0), {"labels.txt": "cat\r\n\r\nåsna\r\n".encode()})
    write("reshaped", RESHAPED, Identity())
    write("spin", SPIN, Spin())
    words = tensors("input", "words", data_type="STRING", dims="[-1]")
    write("shout", words + tensors("output", "loud", data_type="STRING", dims="[-1]"), Shout())
    state = {"initial_state/hundred": np.float32(100).tobytes()}
    write("accumulate", ACCUMULATE % 600_000_000, Accumulate(), state)
    write("forgetful", ACCUMULATE % 1, Accumulate(), state)
    write("identity", None, Identity())
    write("summarize", None, Summarize())
    write("counter", None, Counter())
    versions = {1: Scale(1.0), 2: Scale(2.0), 10: Scale(10.0), "011": Scale(0.0), "new": Scale(0.0)}
    write_model(repository, "latest", X_TO_Y, versions)
    write_model(repository, "all", X_TO_Y + "version_policy { all {} }", versions)
    write_model(repository, "onnx", 'platform: "onnxruntime_onnx"', {}, {"1/model.onnx": b""})
