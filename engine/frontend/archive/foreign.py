"""Says what a file is, and what to do with it, when it is no TorchScript archive."""

import re

HEAD_SIZE = 512

_EXPORT = "torch.jit.save(torch.jit.script(model), path), or with torch.jit.trace"
_FROM_MODEL = f"Save the original PyTorch model with {_EXPORT}"
_FROM_WEIGHTS = f"Build the model in PyTorch, load this file into it, and save it with {_EXPORT}"
_CHECKPOINT = f"a torch.save checkpoint, which holds no code. {_FROM_WEIGHTS}"
_UNPACK = "Unpack it and load the model inside"

_BY_FIRST_BYTES = (
    (rb"\Z", "empty. Check the download or the upload"),
    (rb"version https://git-lfs", "a Git LFS pointer. Fetch the model itself with `git lfs pull`"),
    (rb"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer. Fetch it with `git annex get`"),
    (rb"PK\x03\x04", "a zip file that is cut short or damaged. Download or save it again"),
    (rb"....PTMF", f"a flatbuffer for torch's mobile interpreter. {_FROM_MODEL}"),
    (rb"....ET\d\d", f"an ExecuTorch program. {_FROM_MODEL}"),
    (rb"....TFL3", "a TensorFlow Lite model. Run it with LiteRT"),
    (rb".{4}\0{4}\{\s*\"", f"a safetensors file, which holds only weights. {_FROM_WEIGHTS}"),
    (rb"\x80[\x02-\x05]", f"a Python pickle, such as {_CHECKPOINT}"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", f"an ONNX model. {_FROM_MODEL}"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF", "a picture or a sound, which may be a model's input"),
    (rb"GGUF", "a GGUF model. Run it with llama.cpp"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model. Run it with Keras"),
    (rb"\x93NUMPY", "a NumPy array. Pass it to a model as an argument"),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", f"compressed or a tar. {_UNPACK}"),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page. Download the raw file, not the page about it"),
    (rb"\s*graph\(", "IR text. Read it with parse_ir, or register it as `ir`"),
    (
        rb"(.*\n)?\s*(def|import|from|class) \w",
        "source text. Compile it with compile_source, or register it as `source`",
    ),
)
_BY_ENTRY = (
    (
        r"serialized_exported_program\.json",
        "a .pt2 file from torch 2.7 or older, whose weights are pickled. "
        "Export the model again with torch 2.13",
    ),
    (
        r"model\.json",
        "in the legacy model.json layout, which torch wrote until 2019. "
        "Load it with torch 1.13 or older and save it again",
    ),
    (r"\.data/extern_modules", f"a torch.package file, which needs Python code. {_FROM_MODEL}"),
    (r"MAR-INF/MANIFEST\.json", "a TorchServe .mar file. Give its path to `jitserve serve`"),
    (r"data\.pkl", _CHECKPOINT),
    (r"model\.weights\.h5", "a Keras model. Run it with Keras"),
    (r".*\.npy", f"a NumPy .npz file, which holds only arrays. {_FROM_WEIGHTS}"),
    (r".*\.(pt|pt2|pth|jit|ptl|torchscript)", f"a zip file with a model in it. {_UNPACK}"),
)


def explain_file(head: bytes) -> str:
    """The message for a file that is no zip file, from its first bytes."""
    for pattern, what in _BY_FIRST_BYTES:
        if re.match(pattern, head, re.DOTALL):
            return _message(what)
    return _message(f"of no kind that torch saves a model in. {_FROM_MODEL}")


def explain_zip(names: list[str]) -> str:
    """The message for a zip file of another kind, from the names of its entries."""
    for pattern, what in _BY_ENTRY:
        matcher = re.compile(f"([^/]*/)?({pattern})")
        if any(map(matcher.fullmatch, names)):
            return _message(what)
    return _message(f"a zip file with no data.pkl or constants.pkl. {_FROM_MODEL}")


def _message(what: str) -> str:
    return f"not a TorchScript archive: the file is {what}."
