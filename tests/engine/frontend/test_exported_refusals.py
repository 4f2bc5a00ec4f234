"""What an exported program refuses to run, and which `.pt2` files do not load."""

import functools
import re

import numpy as np
import pytest
from torch import nn, randn
from torch.export import Dim

from jitserve.engine import ArchiveError, ArgumentError, LimitError, load, set_limits
from tests.engine.frontend.archives import entries_of, zipped
from tests.engine.frontend.exports import assert_export_follows_torch, edited, exported, module_of

WEIGHTS = "data/weights/model_weights_config.json"


def ones(*shape):
    return np.ones(shape, np.float32)


@functools.cache
def archive():
    def forward(self, x, more, scale, steps):
        return self.linear(x) * scale + more["odd"][1::2, None] + more["same"][0] * steps

    rows = Dim("rows", min=3, max=8)
    more = {"odd": randn(9), "same": [randn(4, 1)]}
    dynamic = [{0: rows}, {"odd": {0: 2 * rows + 1}, "same": [{0: rows}]}, None, Dim.DYNAMIC]
    model = module_of(forward, linear=nn.Linear(2, 2))
    return exported(model, randn(4, 2), more, 0.5, 3, dynamic=dynamic)


def call(rows=4, **changes):
    more = {"odd": ones(2 * rows + 1), "same": [ones(rows, 1)]}
    more |= {key: changes.pop(key) for key in ("odd", "same", "other") if key in changes}
    return {"x": ones(rows, 2), "more": more, "scale": 0.5, "steps": 7} | changes


def test_the_signature_gives_dtypes_sizes_and_ranges():
    signature = re.sub(r"\bs\d+", "n", str(load(archive()).forward.schema))
    assert signature == (
        "forward(float32[n, 2] x, {odd: float32[(2 * n) + 1], same: [float32[n, 1]]} more, "
        "float scale=0.5, int(n) steps) -> float32[n, 2] where 3 <= n <= 8, 7 <= (2 * n) + 1 <= 17"
    )


@pytest.mark.parametrize(
    ("arguments", "path", "problem"),
    [
        (call(2), "x", "size from 3 to 8 on axis 0, not 2"),
        (call(9), "x", "size from 3 to 8 on axis 0, not 9"),
        (call(x=ones(4, 3)), "x", "size 2 on axis 1, not 3"),
        (call(x=ones(4)), "x", r"its shape is \[4\]"),
        (call(x=np.ones((4, 2))), "x", "dtype float32, not float64"),
        (call(odd=ones(11)), "more['odd']", r"x.shape\[0\] is 4"),
        (call(same=[ones(5, 1)]), "more['same'][0]", r"== x.shape\[0\]"),
        (call(same=[]), "more['same']", "1 items, not 0"),
        (call(same=ones(4, 1)), "more['same']", "must be a list"),
        (call(odd=[ones(9)]), "more['odd']", "not list"),
        (call(other=ones(1)), "more", "the keys"),
        (call(scale=1.0), "scale", "fixed at 0.5"),
    ],
)
def test_a_call_that_the_program_was_not_made_for(arguments, path, problem):
    module = load(archive())
    assert module(**call()).shape == (4, 2)
    with pytest.raises(ArgumentError, match=problem) as caught:
        module(**arguments)
    assert caught.value.path == path


def test_guards_refuse_the_sizes_that_torch_refuses():
    def forward(self, x):
        return x.view(3, -1) if x.shape[0] % 3 == 0 and x.shape[0] // 2 != 6 else x

    guarded = exported(module_of(forward), randn(9), dynamic=[{0: Dim.AUTO}])
    ours = assert_export_follows_torch(guarded, *((randn(n),) for n in range(6, 19)))
    with pytest.raises(ArgumentError, match=r"x.shape\[0\] is 12"):
        ours(ones(12))


def test_a_size_that_is_a_multiple_of_a_hidden_one():
    model = module_of(lambda self, x: x.view(-1, 4))
    ours = load(exported(model, randn(8), dynamic=[{0: 4 * Dim("quads")}]))
    assert ours(ones(12)).shape == (3, 4)
    with pytest.raises(ArgumentError, match="% 4 == 0"):
        ours(ones(10))


def with_guard(text):
    return edited(archive(), lambda program: program["guards_code"].append(text))


@pytest.mark.parametrize("guard", ["9 ** 9 ** 9 ** L['steps'] > 0", "1 // (L['steps'] - 7) >= 0"])
def test_a_guard_that_cannot_be_worked_out_does_not_hold(guard):
    with pytest.raises(ArgumentError, match="steps is 7"):
        load(with_guard(guard))(**call())


def with_weight(**changes):
    def edit(weights):
        payload = weights["config"]["linear.weight"]
        (payload if changes.keys() <= payload.keys() else payload["tensor_meta"]).update(changes)

    return edited(archive(), edit, WEIGHTS)


def with_entries(entries):
    return zipped(entries_of(archive()) | entries)


FILES = {
    "guard that is not supported": lambda: with_guard("open('made', 'w') is None"),
    "not supported: L..nobody": lambda: with_guard("L['nobody'].size()[0] == 1"),
    "'linear.weight' is pickled": lambda: with_weight(use_pickle=True),
    "weights are pickled": lambda: with_entries({"data/weights/model.pt": ""}),
    "native code": lambda: with_entries({"data/aotinductor/model/model.so": ""}),
    "dtype float8": lambda: with_weight(dtype=29),
    "sparse": lambda: with_weight(layout=1),
    "outside its storage": lambda: with_weight(storage_offset={"as_int": 1}),
    "version '1'": lambda: with_entries({"archive_version": "1"}),
    "schema 9.1, from torch 2.13": lambda: edited(
        archive(), lambda p: p.update(schema_version={"major": 9, "minor": 1}, graph_module=0)
    ),
    "unknown field `as_novelty`": lambda: edited(
        archive(), lambda p: p["graph_module"]["graph"]["inputs"].append({"as_novelty": 1})
    ),
    "torch 2.7 or older": lambda: zipped({"serialized_exported_program.json": "{}"}, root=""),
}


@pytest.mark.parametrize("message", FILES)
def test_a_file_that_cannot_be_loaded(message):
    with pytest.raises(ArchiveError, match=message):
        load(FILES[message]())


@pytest.mark.parametrize("limit", ["graph_nodes", "source_bytes", "source_nesting"])
def test_the_limits_apply(limit):
    data, before = archive(), set_limits(**{limit: 2})
    try:
        with pytest.raises(LimitError, match=limit):
            load(data)
    finally:
        set_limits(**vars(before))
