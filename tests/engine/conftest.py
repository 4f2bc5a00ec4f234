import pytest

from jitserve.engine import set_fusion_strategy, set_num_profiled_runs, set_optimize
from jitserve.engine.runtime.settings import current_settings


@pytest.fixture(autouse=True)
def restore_executor_settings():
    before = current_settings()
    yield
    set_fusion_strategy(before.fusion_strategy)
    set_num_profiled_runs(before.profiled_runs)
    set_optimize(before.optimize)
