"""Every array is followed by an inaccessible page, so an out-of-bounds access crashes."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings

from mlp_accel.backends.numba.arena import Arena
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.precision import Precision
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.utils.integers import round_up
from tests.backends.cases import Case, assert_close, draw_cases, predict
from tests.backends.test_stacks import STACKS, create_spec

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def copy_before_guard_page(array):
    if not isinstance(array, np.ndarray):
        return array
    size = round_up(array.nbytes, mmap.PAGESIZE)
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    end, no_access = ctypes.c_void_p(pages.ctypes.data + size), 0
    assert ctypes.CDLL(None).mprotect(end, ctypes.c_size_t(mmap.PAGESIZE), no_access) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture(autouse=True, scope="module")
def allocate_before_guard_pages():
    def allocate(self, count, dtype=None):
        self._arrays.append(array := copy_before_guard_page(np.zeros(count, dtype or self.dtype)))
        return array, array.ctypes.data

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Arena, "allocate", allocate)
        yield


@settings(max_examples=60)
@given(draw_cases("float32"))
def test_training_stays_within_its_arrays(case):
    data = case.create_data()
    data = replace(
        data, **{name: copy_before_guard_page(array) for name, array in vars(data).items()}
    )
    trainer = create_trainer(
        select_backend("numba"), case.spec, case.config, data, data, seed=0
    ).fit()
    assert np.isfinite(predict(trainer.backend, case.spec, trainer.engine, data.features)).all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "widths", [(9000, 3), (200, 101, 203), (5, 1, 1), (600, 33, 520, 2), (301, 521, 2)]
)
def test_prediction_reads_weights_in_place_and_ignores_other_rows(widths, sparse):
    spec, random = NetworkSpec.from_widths(widths, "tanh", "sigmoid"), np.random.default_rng(0)
    flat = random.normal(0, 0.05, spec.parameter_count).astype("float32")
    parameters = list(map(copy_before_guard_page, spec.split_parameters(flat)))
    features = random.normal(size=(700, widths[0])).astype("float32")
    convert = scipy.sparse.csr_array if sparse else copy_before_guard_page
    predict = select_backend("numba").create_predictor(spec)
    all_outputs = predict(parameters, convert(features))
    assert_close(
        all_outputs, select_backend("numpy").create_predictor(spec)(parameters, features), "float32"
    )
    for row_count in (0, 1, 3, 17, 64, 65, 300):
        np.testing.assert_array_equal(
            predict(parameters, convert(features[:row_count])), all_outputs[:row_count]
        )


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("batch_size", [1, 37])
def test_each_record_type_stays_within_its_arrays(name, precision, batch_size):
    spec = create_spec(name, Precision.from_names("float32", precision))
    config = TrainingConfig(epochs=1, batch_size=batch_size, optimizer=Optimizer(clip_norm=1))
    case, backend = Case(spec, config, 90), select_backend("numba")
    parameters = spec.split_parameters(case.create_trainer(backend).fit().parameters)
    features = copy_before_guard_page(case.create_data().features)
    outputs = backend.create_predictor(spec)(
        list(map(copy_before_guard_page, parameters)), features
    )
    predict_constant = backend.bind_predictor(spec, parameters)
    np.testing.assert_array_equal(predict_constant(features), outputs)
    assert_close(predict_constant(features[-1:]), outputs[-1:], "float32")
