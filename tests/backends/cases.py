"""Random training problems, for comparing any backend with the reference."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

from mlp_accel.backends.registry import select_backend
from mlp_accel.core.data import Data
from mlp_accel.core.inputs import EmbeddingInput
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import DivergenceError
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.factory import create_trainer

# The documented agreement between backends, as a fraction of the largest value compared.
TOLERANCE = {"float32": 1e-4, "float64": 1e-10}
CHANGE_TOLERANCE = {"float32": 2e-3, "float64": 1e-8}  # of the change in a parameter array
# Adam and RMSprop turn a gradient of rounding noise into a whole step unless epsilon is large.
OPTIMIZERS = [
    Optimizer("sgd"),
    Optimizer("sgd", momentum=0.9),
    Optimizer("sgd", momentum=0.8, nesterov=True),
    Optimizer("adam", epsilon=1e-3),
    Optimizer("rmsprop", epsilon=1e-3),
]
EXPONENTIAL_LOSSES = ("poisson", "gamma", "gaussian")
SMOOTH_LOSSES = ("softmax", "sigmoid", "squared_error", "poisson")
# Each distinct formula costs a compilation; test_engines.py and test_stacks.py cover the others.
PARITY_ACTIVATIONS = ("identity", "sigmoid", "tanh", "gelu", "relu", "selu")
NEAR_VECTOR_LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]


def assert_close(actual, expected, dtype):
    scale = max(np.abs(expected).max(initial=0), 1e-2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[dtype] * scale)


def assert_same_change(spec, initial, actual, expected, tolerance=None):
    """Compare what training changed, array by array, which an untrained network cannot pass."""
    tolerance = tolerance or CHANGE_TOLERANCE[spec.dtype]
    changes = [np.float64(final) - initial for final in (actual, expected)]
    smallest_scale = 0.02 * np.abs(changes[1]).max()
    for info in spec.parameters:
        actual_change, expected_change = map(info.view, changes)
        scale = max(np.abs(expected_change).max(), smallest_scale)
        rounding = 8 * np.finfo(spec.dtype).eps * np.abs(info.view(expected)).max()
        np.testing.assert_allclose(
            actual_change,
            expected_change,
            rtol=0,
            atol=tolerance * scale + rounding,
            err_msg=info.name,
        )


def create_random_data(spec, rows, seed=0, labels=True, weighted=False, sparse=False):
    random = np.random.default_rng(seed)
    target_shape = rows, spec.output_width // spec.loss.outputs_per_target
    features = random.normal(size=(rows, spec.input_width))
    for embedding in spec.input.categories if isinstance(spec.input, EmbeddingInput) else ():
        code_shape = rows, len(embedding.columns)
        features[:, embedding.columns] = random.integers(embedding.level_counts, size=code_shape)
    if sparse:
        features = scipy.sparse.csr_array(features * (random.random(features.shape) < 0.3))
    if spec.is_classifier and labels:
        targets = random.integers(max(spec.output_width, 2), size=rows)
    elif spec.loss.name == "softmax":
        targets = random.dirichlet(np.ones(spec.output_width), rows)
    elif spec.loss.name in ("sigmoid", "poisson"):
        targets = random.integers(2 if spec.loss.name == "sigmoid" else 5, size=target_shape)
    elif spec.loss.name == "gamma":
        targets = random.gamma(3, 0.5, target_shape)
    else:
        targets = random.normal(size=target_shape)
    weights = random.integers(3, size=rows) * random.random(rows) if weighted else None
    if weighted:
        weights[[0, -1]] = 1
    return Data.from_arrays(
        features,
        targets,
        weights,
        input_width=spec.input_width,
        output_width=spec.output_width,
        loss=spec.loss,
        dtype=spec.dtype,
    )


@dataclass
class Case:
    spec: NetworkSpec
    config: TrainingConfig
    rows: int
    labels: bool = True
    weighted: bool = False
    sparse: bool = False

    def create_data(self):
        return create_random_data(
            self.spec, self.rows + 19, 0, self.labels, self.weighted, self.sparse
        )

    def create_trainer(self, backend):
        data = self.create_data()
        training, validation = data.select(slice(19, None)), data.select(slice(19))
        return create_trainer(
            backend, self.spec, self.config, training, validation, "lecun", seed=1
        )


def draw_cases(dtype):
    return _draw_any_case(dtype).filter(_is_stable)


def _is_stable(case):
    """A loss with an exponential can explode, and then rounding decides the result."""
    if case.spec.loss.name not in EXPONENTIAL_LOSSES:
        return True
    try:
        history = case.create_trainer(select_backend("numpy")).fit().history
    except DivergenceError:
        return False
    return max(history.loss) < 100 * case.spec.output_width


@st.composite
def _draw_any_case(draw, dtype):
    sizes = st.sampled_from(NEAR_VECTOR_LENGTHS) | st.integers(1, 130)
    widths = draw(st.lists(sizes, min_size=2, max_size=5))
    loss = draw(
        st.sampled_from([name for name in SMOOTH_LOSSES if name != "softmax" or widths[-1] > 1])
    )
    sparse = draw(st.integers(0, 4)) == 4
    depth = len(widths) - 1
    batch = draw(sizes | st.sampled_from([256, 257, 600]))
    # Among very many float32 sums, one rounds to the other side of a discontinuous derivative.
    # `test_float32_relu_agrees_at_real_sizes` covers those by the norm of the difference.
    smooth_only = dtype == "float32" and batch * sum(widths[1:]) > 300
    names = PARITY_ACTIVATIONS[:4] if smooth_only else PARITY_ACTIVATIONS
    activations = [draw(st.sampled_from(names)) for _ in range(depth - 1)]
    activations.append(draw(st.sampled_from(["identity", "identity", "identity", "tanh"])))
    dropouts = [draw(st.sampled_from([0.0, 0.0, 0.25])) for _ in range(depth)]
    dropouts[0] *= not sparse
    config = TrainingConfig(
        epochs=2,
        batch_size=batch,
        optimizer=draw(st.sampled_from(OPTIMIZERS)),
        learning_rate=0.0001 if loss == "poisson" else 0.002,
        schedule=draw(st.sampled_from(["constant", "cosine"])),
        l2=draw(st.sampled_from([0.0, 0.1])),
        weight_decay=draw(st.sampled_from([0.0, 0.5])),
        max_loss_growth=None,
    )
    spec = NetworkSpec.from_layers(tuple(widths), tuple(activations), tuple(dropouts), loss, dtype)
    rows = draw(st.integers(batch, 2 * batch + 1))
    return Case(spec, config, rows, draw(st.booleans()), draw(st.booleans()), sparse)


def assert_agrees_with_reference(backend, case):
    """Train a case on both, and compare everything that an engine reports."""
    trainers = trainer, reference = (
        case.create_trainer(backend),
        case.create_trainer(select_backend("numpy")),
    )
    spec, dtype, features = case.spec, case.spec.dtype, case.create_data().features
    initial = reference.engine.get_state()[0]
    gradients = (each.engine.compute_loss_and_gradient(each.data) for each in trainers)
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected, dtype)
    has_exact_counts = dtype == "float64" or case.rows < 40  # near ties may round either way
    trainer.fit()
    reference.fit()
    assert_same_change(spec, initial, trainer.parameters, reference.parameters)
    for actual, expected in zip(*(each.engine.get_state() for each in trainers), strict=True):
        assert_close(actual, expected, dtype)
    for name, curve in vars(reference.history).items():
        if "accuracy" not in name or has_exact_counts:
            assert_close(getattr(trainer.history, name), curve, dtype)
    sums = (each.engine.evaluate(each.data)[: 1 + has_exact_counts] for each in trainers)
    assert_close(*sums, dtype)
    for logits in (False, True):
        actual, expected = (predict(x.backend, spec, x.engine, features, logits) for x in trainers)
        assert actual.dtype == dtype
        assert_close(actual, expected, dtype)


def predict(backend, spec, engine, features, logits=False):
    """The outputs of the parameters that `engine` holds."""
    parameters = spec.split_parameters(engine.get_state()[0])
    return backend.create_predictor(spec)(parameters, features, logits)


def assert_gradient_matches_finite_differences(backend, spec):
    data = backend.to_device(create_random_data(spec, 7, weighted=True))
    engine = backend.create_engine(spec, Optimizer("sgd"))
    parameters = np.random.default_rng(1).normal(0, 0.8, spec.parameter_count)
    is_trainable = np.ones(spec.parameter_count, bool)
    for info in spec.parameters:
        if info.kind == "statistic":
            info.view(parameters)[...] = np.abs(info.view(parameters)) + 0.5
            info.view(is_trainable)[...] = False

    def compute_loss(point):
        engine.set_state([point])
        return engine.evaluate(data)[0] / data.compute_total_weight()

    steps = np.diag(is_trainable * 1e-6)
    expected = [(compute_loss(parameters + x) - compute_loss(parameters - x)) / 2e-6 for x in steps]
    expected_loss = compute_loss(parameters)
    loss, gradient = engine.compute_loss_and_gradient(data)
    np.testing.assert_allclose(loss, expected_loss)
    np.testing.assert_allclose(gradient, expected, atol=1e-7, rtol=1e-6)
