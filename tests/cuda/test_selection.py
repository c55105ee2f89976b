"""Which device and strategy run a job, and what is reported when the GPU cannot."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from mlp_accel.backends import registry
from mlp_accel.backends.cupy import estimate
from mlp_accel.backends.registry import JobSize, select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, InputError
from mlp_accel.parallel.executors import fit_trainers
from mlp_accel.training.config import TrainingConfig
from tests.backends.cases import Case
from tests.cuda.emulator.fake_cupy import CompileException, CUDARuntimeError

WDBC = NetworkSpec.from_widths([30, 50, 50, 2], "sigmoid", "softmax")
WIDE = NetworkSpec.from_widths([1024, 1024, 1024, 10], "relu", "softmax")
LARGE_JOB = JobSize(WIDE, 1024, 5000)
CONFIG = TrainingConfig(epochs=1, batch_size=8)
SMALL_CASE = Case(NetworkSpec.from_widths([9, 20, 3], "tanh", "softmax"), CONFIG, 20)
# In the derivative of tanh, so that the first loss and the last layer's gradient remain right.
WRONG_DERIVATIVE = "Real(1.0) - t0;", "Real(1.0) + t0;"


@pytest.fixture(autouse=True)
def fix_cpu(monkeypatch):
    """Eight cores, and a CPU backend that needs no compilation."""
    monkeypatch.setattr(estimate, "get_core_count", lambda: 8)
    monkeypatch.setattr(registry, "select_cpu_backend", lambda: select_backend("numpy"))


@pytest.mark.parametrize(
    ("job_size", "expected"),
    [
        (None, "numpy"),
        (JobSize(WDBC, 100, 15_000), "numpy"),
        (JobSize(WDBC, 100, 10**8), "numpy"),
        (JobSize(WDBC, 100, 15_000, model_count=132), "numpy"),
        (JobSize(WDBC, 100, 500_000, model_count=132), "cupy"),
        (JobSize(WIDE, 1024, 100), "numpy"),
        (JobSize(WIDE, 1, 10**7), "numpy"),
        (LARGE_JOB, "cupy"),
    ],
)
def test_auto_selects_the_gpu_only_where_it_is_faster(device, job_size, expected):
    assert select_backend("auto", job_size).name == expected


def test_auto_selects_the_gpu_for_device_arrays_but_not_for_sparse_rows(device):
    assert select_backend("auto", features=sys.modules["cupy"].zeros((2, 3))).name == "cupy"
    assert select_backend("auto", LARGE_JOB, scipy.sparse.eye_array(1024)).name == "numpy"


def test_missing_cupy_is_an_error_only_when_it_is_requested(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match=r"CuPy is not installed.*cuda13"):
        select_backend("cupy")
    assert select_backend("auto", LARGE_JOB).name == "numpy"
    assert not caplog.text


@pytest.mark.parametrize(
    ("status", "driver_version", "message"),
    [
        (35, 0, "no NVIDIA driver was found"),
        (35, 12020, "supports only CUDA 12.2"),
        (100, 13000, "no usable GPU was found"),
        (None, 13000, "the GPU is too old"),
    ],
)
def test_unusable_device_is_reported(device, caplog, status, driver_version, message):
    def raise_error():
        raise CUDARuntimeError(status)

    runtime = sys.modules["cupy"].cuda.runtime
    runtime.driverGetVersion = lambda: driver_version
    if status:
        runtime.getDevice = raise_error
    device.compute_capability = 70
    with pytest.raises(BackendError, match=message):
        select_backend("cupy")
    assert select_backend("auto", LARGE_JOB).name == "numpy"
    assert message in caplog.text


def limit_memory(device):
    device.max_allocation_bytes = 2**13


def break_compiler(device):
    def raise_error(code):
        raise CompileException("unsupported architecture")

    device.load_module = raise_error


def inject_wrong_formula(device):
    device.source_edit = WRONG_DERIVATIVE


@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (limit_memory, "too little free memory"),
        (break_compiler, "did not compile"),
        (inject_wrong_formula, "failed its self-test"),
    ],
)
def test_auto_falls_back_to_the_cpu_and_logs_the_reason(device, caplog, inject_fault, message):
    inject_fault(device)
    with pytest.raises(BackendError, match=message):
        SMALL_CASE.create_trainer(select_backend("cupy")).fit()
    backend, cpu_backend = select_backend("auto", LARGE_JOB), select_backend("numpy")
    expected = SMALL_CASE.create_trainer(cpu_backend).fit().parameters
    trainers = [SMALL_CASE.create_trainer(backend) for _ in range(3)]
    trainers[0].fit()
    assert fit_trainers(trainers[1:]) == [None, None]
    np.testing.assert_array_equal([trainer.parameters for trainer in trainers], [expected] * 3)
    assert "Training on the CPU" in caplog.text
    assert message in caplog.text

    arguments = SMALL_CASE.spec.split_parameters(expected), SMALL_CASE.create_data().features
    outputs = [
        each.create_predictor(SMALL_CASE.spec)(*arguments) for each in (backend, cpu_backend)
    ]
    np.testing.assert_array_equal(*outputs)
    assert "Predicting on the CPU" in caplog.text


def test_failed_self_test_leaves_the_model_unchanged(device, strategy):
    inject_wrong_formula(device)
    trainer = SMALL_CASE.create_trainer(select_backend("cupy"))
    expected, request = trainer.engine.get_state(), trainer.create_request(3)
    for _ in range(2):
        with pytest.raises(BackendError, match="failed its self-test"):
            trainer.engine.train(*request[1:])
    np.testing.assert_array_equal(trainer.engine.get_state(), expected)


def test_self_test_runs_once_for_each_program(device, strategy):
    call_counts = []
    for width in (20, 7, 33):
        device.launches.clear()
        spec = NetworkSpec.from_widths([9, width, 3], "tanh", "softmax")
        Case(spec, CONFIG, 20).create_trainer(select_backend("cupy")).fit()
        call_counts.append([launch.name for launch in device.launches].count("copy_state") // 2)
    assert call_counts == [3, 1, 1]
    assert device.counts["compilation"] == 2


@pytest.mark.parametrize(
    ("capability", "settings", "is_sparse", "expected"),
    [
        (80, {}, False, "fused"),
        (86, {"widths": [40, 512, 512, 3]}, False, "fused"),
        (90, {"widths": [40, 1024, 1024, 3]}, False, "cublas"),
        (86, {"widths": [3500, 4, 3]}, False, "cublas"),
        (90, {"widths": [3] * 40}, False, "cublas"),
        (75, {}, False, "cublas"),
        (90, {"dtype": "float64"}, False, "cublas"),
        (90, {"normalization": "layer"}, False, "cublas"),
        (90, {}, True, "cublas"),
    ],
)
def test_first_suitable_strategy_is_selected(
    request, device, capability, settings, is_sparse, expected
):
    device.compute_capability = capability
    backend = request.getfixturevalue("emulator")
    spec = NetworkSpec.from_widths(
        **{"widths": [4, 5, 3], "activation": "relu", "loss": "softmax"} | settings
    )
    features = Case(spec, CONFIG, 1, sparse=is_sparse).create_data().features[:1]
    parameters = [np.zeros(info.shape) for info in spec.parameters]
    np.testing.assert_allclose(backend.create_predictor(spec)(parameters, features), 1 / 3, 1e-6)
    is_fused = "backpropagate_rows" in {launch.name for launch in device.launches}
    assert ("fused" if is_fused else "cublas") == expected


def test_forcing_an_unsuitable_strategy_is_an_error(emulator, monkeypatch):
    monkeypatch.setenv("MLP_ACCEL_GPU_STRATEGY", "fused")
    with pytest.raises(BackendError, match="fused strategy does not support sparse features"):
        Case(SMALL_CASE.spec, CONFIG, 20, sparse=True).create_trainer(emulator).fit()


def test_bfloat16_requires_sm_80(device):
    device.compute_capability = 75
    spec = NetworkSpec.from_widths([4, 2], [], "softmax", precision="bfloat16")
    with pytest.raises(BackendError, match="requires sm_80"):
        select_backend("cupy").create_engine(spec, Optimizer())


@pytest.mark.parametrize("variable", ["MLP_ACCEL_TF32", "MLP_ACCEL_GPU_STRATEGY"])
def test_invalid_environment_variable_is_an_error(emulator, monkeypatch, variable):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(InputError, match=variable):
        emulator.create_engine(WDBC, Optimizer())


def test_backend_is_bound_to_the_current_device_of_the_selecting_thread(emulator):
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(1):
        backend = select_backend("cupy")
    with ThreadPoolExecutor(1) as pool:
        trainer = pool.submit(lambda: SMALL_CASE.create_trainer(backend).fit()).result()
    assert trainer.data.features.device.id == 1
    assert select_backend("cupy") is emulator
    with pytest.raises(InputError, match="on GPU 1, but the current GPU is 0"):
        emulator.to_device(trainer.data)


def test_small_job_does_not_import_cupy_and_missing_numba_is_reported():
    script = """
import sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "cupy" and sys.exit(1))
sys.modules["numba"] = None
from mlp_accel.backends.registry import JobSize, select_backend
from mlp_accel.core.spec import NetworkSpec
job_size = JobSize(NetworkSpec.from_widths([30, 50, 2], "relu", "softmax"), 100, 15000)
print(*(select_backend("auto", job_size).name for _ in range(2)))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    assert result.stdout == "numpy numpy\n"
    assert result.stderr.count("the numba backend cannot be loaded") == 1
