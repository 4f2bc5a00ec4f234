import warnings

import pytest
import torch

from jitserve.engine.backends import cuda
from tests.engine.backends.cuda.host import Host


@pytest.fixture(autouse=True)
def seeded_and_strict():
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "a GPU group runs uncaptured")
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
        yield


@pytest.fixture
def host(monkeypatch):
    """Makes `device="cuda"` mean torch's CPU device."""
    accelerator = Host()
    monkeypatch.setattr(cuda, "open_card", lambda index: accelerator)
    return accelerator


@pytest.fixture
def matmul_settings():
    """torch's TF32 switch for products, restored after the test."""
    before = torch.backends.cuda.matmul.fp32_precision
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.fixture
def card():
    """A real GPU, with TF32 off so that torch's CPU answers can be the oracle."""
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    yield cuda.open_card(0)
    convolutions.fp32_precision = before


@pytest.fixture(params=["host", "card"])
def accelerator(request):
    return request.getfixturevalue(request.param)
