"""Run the tests that all backends share on the emulator. tests/backends runs them on a real GPU."""

import pytest

from tests.backends.test_boundary import *  # noqa: F403
from tests.backends.test_engines import *  # noqa: F403
from tests.backends.test_stacks import *  # noqa: F403


@pytest.fixture
def backend(emulator):
    return emulator


@pytest.fixture
def fused_backend(emulator):
    return emulator
