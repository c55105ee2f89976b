"""Packed products, in float32 and bfloat16."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from mlp_accel import MLPClassifier
from mlp_accel.backends.numba import packed_matmul
from mlp_accel.backends.numba.arena import Arena
from mlp_accel.backends.numba.thread_pool import SCRATCH_BYTES
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels.cpu import loops
from mlp_accel.kernels.cpu.target import IS_X86
from mlp_accel.training.config import TrainingConfig
from tests.backends.cases import OPTIMIZERS, Case, assert_agrees_with_reference
from tests.kernels.helpers import run_python, store_matrix

ASSEMBLY_SCRIPT = """
from mlp_accel.kernels.cpu import gemm, operation, target
variant = ("packed_gemm_microkernel", "float32", "bfloat16", "forward", "identity")
print(target.has_bfloat16_dot_product())
print(operation._compile_variant(*variant)._library.get_asm_str())
"""


def round_to_bfloat16(values):
    mantissas, exponents = np.frexp(np.float64(values))
    return np.ldexp(np.rint(mantissas * 256) / 256, exponents)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("row_major", [True, False])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (7, 2, 17), (13, 31, 65), (20, 65, 9), (9, 2101, 300)]
)
def test_packed_product_equals_that_of_the_rounded_operands(m, k, n, row_major, precision):
    spec = NetworkSpec.from_widths((k, n), [], "squared_error", precision=precision)
    random, arena = np.random.default_rng(0), Arena("float32")
    a, b, biases, out = (
        random.normal(size=x).astype("f") for x in [(m, k), (k, n), (1, n), (m, n)]
    )
    out_matrix, actual = store_matrix(arena, out, True)
    packed_a, _ = store_matrix(arena, np.zeros((m, packed_matmul.count_words(spec, k))), True)
    operands = store_matrix(arena, b, row_major)[0], store_matrix(arena, biases, True)[0]
    calls = [
        packed_matmul.plan_packing_of_a(spec, packed_a, store_matrix(arena, a, row_major)[0]),
        *packed_matmul.plan_packed_matmul(spec, out_matrix, packed_a, *operands),
    ]
    loops.run_program(arena.store_program(calls), arena.allocate(SCRATCH_BYTES, "uint8")[1])
    convert = round_to_bfloat16 if precision == "bfloat16" else np.float64
    np.testing.assert_allclose(actual, convert(a) @ convert(b) + biases, rtol=0, atol=2e-6 * k)


@pytest.mark.parametrize("batch_size", [101, 700])
def test_training_with_packed_layers_agrees_with_numpy(monkeypatch, batch_size):
    monkeypatch.setattr(packed_matmul, "MIN_WEIGHT_BYTES", 0)
    spec = NetworkSpec.from_widths((261, 301, 259, 3), "tanh", "softmax", dropout=0.1)
    assert packed_matmul.should_pack(spec, batch_size, spec.layers[1])
    config = TrainingConfig(epochs=2, batch_size=batch_size, optimizer=OPTIMIZERS[3], l2=0.1)
    assert_agrees_with_reference(select_backend("numba"), Case(spec, config, batch_size + 3))


@pytest.mark.skipif(not IS_X86, reason="it compiles for x86")
def test_zen4_microkernel_uses_the_bfloat16_instruction_without_spills(tmp_path):
    environment = {
        "NUMBA_CPU_NAME": "znver4",
        "NUMBA_CPU_FEATURES": "",
        "MLP_ACCEL_VECTOR_UNIT": "",
    }
    output = run_python(ASSEMBLY_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path), **environment)
    assert output.startswith("True")
    blocks = re.split(r"(?m)^\.LBB\w+:|^\s+j\w+\s.*$", output)
    inner_loop = max(blocks, key=lambda block: block.count("vdpbf16ps"))
    assert inner_loop.count("vdpbf16ps") == 6 * 4
    assert "zmm" in inner_loop
    assert not re.search(r"vfmadd|zmm.*%rsp|%rsp.*zmm", inner_loop)


def test_bfloat16_reaches_the_accuracy_of_float32_on_digits():
    features, labels = load_digits(return_X_y=True)
    features, scores = features.astype("float32") / 16, []
    for precision in ("float32", "bfloat16"):
        model = MLPClassifier((64,), max_iter=60, tol=0, random_state=0, precision=precision)
        with pytest.warns(ConvergenceWarning):
            model.set_params(backend="numba").fit(features[::2], labels[::2])
        scores.append(model.score(features[1::2], labels[1::2]))
    assert scores[0] > 0.9
    assert scores[1] == pytest.approx(scores[0], abs=0.005)
