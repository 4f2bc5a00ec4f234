"""Each target gives its seeds and a check, which may raise a `JitError` and nothing else."""

import asyncio
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np

from jitserve.api import create_app
from jitserve.engine import (
    FusionWarning,
    InlineLauncher,
    JitError,
    Module,
    RunTimeoutError,
    compile_source,
    load,
    parse_ir,
    set_limits,
)
from jitserve.engine.ir import specs, types
from jitserve.service import Settings
from jitserve.service.repository.triton.config import read_config
from jitserve.service.runners.description import describe
from tests.engine.frontend.archives import zipped
from tests.fuzz import exported_seeds, seeds

_RUNS_TO_FINAL_PLAN = 2
_EXAMPLES = {types.INT: 3, types.FLOAT: 0.5, types.BOOL: True, types.STR: "a"}
_DEADLINE_PASSED = 504  # the caller chooses the timeout


def _example(type_):
    if isinstance(type_, types.ListType):
        return [_example(type_.element)]
    return _EXAMPLES.get(type_, np.arange(6, dtype=np.float32).reshape(2, 3))


def _fitting(spec):
    match spec:
        case specs.TensorSpec(dtype, sizes):
            return np.ones([size % 9 if type(size) is int else 4 for size in sizes[:6]], dtype)
        case specs.ContainerSpec("dict"):
            return {key: _fitting(item) for key, item in spec.by_subscript.items()}
        case specs.ContainerSpec():
            return list(map(_fitting, spec.items))
    return spec.value if isinstance(spec, specs.FixedSpec) else _example(spec.type)


def _serve(module):
    """Do with a module what a server would."""
    describe(module)
    method = module.new_session().get_method("forward")
    for _ in range(_RUNS_TO_FINAL_PLAN):
        arguments = [
            _fitting(a.spec) if a.spec else _example(a.type) for a in method.schema.arguments
        ]
        with suppress(RunTimeoutError):
            method.run_async(arguments, launcher=InlineLauncher(), timeout=0.2).result()
    str(method.current_plan())


def _text(data):
    return data.decode(errors="surrogateescape")


def _load_with(entry):
    return lambda data: _serve(load(zipped(seeds.ENTRIES | {entry: data})))


def _exported(entry):
    entries = exported_seeds.entries()
    return _parser([entries[entry]], lambda data: _serve(load(zipped(entries | {entry: data}))))


@contextmanager
def _parser(inputs, check):
    yield inputs, check


@contextmanager
def _requests():
    paths = [request.partition(b"\n")[0] for request in seeds.requests()]

    def check(data):
        path, _, body = data.partition(b"\n")
        path = path if path in paths else paths[0]
        reply = loop.run(client.post(path.decode(), content=body))
        assert reply.status_code < 500 or reply.status_code == _DEADLINE_PASSED, reply.text

    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        app = create_app(Settings(data_dir=Path(folder)))
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        lifespan = app.lifespan()
        loop.run(lifespan.__aenter__())
        try:
            loop.run(client.put("/v1/modules/m", content=seeds.SERVED)).raise_for_status()
            yield seeds.requests(), check
        finally:
            loop.run(lifespan.__aexit__(None, None, None))


_CODE = "code/__torch__.py"
TARGETS = {
    "archive": lambda: _parser(seeds.archives(), lambda data: _serve(load(data))),
    "pickle": lambda: _parser([seeds.ENTRIES["data.pkl"]], _load_with("data.pkl")),
    "archive-code": lambda: _parser([seeds.ENTRIES[_CODE]], _load_with(_CODE)),
    "exported-program": lambda: _exported("models/model.json"),
    "exported-weights": lambda: _exported("data/weights/model_weights_config.json"),
    "source": lambda: _parser(seeds.sources(), lambda data: _serve(compile_source(_text(data)))),
    "ir": lambda: _parser(
        seeds.graphs(), lambda data: _serve(Module.from_graph(parse_ir(_text(data))))
    ),
    "config": lambda: _parser([seeds.CONFIG], read_config),
    "requests": _requests,
}


@contextmanager
def fuzzing(name):
    """Gives the seeds, and a function that raises for a finding and else says if it got through."""

    def attempt(data):
        with suppress(JitError):
            check(data)
            return True
        return False

    before = set_limits(allocation_bytes=4 << 20, memory_bytes=1 << 30, load_seconds=10)
    try:
        with warnings.catch_warnings(), TARGETS[name]() as (inputs, check):
            for harmless in (FusionWarning, SyntaxWarning, DeprecationWarning):
                warnings.simplefilter("ignore", harmless)
            yield inputs, attempt
    finally:
        set_limits(**vars(before))
