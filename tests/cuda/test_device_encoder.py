import sys

import numpy as np

from mlp_accel.tabular.encoder import Encoder
from mlp_accel.tabular.encoding import Encoding
from tests.tabular.test_encoder import create_random_feature


def test_encoder_on_device_arrays_matches_numpy(gpu):
    cupy, random = sys.modules["cupy"], np.random.RandomState(0)
    features = tuple(create_random_feature(random) for _ in range(12))
    encoder = Encoder(Encoding(features, soft_limit=3), "float32")
    values = random.randint(-1, 9, (40, len(features))).astype(np.float32)
    values[random.rand(*values.shape) < 0.1] = np.nan
    row_indices = random.permutation(40)[:25]
    actual = encoder.encode(cupy.asarray(values), cupy.asarray(row_indices)).get()
    np.testing.assert_allclose(actual, encoder.encode(values, row_indices), rtol=1e-5, atol=1e-5)
