"""Device arrays as inputs and outputs."""

import sys

import numpy as np
import pytest

import mlp_accel
from mlp_accel import MLPClassifier, Network
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.data import Data
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.utils.arrays import as_array
from tests.backends.cases import assert_close, create_random_data

SPEC = NetworkSpec.from_widths([5, 8, 3], "relu", "softmax")
DATA = create_random_data(SPEC, 30, weighted=True)
PARAMETERS = [np.random.default_rng(0).normal(size=info.shape) for info in SPEC.parameters]


class ForeignTensor:
    """A DLPack producer on the emulated GPU, which records the stream of each consumer."""

    def __init__(self, values):
        self.values, self.streams = values, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.values


@pytest.fixture
def cupy(gpu):
    import cupy

    return cupy


def fit_network(features, targets):
    layers = [mlp_accel.Affine(5, 8, seed=0), mlp_accel.ReLU(), mlp_accel.Affine(8, 3, seed=1)]
    network = Network([*layers, mlp_accel.SoftmaxCrossEntropy()])
    network.fit(features, targets, epochs=2, batch_size=8, seed=0)
    return network


def fit_estimator(features, targets):
    return MLPClassifier(8, max_iter=2, n_iter_no_change=1, tol=9, random_state=0).fit(
        features, targets
    )


def test_device_data_is_not_copied(gpu, cupy):
    arrays = map(cupy.asarray, (DATA.features, DATA.targets, DATA.sample_weights))
    data = Data.from_arrays(*arrays, input_width=5, output_width=3, loss=SPEC.loss, dtype="float32")
    config = TrainingConfig(epochs=2, batch_size=8)
    trainer, expected = (create_trainer(gpu, SPEC, config, x, seed=0).fit() for x in (data, DATA))
    assert trainer.data.features is data.features
    assert trainer.parameters.tobytes() == expected.parameters.tobytes()


def test_predictions_are_in_the_memory_of_the_features(gpu, cupy):
    expected = select_backend("numpy").create_predictor(SPEC)(PARAMETERS, DATA.features)
    predict = gpu.create_predictor(SPEC)
    on_host = predict(PARAMETERS, DATA.features)
    on_device = predict(PARAMETERS, cupy.asarray(DATA.features.T.astype(np.float64)).T)
    assert isinstance(on_host, np.ndarray)
    assert isinstance(on_device, cupy.ndarray)
    assert_close(on_host, expected, "float32")
    assert_close(on_device.get(), expected, "float32")


def test_predictor_uploads_only_the_parameters_that_changed(emulator, device):
    predict, parameters = emulator.create_predictor(SPEC), [np.float32(x) for x in PARAMETERS]

    def count_uploaded_bytes():
        device.counts.clear()
        predict(parameters, DATA.features)
        return device.counts["uploaded_bytes"]

    count_uploaded_bytes()
    unchanged_bytes = count_uploaded_bytes()
    parameters[2][0, 0] += 1
    assert count_uploaded_bytes() == unchanged_bytes + parameters[2].nbytes


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        (mlp_accel.Softmax, mlp_accel.CrossEntropy),
        (mlp_accel.Sigmoid, mlp_accel.BinaryCrossEntropy),
        (mlp_accel.Identity, mlp_accel.SoftmaxCrossEntropy),
        (mlp_accel.LeakyReLU, mlp_accel.SigmoidCrossEntropy),
        (mlp_accel.Tanh, mlp_accel.SquaredError),
        (mlp_accel.SELU, mlp_accel.PoissonLoss),
    ],
)
def test_layers_accept_device_arrays(cupy, activation, loss):
    def run_forward_and_backward(values):
        layers = [
            mlp_accel.Affine(5, 8, seed=0),
            mlp_accel.LayerNorm(8),
            mlp_accel.PReLU(),
            mlp_accel.Dropout(0.3, seed=1),
        ]
        layers += [mlp_accel.Affine(8, 3, seed=2), activation()]
        for layer in layers:
            values = layer.forward(values)
        criterion = loss()
        loss_value = criterion.forward(values, np.eye(3)[DATA.targets], DATA.sample_weights)
        gradient = criterion.backward()
        for layer in reversed(layers):
            gradient = layer.backward(gradient)
        return loss_value, gradient, *layers[0].grads

    loss_value, *arrays = run_forward_and_backward(cupy.asarray(DATA.features))
    expected_loss, *expected_arrays = run_forward_and_backward(DATA.features)
    assert_close(loss_value, expected_loss, "float32")
    for array, expected in zip(arrays, expected_arrays, strict=True):
        assert_close(array.get(), expected, "float32")


def test_network_accepts_device_arrays(cupy, monkeypatch):
    features, targets = cupy.asarray(DATA.features), cupy.asarray(DATA.targets)
    actual = fit_network(features, targets).predict(features)
    monkeypatch.setenv("MLP_ACCEL_BACKEND", "numpy")
    expected = fit_network(DATA.features, DATA.targets).predict(DATA.features)
    assert_close(actual.get(), expected, "float32")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fit", [fit_network, fit_estimator])
def test_dlpack_features_stay_on_the_device_in_stream_order(emulator, device, fit):
    cupy = sys.modules["cupy"]
    features = ForeignTensor(np.tile(DATA.features, (10, 1)))
    with cupy.cuda.Stream() as caller_stream:
        model = fit(features, np.tile(DATA.targets, 10))
        assert isinstance(model.predict(features), cupy.ndarray)
    assert set(features.streams) == {caller_stream.ptr}
    assert set(emulator.context.stream.awaited_streams) == {caller_stream}
    assert caller_stream.awaited_streams[-1] is emulator.context.stream
    assert device.counts["downloaded_bytes"] < features.values.nbytes


def test_host_arrays_are_not_converted():
    for values in (DATA.features, [[1.0]], None):
        assert as_array(values) is values


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_arrays_of_other_libraries_are_shared_with_cupy(gpu, cupy, library):
    if cupy.__version__ == "emulated":
        pytest.skip("requires a real GPU")
    module = pytest.importorskip(library)
    if library == "torch":
        tensor = module.tensor(DATA.features, device="cuda", requires_grad=True)
        address = tensor.data_ptr()
    else:
        tensor = module.device_put(DATA.features, module.devices("gpu")[0])
        address = tensor.unsafe_buffer_pointer()
    assert as_array(tensor).data.ptr == address
    expected = fit_network(cupy.asarray(DATA.features), DATA.targets).predict(tensor)
    assert (fit_network(tensor, DATA.targets).predict(tensor) == expected).all()
