import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from jitserve.engine.limits import get_limits, set_limits


@pytest.fixture
def limits():
    """`set_limits`, undone after the test."""
    before = get_limits()
    yield set_limits
    set_limits(**vars(before))
