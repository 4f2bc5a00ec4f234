import pytest
import torch


@pytest.fixture(autouse=True)
def fbgemm_engine(monkeypatch):
    """The default engine, `x86`, picks between two libraries by the CPU that it finds."""
    monkeypatch.setattr(torch.backends.quantized, "engine", "fbgemm")
