"""What cannot run says so, and a hostile file gives nothing but a `JitError`."""

import io
import pickle
import random

import numpy as np
import pytest
import torch

from jitserve.engine import (
    ArchiveError,
    JitError,
    LimitError,
    UnsupportedOperatorError,
    load,
    set_limits,
)
from tests.oracle import archive_of

from . import programs
from .archives import archive, entries_of, holding, integer, tensor, text, zipped


def checkpoint(**options):
    buffer = io.BytesIO()
    torch.save({"weight": torch.ones(2)}, buffer, **options)
    return buffer.getvalue()


FOREIGN = {
    "empty": b"",
    "torch.save checkpoint, which": checkpoint(),
    "Python pickle": checkpoint(_use_new_zipfile_serialization=False),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:",
    "safetensors": b'\x02\0\0\0\0\0\0\0{"a":{}}',
    "flatbuffer": b"\x20\0\0\0PTMF",
    "web page": b"\n<!DOCTYPE html>",
    "compile_source": b"import torch\n",
    "cut short": holding("int", integer(1))[:200],
    "model.json layout": zipped({"model.json": "{}", "version": "1"}),
    "torch.package": zipped({".data/extern_modules": "", "model/data.pkl": ""}),
    "no data.pkl": zipped({"notes.txt": ""}),
    "of no kind that torch saves": bytes(range(200, 256)),
    r"C\+\+ custom class torch.classes.my.Queue": archive("q : __torch__.torch.classes.my.Queue"),
    "versions 1 to 10": archive("pass", version=11),
}
DAMAGED = {
    "past the end": holding("Tensor", tensor(0, [7], [1])),
    "offset past the end": holding("Tensor", tensor(6, [], [])),
    "stride past the end": holding("Tensor", tensor(0, [2, 2], [2**62, 2**62])),
    "negative stride": holding("Tensor", tensor(5, [2], [-1])),
    "negative offset": holding("Tensor", tensor(-1, [1], [1])),
    "ranks differ": holding("Tensor", tensor(0, [1, 1], [1])),
    "storage is a path": holding("Tensor", tensor(0, [1], [1], key="../../etc/passwd")),
    "wrong type": holding("List[int]", text("no list")),
    "missing attribute": archive("held : int"),
    "bare storage class": holding("Any", b"ctorch\nFloatStorage\n"),
    "list in itself": holding("Any", b"]q\x00(h\x00e"),
    "list in itself, through a call": holding(
        "Any", b"ctorch.jit._pickle\nbuild_intlist\n]\x85q\x00R(h\x00e"
    ),
    "tuple as key": holding("Any", b"}()Nu"),
    "unknown opcode": holding("int", b"I1\n"),
    "unknown memo": holding("int", b"j\xff\xff\xff\x7f"),
}
PAST_LIMITS = {
    "deep tuple": holding("Any", b"N" + b"\x85" * 100_000),
    "doubling tuple": holding("Any", b"N" + b"q\x00h\x00\x86" * 60),
    "expanded tensor": holding("Tensor", tensor(0, [2**40], [0])),
}


@pytest.mark.parametrize("message", FOREIGN)
def test_a_foreign_file_is_named(message):
    with pytest.raises(ArchiveError, match=message):
        load(FOREIGN[message])


@pytest.mark.parametrize(
    "source",
    ["no/such/file.pt", ".", "a\0b", 3, io.StringIO("text")],
    ids=lambda source: type(source).__name__,
)
def test_what_is_no_readable_file_is_refused(source):
    with pytest.raises(ArchiveError):
        load(source)


@pytest.mark.parametrize("fault", DAMAGED)
def test_a_damaged_archive_is_refused(fault):
    with pytest.raises(ArchiveError):
        load(DAMAGED[fault])


@pytest.mark.parametrize("fault", PAST_LIMITS)
def test_a_small_file_cannot_stand_for_a_huge_value(fault):
    with pytest.raises(LimitError):
        load(PAST_LIMITS[fault])


@pytest.mark.parametrize("limit", ["zip_entries", "unpacked_bytes", "source_bytes", "pickle_bytes"])
def test_a_limit_is_named(limit):
    previous = set_limits(**{limit: 3})
    try:
        with pytest.raises(LimitError, match=limit):
            load(holding("int", integer(1)))
    finally:
        set_limits(**{limit: getattr(previous, limit)})


def test_a_pickle_cannot_call_python(tmp_path):
    marker = tmp_path / "marker"
    call = b"cbuiltins\nopen\n" + text(str(marker)) + text("w") + pickle.TUPLE2 + pickle.REDUCE
    with pytest.raises(ArchiveError, match=r"builtins\.open"):
        load(holding("Any", call))
    assert not marker.exists()


def test_missing_operators_are_listed_and_fail_only_when_reached():
    module = load(
        archive("""
def forward(self, x: Tensor, path: int) -> Tensor:
  if torch.eq(path, 1):
    a, b, = ops.extension.first(x)
    for i in range(torch.len(a)):
      b = torch.second(b[i])
    y = (self).helper(torch.relu(b), )
  else:
    y = x
  if torch.eq(path, 2):
    z = torch.relu(y, "unknown overload")
  else:
    z = torch.neg(y)
  return z
def helper(self, x: Tensor) -> Tensor:
  return ops.extension.third(x)
""")
    )
    assert module.unsupported_operators == [
        "aten::relu(Tensor, str)",
        "aten::second",
        "extension::first",
        "extension::third",
    ]
    assert module(np.ones(1), 0) == -1
    for path, name in ((1, "extension::first"), (2, "aten::relu")):
        with pytest.raises(UnsupportedOperatorError, match=name):
            module(np.ones(1), path)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        patch = rng.choice([rng.randbytes(1), data[source : source + rng.randint(0, 12)]])
        data[at : at + rng.choice([len(patch), 0, 4])] = patch
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["zip", "data.pkl", ".py"])
def test_random_damage_gives_a_module_or_a_jit_error(part):
    is_code = part == ".py"
    saved = archive_of(torch.jit.script(programs.classes if is_code else torch.nn.Linear(2, 2)))
    entries, rng, refused = entries_of(saved), random.Random(0), 0
    for _ in range(150):
        changes = {name: mutated(entries[name], rng) for name in entries if name.endswith(part)}
        try:
            _ = load(zipped(entries | changes) if changes else mutated(saved, rng)).warnings
        except JitError:
            refused += 1
    assert refused > 0
