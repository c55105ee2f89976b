"""The disk cache follows the content of the code, and no fault in it fails a run."""

import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

import mlp_accel
from mlp_accel.kernels.cpu import jit_cache
from mlp_accel.kernels.cpu.operation import _compile_variant
from tests.kernels.helpers import evaluate_activation, get_output, run_python, start_python

SCRIPT = """
import numpy
from tests.kernels.helpers import evaluate_activation
(output,), is_compiled = evaluate_activation("leaky_relu", numpy.array([-1.0]))
print(output, is_compiled)
"""


def apply_leaky_relu():
    _compile_variant.cache_clear()
    (output,), is_compiled = evaluate_activation("leaky_relu", np.array([-1.0]))
    return output, is_compiled


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    apply_leaky_relu()  # `run_program` uses the ordinary cache
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-500] + bytes(100) + content[-400:],
        lambda content: np.random.default_rng(0).bytes(len(content)),
    ],
)
def test_corrupt_file_is_replaced(cache_directory, corrupt):
    assert apply_leaky_relu() == (-0.01, True)
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert apply_leaky_relu() == (-0.01, True)
    assert apply_leaky_relu() == (-0.01, False)


def test_full_disk_leaves_no_file(cache_directory, monkeypatch):
    def write_partially(path, content):
        with path.open("wb") as stream:
            stream.write(content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    assert apply_leaky_relu() == (-0.01, True)
    assert not list(cache_directory.rglob("*.*"))


def test_unwritable_directories_are_skipped(cache_directory, tmp_path, monkeypatch):
    cache_directory.touch()  # a file prevents even root from creating the directory
    assert apply_leaky_relu() == apply_leaky_relu() == (-0.01, True)
    monkeypatch.setattr(jit_cache, "_list_cache_directories", lambda: [cache_directory, tmp_path])
    assert [apply_leaky_relu()[1] for _ in range(2)] == [True, False]


def test_processes_share_one_cache_until_a_used_formula_changes(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    processes = [start_python(SCRIPT, **environment) for _ in range(2)]
    assert [get_output(process).split()[0] for process in processes] == ["-0.01"] * 2

    ignore = shutil.ignore_patterns("__pycache__")
    for source in (Path(mlp_accel.__file__).parent, Path(__file__).parent):
        target = tmp_path / source.relative_to(Path(__file__).parents[2])
        shutil.copytree(source, target, ignore=ignore)
    (tmp_path / "tests" / "__init__.py").touch()
    formulas = tmp_path / "mlp_accel" / "kernels" / "formulas.py"
    formulas.write_text(formulas.read_text().replace("SELU_SCALE = 1.", "SELU_SCALE = 2."))
    assert run_python(SCRIPT, tmp_path, **environment) == "-0.01 False"
    formulas.write_text(formulas.read_text().replace("SLOPE = 0.01", "SLOPE = 0.5"))
    assert run_python(SCRIPT, tmp_path, **environment) == "-0.5 True"


def test_cached_fit_imports_no_compiler_registry_and_exits_silently():
    code = """
import sys
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.data import Data
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
spec = NetworkSpec.from_widths((1, 1), [], "squared_error")
data = Data.from_arrays([[1]], [1], input_width=1, output_width=1, loss=spec.loss, dtype="float32")
sys.trainer = create_trainer(select_backend("numba"), spec, TrainingConfig(epochs=1), data).fit()
print("numba.np.arraymath" in sys.modules)
"""
    run_python(code)  # fills the cache
    assert start_python(code).communicate() == ("False\n", "")
