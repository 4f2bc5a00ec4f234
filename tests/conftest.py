import gc
import os
import sys

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Torch's own answers depend on the instruction set, so the oracle gets one that every x86 has.
os.environ["ATEN_CPU_CAPABILITY"] = "avx2"
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
os.environ["FBGEMM_ENABLE_INSTRUCTIONS"] = "AVX2"
# Idle threads of torch and of BLAS would spin on the cores that other tests need.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
# Hundreds of processes start, and each would compile jitserve anew.
os.environ["PYTHONDONTWRITEBYTECODE"] = ""
sys.dont_write_bytecode = False
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # Each would also read every package's metadata.

from jitserve.engine.limits import get_limits, set_limits  # noqa: E402


def pytest_collection():
    gc.disable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes whole files, and the runners' tests as one, since they share a cluster.

    Tests of servers are long, so they go first and no worker is left with one at the end.
    """
    for item in items:
        group = item.path.parent if item.path.parent.name == "runners" else item.path
        item.add_marker(pytest.mark.xdist_group(os.path.relpath(group, item.config.rootpath)))
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/service", "tests/api")))


def pytest_collection_finish():
    """Spares each collection of garbage the millions of objects that are here to stay."""
    gc.freeze()
    gc.set_threshold(80_000, 1000)
    gc.enable()


@pytest.fixture(scope="module", autouse=True)
def old_garbage_is_collected_once_a_file():
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def limits():
    """`set_limits`, undone after the test."""
    before = get_limits()
    yield set_limits
    set_limits(**vars(before))


@pytest.fixture(scope="session")
def postgres():
    from tests.stores import Postgres

    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.stores import S3

    with S3(tmp_path_factory.mktemp("s3")) as running:
        yield running
