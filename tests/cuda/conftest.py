import os
import shutil
import sys
import warnings
from importlib.util import find_spec

import pytest

from mlp_accel.backends.cupy import cublas_strategy, model, strategies
from mlp_accel.backends.registry import select_backend
from mlp_accel.errors import BackendError
from mlp_accel.kernels.cuda.emitter import FormulaSet
from mlp_accel.kernels.formulas import ACTIVATIONS, LOSSES
from tests.cuda.emulator import EmulatedDevice, install_emulator

BUILT_IN_FORMULAS = FormulaSet(tuple(ACTIVATIONS), tuple(LOSSES))


def require(is_present, requirement):
    if is_present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must check the CUDA kernels, which requires {requirement}")
    reason = f"checking the CUDA kernels requires {requirement}"
    warnings.warn(f"skipped: {reason}", stacklevel=1)  # pytest hides the reasons for skips
    pytest.skip(reason)


@pytest.fixture(scope="session")
def nvrtc():
    require(find_spec("cuda") and find_spec("cuda.bindings"), 'NVRTC (pip install ".[dev]")')
    from tests.cuda import nvrtc_compiler

    require(nvrtc_compiler.is_installed(), 'NVRTC (pip install ".[dev]")')
    return nvrtc_compiler


@pytest.fixture(scope="session")
def cache_directory(pytestconfig):
    """The emulator's libraries are named by a hash of their source, so runs can share them."""
    require(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")
    return pytestconfig.cache.mkdir("emulator")


@pytest.fixture
def share_programs(monkeypatch):
    """Compile all built-in formulas into one program, instead of a program for each network."""
    list_formulas = model.list_formulas

    def list_shared_formulas(spec):
        formulas = list_formulas(spec)
        is_built_in = all(
            set(x) <= set(y) for x, y in zip(formulas, BUILT_IN_FORMULAS, strict=True)
        )
        return BUILT_IN_FORMULAS if is_built_in else formulas

    monkeypatch.setattr(model, "list_formulas", list_shared_formulas)


@pytest.fixture
def device(cache_directory, share_programs, monkeypatch):
    """An installed emulator, with the self-test."""
    monkeypatch.setattr(cublas_strategy, "MAX_GEMM_BATCH_COUNT", 2)  # idle slots are slow here
    device = EmulatedDevice(cache_directory)
    with install_emulator(device):
        yield device
        monkeypatch.undo()  # later, it would put the fake CuPy back into `sys.modules`


@pytest.fixture
def emulator(device, monkeypatch):
    """The backend on the emulator, without the self-test, which test_self_test.py covers."""
    monkeypatch.setattr(strategies, "verify_strategy", lambda *arguments: None)
    return select_backend("cupy")


@pytest.fixture(params=["emulator", "cupy"])
def gpu(request, share_programs):
    """The backend on the emulator, and then on a real GPU if there is one."""
    if request.param == "emulator":
        return request.getfixturevalue("emulator")
    try:
        return select_backend("cupy")
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(params=[each.name for each in strategies.STRATEGIES])
def strategy(request, monkeypatch):
    monkeypatch.setenv(strategies.STRATEGY_VARIABLE, request.param)
    return request.param
