"""Users' own formulas."""

import os
import subprocess
import sys

import numpy as np
import pytest

import mlp_accel as mlp
from mlp_accel.kernels import formulas
from tests.nn.test_network import X, assert_fit_equals_hand_loop


@pytest.fixture(autouse=True)
def restore_formula_tables():
    tables = [(table, dict(table)) for table in (formulas.ACTIVATIONS, formulas.LOSSES)]
    yield
    for table, entries in tables:
        for name in table.keys() - entries.keys():
            del table[name]


def test_registered_formulas_run_fused(backend):
    create_activation = mlp.register_activation(
        "snake",
        lambda xp, x: xp.where(x >= 0, x, 0.5 * x) + xp.sin(x) ** 2,
        lambda xp, x, grad: grad * (xp.where(x >= 0, 1, 0.5) + xp.sin(2 * x)),
    )
    create_loss = mlp.register_loss(
        "pseudo_huber",
        lambda xp, x, target: xp.sqrt(1 + (x - target) ** 2) - 1,
        lambda xp, x, target: (x - target) / xp.sqrt(1 + (x - target) ** 2),
    )

    def create_layers():
        return [
            mlp.Affine(5, 8, seed=0),
            create_activation(),
            mlp.Affine(8, 2, seed=1),
            create_loss(),
        ]

    network = assert_fit_equals_hand_loop(create_layers, X[:, :2], backend.name)
    assert network.backend_used == backend.name


def test_disk_cache_follows_a_changed_formula(tmp_path):
    program = """
import sys, numpy as np, mlp_accel as mlp
gain = float(sys.argv[1])
layer = mlp.register_activation("gain", lambda xp, x: gain * x, lambda xp, x, grad: gain * grad)
layers = [mlp.Affine.from_weights(np.ones((1, 1)), np.zeros(1)), layer(), mlp.SquaredError()]
print(mlp.Network(layers, "numba").predict([[1.0]])[0, 0])
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for gain in ("2.0", "3.0"):
        command = [sys.executable, "-c", program, gain]
        assert subprocess.check_output(command, env=environment, text=True).strip() == gain


def test_registering_again_requires_the_same_formula():
    def register(gain, name="scaled"):
        return mlp.register_activation(
            name, lambda xp, x: gain * x, lambda xp, x, grad: gain * grad
        )

    register(2)
    assert register(2)().forward(np.ones(1)) == 2
    for arguments in ((3,), (2, "relu")):
        with pytest.raises(mlp.InputError, match="already has another formula"):
            register(*arguments)


@pytest.mark.parametrize(
    "forward",
    [
        lambda xp, x: x if x > 0 else 0,
        lambda xp, x: xp.arctan(x),
        lambda x: x,
        lambda xp, x: x**0.5,
    ],
)
def test_untraceable_formula_is_refused(forward):
    with pytest.raises(mlp.InputError, match="`forward` cannot be compiled"):
        mlp.register_activation("untraceable", forward, lambda xp, x, grad: grad)
