"""Models that go past a limit. As a program, it tries each and prints how that ended.

It caps its own address space and processor time, so a limit that fails cannot hurt the machine.
"""

import json
import resource
import zipfile
from functools import partial

import numpy as np

from jitserve.engine import JitError, compile_source, load, parse_ir, set_limits
from jitserve.service.runners.description import describe
from jitserve.service.runners.results import plain_result
from tests.engine.frontend.archives import archive, entries_of, holding, tensor, zipped

MEBIBYTE = 1 << 20
LOWERED = {
    "allocation_bytes": 64 * MEBIBYTE,
    "memory_bytes": 128 * MEBIBYTE,
    "unpacked_bytes": 8 * MEBIBYTE,
    "pickle_bytes": MEBIBYTE,
    "zip_entries": 100,
    "forks": 100,
    "load_seconds": 1,
}
PLAIN = "def forward(self) -> int:\n  return 1"
ROW, COLUMN = "torch.ones(1, n)", "torch.ones(n, 1)"


def forward(*lines, before=""):
    return before + "\ndef forward(x: Tensor, n: int):\n" + "".join(f" {s}\n" for s in lines)


def run(*lines, before=""):
    method = compile_source(forward(*lines, before=before)).forward
    plain_result(method(np.ones(4, np.float32), 10**5), copy=False)


def calls(depth, body):
    first = "def f0(x: Tensor): return x + 1\n"
    return first + "".join(
        f"def f{i + 1}(x: Tensor): {body.format(f'f{i}')}\n" for i in range(depth)
    )


def fork_without_end():
    source = forward("return [torch.jit.fork(f0, x) for _ in range(n)]", before=calls(0, ""))
    queued = []
    future = compile_source(source).forward.run_async([np.ones(1), 10**9], launcher=queued.append)
    queued[0]()
    future.result()


def broadcast_in_a_group():
    module = compile_source("def forward(a: Tensor, b: Tensor): return (a * b + a).tanh() * b")
    for n in (2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 10**5):
        module(np.ones((1, n), np.float32), np.ones((n, 1), np.float32))


def zip_bomb():
    entries = entries_of(archive(PLAIN)) | {"extra/bomb": bytes(9 * MEBIBYTE)}
    load(zipped(entries, compression=zipfile.ZIP_DEFLATED))


def endless_setstate():
    setter = "def __setstate__(self, state: Any) -> None:\n  while True:\n    pass\n"
    load(archive(setter + PLAIN))


def nested(*lines):
    return run("a: Any = 0", *lines)


_AMPLIFIERS = {
    "a factory": "torch.zeros(n, n)",
    "a broadcast": f"{ROW} + {COLUMN}",
    "a promoting broadcast": f"{ROW}.int() < {COLUMN}",
    "where": f"torch.where({ROW} > 0, {COLUMN}, 0.0)",
    "masked_fill": f"{COLUMN}.masked_fill({ROW} > 0, 0.0)",
    "addcmul": f"torch.addcmul({ROW}, {COLUMN}, {ROW})",
    "a product": f"{COLUMN} @ {ROW}",
    "a linear layer": f"F.linear({COLUMN}, {COLUMN})",
    "expand": f"{ROW}.expand(n, n).contiguous()",
    "as_strided": "x.as_strided([n, n], [0, 0]) + 1",
    "repeat": f"{ROW}.repeat(n, 1)",
    "pad": f"F.pad({ROW}, [0, 0, 0, n])",
    "a convolution": "torch.conv1d(torch.ones(1, 1, n), torch.ones(n, 1, 1))",
    "a list": "[0] * (n * n)",
    "shared lists": "[[[0] * n] * n] * n",
    "a shared tensor": f"[{ROW}] * n",
}

# The limit that must be named, and what goes past it.
EXCESSES = {
    **{name: ("allocation_bytes", partial(run, f"return {e}")) for name, e in _AMPLIFIERS.items()},
    "a fused broadcast": ("allocation_bytes", broadcast_in_a_group),
    "doubling a tensor": (
        "allocation_bytes",
        partial(run, "while n: x = torch.cat([x, x])", "return x"),
    ),
    "doubling a string": (
        "allocation_bytes",
        partial(run, "s = 'a'", "while n: s += s", "return s"),
    ),
    "printing shared tuples": (
        "allocation_bytes",
        partial(nested, "for _ in range(60): a = (a, a)", "print(a)"),
    ),
    "a stored view": (
        "allocation_bytes",
        lambda: load(holding("Tensor", tensor(0, [10**6] * 2, [0, 0]))),
    ),
    "hoarding small tensors": (
        "memory_bytes",
        partial(run, "kept = [x]", "while n: kept.append(torch.ones(10000))", "return kept"),
    ),
    "hoarding without a loop": (
        "memory_bytes",
        partial(run, "return [" + "torch.empty(n * 100), " * 50 + "]"),
    ),
    "hashing deep tuples": (
        "source_nesting",
        partial(nested, "for _ in range(3 * n): a = (a,)", "return hash(a)"),
    ),
    "a long sum": ("source_nesting", partial(run, "return x" + " + x" * 10**5)),
    "a deep type": ("source_nesting", lambda: parse_ir("graph(%x : int" + "[]" * 10**5 + "):")),
    "a long text": ("source_bytes", lambda: compile_source("#" * (33 * MEBIBYTE))),
    "doubling calls": (
        "graph_nodes",
        lambda: describe(compile_source(calls(60, "return {0}({0}(x))"))),
    ),
    "deep calls": ("call_depth", partial(run, "return f150(x)", before=calls(150, "return {}(x)"))),
    "forks": ("forks", fork_without_end),
    "a zip bomb": ("unpacked_bytes", zip_bomb),
    "many entries": (
        "zip_entries",
        lambda: load(archive(PLAIN, **{f"extra/{i}": b"" for i in range(100)})),
    ),
    "a long pickle": ("pickle_bytes", lambda: load(holding("Any", b"N" * 2 * MEBIBYTE))),
    "a deep pickle": ("pickle_nesting", lambda: load(holding("Any", b"N" + b"\x85" * 10**5))),
    "an endless initialiser": ("load_seconds", endless_setstate),
}


def outcome_of(limit, excess):
    """Only its own limit is lowered, so that a slow machine cannot trip another first."""
    before = set_limits(**{name: value for name, value in LOWERED.items() if name == limit})
    try:
        excess()
    except JitError as error:
        return f"{type(error).__name__}: {error}"
    finally:
        set_limits(**vars(before))
    return "accepted"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    print(json.dumps({name: outcome_of(*case) for name, case in EXCESSES.items()}))
