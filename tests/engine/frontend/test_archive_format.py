import io
import zipfile
from enum import Enum

import numpy as np
import pytest
import torch

from jitserve.engine import load
from jitserve.engine.frontend import read_archive
from tests.oracle import archive_of, assert_archive_follows_torch, assert_same

from .archives import archive, entries_of, holding, tensor, zipped

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
DTYPES += ["float64", "complex64", "complex128"]


class Level(Enum):
    LOW = "low"
    HIGH = "high"


class Holder(torch.nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def forward(self):
        return self.held


class SharedViews(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = torch.arange(12.0).reshape(3, 4)
        self.column = self.whole[1:, 2]
        self.again = self.whole

    def forward(self):
        self.column.add_(100)
        return self.again.clone()


class Restored(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.ones(2)

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, bool]):
        self.weight = state[0] + 1
        self.training = state[1]

    def forward(self):
        return self.weight


def attributes_of(source, **options):
    return read_archive(source, call=None, **options).root.attributes


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return array is not None


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_loads_with_its_strides(dtype):
    held = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype)).permute(2, 0, 1)[1::2]
    loaded = attributes_of(archive_of(torch.jit.script(Holder(held))))["held"]
    assert_same(loaded, held)
    assert tuple(stride // loaded.itemsize for stride in loaded.strides) == held.stride()


@pytest.mark.parametrize(
    "held",
    [
        torch.tensor(2.5),
        torch.empty(0, 3),
        torch.ones(1).expand(4, 2),
        torch.tensor([1 + 2j]).conj(),
        [1, -(2**63), 2**40],
        {"é": [1.5, float("inf")], "": [0.0]},
        (True, None, "text", 1 - 2j, [False]),
        [None, torch.ones(2)],
        {3: (torch.zeros(1), [torch.ones(1)])},
    ],
    ids=str,
)
def test_values_load(held):
    assert_archive_follows_torch(torch.jit.script(Holder(held)), ())


def test_enums_and_devices_load():
    assert load(archive_of(torch.jit.script(Holder(Level.HIGH))))().name == "HIGH"
    assert str(load(archive_of(torch.jit.script(Holder(torch.device("cuda:1")))))()) == "cuda:1"


@pytest.mark.parametrize("module", [SharedViews, Restored])
def test_state_is_restored(module):
    assert_archive_follows_torch(torch.jit.script(module()), ())


def test_a_path_bytes_and_a_file_load_alike(tmp_path):
    path = tmp_path / "1.model.pt"
    torch.jit.save(torch.jit.script(Holder(torch.ones(2))), path, {"a/labels.json": "[1]"})
    with path.open("rb") as file:
        for source in (path, str(path), path.read_bytes(), file):
            module = load(source)
            assert_same(module(), torch.ones(2))
            assert module.extra_files == {"a/labels.json": b"[1]"}


@pytest.mark.parametrize(
    ("mode", "mmap", "expected"),
    [(0o644, None, False), (0o444, None, True), (0o644, True, True), (0o444, False, False)],
)
def test_weights_are_mapped_only_where_that_is_safe_or_asked_for(tmp_path, mode, mmap, expected):
    path = tmp_path / "model.pt"
    path.write_bytes(saved := archive_of(torch.jit.script(Holder(torch.ones(64)))))
    path.chmod(mode)
    held = attributes_of(path, mmap=mmap)["held"]
    assert is_mapped(held) is expected
    held += 1
    assert path.read_bytes() == saved


def test_a_storage_saved_on_cuda_loads():
    module = load(holding("Tensor", tensor(1, [2], [2], device="cuda:0")))
    assert_same(module(), torch.tensor([1.0, 3.0]))


@pytest.mark.parametrize(("kind", "dtype"), [("Float", ">f4"), ("ComplexFloat", ">c8")])
def test_big_endian_storages_load(kind, dtype):
    entries = {"byteorder": "big", "data/0": np.arange(6).astype(dtype).tobytes()}
    module = load(holding("Tensor", tensor(0, [6], [1], kind), **entries))
    np.testing.assert_array_equal(module(), np.arange(6))


def test_a_repacked_archive_loads():
    entries = entries_of(archive_of(torch.jit.script(Holder(torch.ones(2)))))
    assert_same(load(zipped(entries, "", zipfile.ZIP_DEFLATED))(), torch.ones(2))


def test_the_old_dialect_loads():
    code = """op_version_set = 1
import __torch__.other
class M(Module):
  __parameters__ = []
  lambda : Tuple[]
  __annotations__["a/b"] = None
  def forward(self: __torch__.M, range: Tensor) -> Tuple[Tuple[], str, None]:
    return (self.lambda, "\\303\\251 lambda", getattr(self, "a/b"))
"""
    saved = archive("", {"lambda": b")", "a/b": b"N"}, version=1, **{"code/__torch__.py": code})
    assert load(saved)(np.zeros(1)) == ((), "é lambda", None)


def test_branches_deeper_than_python_can_parse():
    branches = "".join(
        f"    {'el' * bool(i)}if n == {i}:\n        r = {i * i}\n" for i in range(110)
    )
    unit = torch.jit.CompilationUnit(f"def f(n: int):\n    r = -1\n{branches}    return r\n")
    module = load(unit.f.save_to_buffer())
    assert [module(n) for n in (3, 60, 109, 110)] == [9, 3600, 109**2, -1]


def test_a_module_without_methods_loads():
    module = load(io.BytesIO(archive("w : Tensor", {"w": tensor(0, [6], [1])})))
    assert list(module.method_names) == []
    assert list(module.named_tensors()) == ["w"]
