"""The vector functions, and users' formulas, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special

import mlp_accel
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.kernels import formulas
from mlp_accel.kernels.cpu.fingerprint import trace_variant
from mlp_accel.kernels.cpu.formula_traits import is_backward_linear
from mlp_accel.training.config import TrainingConfig
from tests.backends.cases import OPTIMIZERS, Case, assert_agrees_with_reference
from tests.kernels.helpers import evaluate_activation

EXACT = {"sin": np.sin, "cos": np.cos, "erf": scipy.special.erf, "log": np.log}


@pytest.fixture(autouse=True)
def restore_activations():
    names = set(formulas.ACTIVATIONS)
    yield
    for name in set(formulas.ACTIVATIONS) - names:
        del formulas.ACTIVATIONS[name]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_function_is_accurate_to_a_few_ulp(name, dtype):
    mlp_accel.register_activation(
        f"only_{name}", lambda xp, x: getattr(xp, name)(x), lambda xp, x, grad: grad
    )
    magnitudes = np.r_[np.geomspace(1e-20, 1e4, 3000), np.linspace(0, 7, 1000), np.inf, np.nan]
    x = np.r_[magnitudes, -magnitudes].astype(dtype)
    with np.errstate(all="ignore"):
        expected = EXACT[name](x.astype("float64"))
    tolerance = 8 * np.finfo(dtype).eps
    actual, _ = evaluate_activation(f"only_{name}", x)
    is_periodic = name in ("sin", "cos")
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 4 * is_periodic)


@pytest.mark.parametrize(
    ("name", "forward", "backward", "is_linear"),
    [
        ("masked", lambda xp, x: x * (x >= 0) + 0.1 * x**3, lambda xp, x, g: g * (x > 0), True),
        ("clipped", lambda xp, x: xp.sin(x), lambda xp, x, g: xp.minimum(g, 0.001) * x, False),
        ("step", lambda xp, x: x > 0, lambda xp, x, g: xp.where(abs(x) < 1, g, 0), True),
    ],
)
def test_registered_activation_agrees_with_numpy(name, forward, backward, is_linear):
    mlp_accel.register_activation(name, lambda xp, x: 1.0 * forward(xp, x) + 0 * x, backward)
    assert is_backward_linear(name) == is_linear
    spec = NetworkSpec.from_widths((5, 9, 7, 3), name, "softmax", dropout=0.2, dtype="float64")
    config = TrainingConfig(epochs=2, batch_size=13, optimizer=OPTIMIZERS[3])
    assert_agrees_with_reference(select_backend("numba"), Case(spec, config, 30))


def test_every_built_in_backward_is_recognized_as_linear():
    built_in = [
        n for n, x in formulas.ACTIVATIONS.items() if x.backward.__module__ == formulas.__name__
    ]
    assert len(built_in) > 10
    assert all(map(is_backward_linear, built_in))


def test_cache_key_follows_a_registered_formula_and_its_closure():
    def create_key(slope, saves_input=True):
        formulas.ACTIVATIONS["scaled"] = formulas.ActivationFormula(
            lambda xp, x: slope * x, lambda xp, saved, grad: grad, saves_input
        )
        return trace_variant("scaled")

    assert create_key(2.0) == create_key(2.0)
    assert create_key(2.0) != create_key(2.0 + 1e-12)
    assert create_key(2.0) != create_key(2.0, saves_input=False)
