"""Asking for a device, in the library and in the service."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest
import torch

from jitserve.engine import ArgumentError, DeviceError
from jitserve.engine.backends import backend_for
from jitserve.service import ModuleOptions, Registration, Service, Settings
from tests.engine.backends.cuda.modules import CALLS_TO_REPLAY
from tests.oracle import archive_of, to_numpy
from tests.programs import mlp

SERVE_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None  # importing it now fails, as in a CPU install
from jitserve.api.cli import main
main()
"""


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:x", "cuda:0 ", "", 0])
def test_an_unknown_name(name):
    with pytest.raises(DeviceError, match="unknown device"):
        backend_for(name)


@pytest.mark.parametrize(("device", "precision"), [("cpu", "float16"), ("cuda", "int8")])
def test_a_precision_of_the_other_device(device, precision):
    with pytest.raises(ArgumentError, match="precision can be"):
        backend_for(device, precision)


@pytest.mark.parametrize(
    ("is_built", "count", "message"),
    [(False, 0, "built without CUDA"), (True, 0, "no GPU was found"), (True, 2, "no cuda:2")],
)
def test_a_missing_gpu(is_built, count, message, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(DeviceError, match=message):
        backend_for("cuda:2")


def test_a_server_without_the_extra_does_not_start(tmp_path):
    flags = ["serve", "--device", "cuda", "--port", "0", "--data-dir", tmp_path]
    command = [sys.executable, "-c", SERVE_WITHOUT_TORCH, *flags]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert finished.returncode == 1
    assert finished.stderr.startswith("error: running on a GPU needs the gpu extra")


@pytest.mark.parametrize(("precision", "errors"), [(None, (0, 1e-6)), ("float16", (1e-6, 1e-2))])
async def test_the_service_batches_on_the_device(precision, errors, accelerator, tmp_path):
    model, rows = mlp(), [torch.randn(1, 4) for _ in range(8)]
    options = ModuleOptions(batch=["forward"], precision=precision)
    async with Service(Settings(data_dir=tmp_path, device="cuda:0", drain_seconds=0)) as service:
        await service.register(Registration("m", archive_of(model), options=options))
        target = await service.resolve("m", "forward")
        async with asyncio.timeout(60):  # plans compile in the background
            while not (await service.inspect(target, "debug-state"))["fusion_groups"]:
                await service.run(target, [torch.cat(rows).numpy()])
        for _ in range(CALLS_TO_REPLAY):
            results = await asyncio.gather(*(service.run(target, [x.numpy()]) for x in rows))
    least, most = errors
    assert least <= np.abs(np.concatenate(results) - to_numpy(model(torch.cat(rows)))).max() < most
