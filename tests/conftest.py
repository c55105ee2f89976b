import numpy as np
import pytest
from hypothesis import settings

from mlp_accel.backends.registry import BACKENDS, select_backend
from mlp_accel.core.data import Data
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError
from mlp_accel.training.factory import create_trainer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def unset_backend_variable():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLP_ACCEL_BACKEND", raising=False)
        yield


@pytest.fixture(params=BACKENDS, scope="session")
def backend(request):
    """Each backend in turn. Only a GPU may be missing."""
    try:
        return select_backend(request.param)
    except BackendError as error:
        if request.param != "cupy":
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def fused_backend(backend):
    if backend.name == "numpy":
        pytest.skip("this is the reference")
    return backend


@pytest.fixture
def start():
    """Creates a trainer on 50 training and 20 validation rows of a noisy regression."""

    def start(recipe, *, weights=None, dropout=0.0, seed=0, backend=None):
        random = np.random.RandomState(1)
        features = random.normal(size=(70, 4))
        targets = features[:, 0] + random.normal(size=70)
        spec = NetworkSpec.from_widths([4, 8, 1], "tanh", "squared_error", dropout, "float64")
        data = Data.from_arrays(
            features,
            targets,
            weights,
            input_width=4,
            output_width=1,
            loss=spec.loss.name,
            dtype=spec.dtype,
        )
        parts = data.select(slice(50)), data.select(slice(50, None))
        return create_trainer(backend or select_backend("numpy"), spec, recipe, *parts, seed=seed)

    return start
