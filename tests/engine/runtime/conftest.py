from collections import deque

import pytest

from jitserve.engine import ThreadPoolLauncher


class ManualLauncher:
    """Keeps tasks until the test runs them."""

    def __init__(self):
        self.tasks = deque()
        self.launches = 0

    def __call__(self, task):
        self.launches += 1
        self.tasks.append(task)

    def drain(self):
        while self.tasks:
            self.tasks.popleft()()


@pytest.fixture
def manual():
    return ManualLauncher()


@pytest.fixture
def one_thread():
    with ThreadPoolLauncher(1) as launcher:
        yield launcher
