"""What a process finds of an earlier one's work, and what it does when that is spoilt."""

import gc
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import CacheWarning, load, set_cache_dir, set_limits
from jitserve.engine.backends.llvm import lowering
from jitserve.engine.backends.llvm.machine import jit
from jitserve.engine.cache import DiskCache, key_of
from tests.oracle import archive_of, assert_same

CALLS_TO_SETTLE = 3
ROWS = (4, 9, 17)


class Tagger(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(3000, 512)
        self.layers = nn.Sequential(nn.Linear(512, 600), nn.ReLU(), nn.Linear(600, 8))

    def forward(self, ids):
        return self.layers(self.embed(ids)).softmax(-1)


@pytest.fixture
def folder(tmp_path):
    previous = set_cache_dir(tmp_path / "cache")
    yield tmp_path / "cache"
    set_cache_dir(previous)


@pytest.fixture
def work(monkeypatch):
    """The groups that were lowered, and the texts that LLVM was given."""
    done = {"lowered": [], "compiled": []}

    def noting(name, function):
        return lambda *arguments: done[name].append(arguments[0]) or function(*arguments)

    monkeypatch.setattr(lowering, "prepared", noting("lowered", lowering.prepared))
    monkeypatch.setattr(jit, "_object_code", noting("compiled", jit._object_code))
    return done


def started(model, **options):
    gc.collect()  # or it would find the weights of the module before it in memory
    return load(archive_of(torch.jit.script(model.eval())), **options).forward


def assert_answers(method, model, rows, calls=1):
    ids = torch.arange(rows) * 7
    for _ in range(calls):
        assert_same(method(ids.numpy()), model(ids).detach())


def warm(model, rows=ROWS):
    method = started(model)
    for count in rows:
        assert_answers(method, model, count, CALLS_TO_SETTLE)


def runs_of(method):
    return [group.runs for group in method.get_executor().report().fusion_groups]


def assert_fused_at_once(model, rows=ROWS):
    method = started(model)
    for count in rows:
        assert_answers(method, model, count)
    assert sum(runs_of(method)) == len(rows)


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_every_shape_is_fused_from_its_first_call_without_compiling(folder, work):
    warm(model := Tagger())
    assert len(work["lowered"]) == 2  # for one size, and then for any
    work["lowered"].clear(), work["compiled"].clear()
    assert_fused_at_once(model, (*ROWS, 30))
    assert work == {"lowered": [], "compiled": []}


def test_restoring_builds_the_fallbacks_too(folder):
    warm(model := Tagger())
    method = started(model)
    method.get_executor().restore()
    assert runs_of(method) == [0, 0]


def test_packed_weights_are_stored_once_and_the_models_own_never(folder):
    warm(model := Tagger())
    packed = sum(parameter.nbytes for parameter in model.layers.parameters())
    assert packed < bytes_in(folder) < 1.5 * packed


def test_other_weights_share_only_the_code(folder, work):
    warm(Tagger(seed=0), [4])
    work["compiled"].clear()
    warm(Tagger(seed=1), [4])
    assert (len(work["lowered"]), work["compiled"]) == (2, [])


@pytest.mark.parametrize("name", ["embed.weight", "layers.0.weight", "layers.2.bias"])
def test_one_changed_element_is_noticed(name, folder):
    warm(model := Tagger(), [4])
    model.get_parameter(name).data[7] += 1
    assert_answers(method := started(model), model, 4, 2)
    assert sum(runs_of(method)) >= 1


def test_a_precision_has_groups_of_its_own(folder):
    method = started(model := Tagger(), precision="int8")
    for _ in range(CALLS_TO_SETTLE):
        method(np.arange(4))
    assert_fused_at_once(model, [4])


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    return contents


DAMAGES = {
    "a flipped bit": flip_a_bit,
    "cut short": lambda path: path.read_bytes()[:-1],
    "empty": lambda path: b"",
    "another entry": lambda path: next(p for p in path.parent.iterdir() if p != path).read_bytes(),
}


def spoil(path, damage):
    contents = DAMAGES[damage](path)
    path.unlink()
    path.write_bytes(contents)
    path.chmod(0o444)


@pytest.mark.parametrize("size", [100, 2 << 20], ids=["read", "mapped"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_a_miss(damage, size, tmp_path):
    cache, keys = DiskCache(tmp_path), [key_of(0), key_of(1)]
    for key in keys:
        cache.save(key, bytes(size))
    spoil(tmp_path / f"{keys[0]}.entry", damage)
    assert list(map(cache.load, keys)) == [None, bytes(size)]


@pytest.mark.parametrize("place", [-1, -2], ids=["weights", "group"])
def test_a_damaged_entry_is_replaced(place, folder, work):
    warm(model := Tagger(), [4])
    spoil(sorted(folder.iterdir(), key=lambda path: path.stat().st_size)[place], "a flipped bit")
    for _ in range(2):
        assert_fused_at_once(model, [4])
        assert len(work["lowered"]) == 2


def test_an_entry_that_others_may_write_is_not_trusted(tmp_path):
    cache, key = DiskCache(tmp_path), key_of("entry")
    cache.save(key, "code")
    assert cache.load(key) == "code"
    next(tmp_path.iterdir()).chmod(0o666)
    assert cache.load(key) is None


def test_a_flush_forgets_the_profiles(folder):
    warm(model := Tagger())
    started(model).get_executor().debug_flush_compilation_cache()
    assert_answers(method := started(model), model, 4)
    assert runs_of(method) == []


@pytest.fixture
def small_limit():
    previous = set_limits(cache_bytes=200_000)
    yield 200_000
    set_limits(cache_bytes=previous.cache_bytes)


def test_the_least_recently_used_go_first_and_other_files_stay(tmp_path, small_limit):
    cache = DiskCache(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for number in range(40):
        cache.save(key_of(number), bytes(20_000))
        os.utime(tmp_path / f"{key_of(number)}.entry", (number, number))
        assert cache.load(key_of(0)) is not None
        assert bytes_in(tmp_path) <= small_limit
    assert [cache.has(key_of(number)) for number in (1, 30, 39)] == [False, False, True]
    assert (tmp_path / "notes.txt").exists()


def test_weights_beyond_the_limit_are_packed_again(folder, small_limit):
    warm(model := Tagger(), [4])
    assert bytes_in(folder) <= small_limit
    assert_fused_at_once(model, [4])


def test_a_folder_that_cannot_be_made_costs_no_answer(folder):
    folder.write_text("a file")
    with pytest.warns(CacheWarning, match="cannot write to"):
        assert_answers(method := started(model := Tagger()), model, 4, CALLS_TO_SETTLE)
    assert runs_of(method) == [CALLS_TO_SETTLE - 1]


CHILD = """
import sys, numpy as np
from jitserve.engine import load
method = load(sys.argv[1]).forward
results = [method(np.ones((n, 16, 16, 16), np.float32)) for n in (2, 2, 2, 5, 5, 5)]
runs = sum(group.runs for group in method.get_executor().report().fusion_groups)
np.savez(sys.stdout.buffer, first=results[0], last=results[-1], runs=runs)
"""


def test_processes_fill_one_folder_at_once_and_a_later_one_runs_their_code(tmp_path):
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()).eval()
    torch.jit.script(model).save(tmp_path / "model.pt")

    def run(seed):
        variables = {"JITSERVE_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": str(seed)}
        command = [
            sys.executable,
            "-W",
            "error::RuntimeWarning",
            "-c",
            CHILD,
            tmp_path / "model.pt",
        ]
        output = subprocess.check_output(command, env=os.environ | variables, timeout=120)
        return np.load(io.BytesIO(output))

    with ThreadPoolExecutor() as threads:
        outputs = list(threads.map(run, (1, 2)))
    files = set((tmp_path / "cache").iterdir())
    outputs.append(run(3))
    assert outputs[-1]["runs"] == 6
    assert set((tmp_path / "cache").iterdir()) == files
    for output in outputs:
        assert_same(output["first"], model(torch.ones(2, 16, 16, 16)).detach())
        assert_same(output["last"], model(torch.ones(5, 16, 16, 16)).detach())
