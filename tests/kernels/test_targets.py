"""The same kernels with the tile shapes of other vector units."""

import pytest

from mlp_accel.kernels.cpu.target import UNIT
from tests.kernels.helpers import run_python

PARITY_SCRIPT = """
import itertools
from mlp_accel.kernels.cpu.target import UNIT
from tests.backends.cases import *

shapes = [(1, 1, 2), (13, 50, 9, 3), (7, 16, 33), (70, 3, 130, 5), (260, 270, 2)]
for widths, batch_size in itertools.product(shapes, [1, 5, 32, 101, 300]):
    spec = NetworkSpec.from_widths(widths, "tanh", "softmax", 0.2, "float32")
    config = TrainingConfig(epochs=2, batch_size=batch_size, optimizer=OPTIMIZERS[3], l2=0.1)
    assert_agrees_with_reference(select_backend("numba"), Case(spec, config, 2 * batch_size + 1))
print(UNIT.name)
"""


@pytest.mark.parametrize(
    "name", [name for name in ("AVX-512", "AVX2", "NEON") if name != UNIT.name]
)
def test_tile_shapes_of_another_unit_agree_with_numpy(name):
    assert run_python(PARITY_SCRIPT, MLP_ACCEL_VECTOR_UNIT=name) == name
