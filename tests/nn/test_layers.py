"""The eager layers, against finite differences and SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import mlp_accel as mlp

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 4)) * 2
PROBABILITIES = special.softmax(X, axis=1)
LABELS = np.array([0, 3, 1, 1, 2])
ONE_HOT = np.eye(4)[LABELS]
LEVELS = np.array([0.1, 0.5, 0.7, 0.95])
COUNTS = RANDOM.poisson(2, X.shape)


def differentiate_numerically(function, array):
    gradient = np.empty_like(array)
    for index in np.ndindex(array.shape):
        saved = array[index]
        array[index] = saved + 1e-7
        above = function()
        array[index] = saved - 1e-7
        gradient[index] = (above - function()) / 2e-7
        array[index] = saved
    return gradient


LAYERS = {
    mlp.Identity: X,
    mlp.Sigmoid: special.expit(X),
    mlp.Tanh: (np.exp(2 * X) - 1) / (np.exp(2 * X) + 1),
    mlp.ReLU: X * (X > 0),
    mlp.LeakyReLU: np.maximum(X, X / 100),
    mlp.SELU: 1.0507009873554805 * np.where(X > 0, X, 1.6732632423543772 * (np.exp(X) - 1)),
    mlp.ELU: np.where(X > 0, X, np.exp(X) - 1),
    mlp.Softplus: np.log(1 + np.exp(X)),
    mlp.SiLU: X * special.expit(X),
    mlp.Mish: X * np.tanh(np.log(1 + np.exp(X))),
    mlp.Sine: np.sin(X),
    mlp.GELU: X * stats.norm.cdf(X),
    partial(mlp.GELU, "tanh"): X / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))),
    mlp.Softmax: PROBABILITIES,
}


@pytest.mark.parametrize("layer_type", LAYERS)
def test_activation(layer_type):
    layer, x, upstream = layer_type(), X.copy(), np.cos(X)
    np.testing.assert_allclose(layer.forward(x, True), LAYERS[layer_type], atol=1e-12)
    gradient = layer.backward(upstream)
    expected = differentiate_numerically(lambda: (layer.forward(x, True) * upstream).sum(), x)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    assert layer.forward(X.astype("float32"), False).dtype == "float32"


@pytest.mark.parametrize("is_train", [True, False])
@pytest.mark.parametrize(
    "create_layer",
    [
        lambda: mlp.Affine(4, 3, seed=0),
        lambda: mlp.PReLU(),
        lambda: mlp.PReLU(4),
        lambda: mlp.LayerNorm(4),
        lambda: mlp.RMSNorm(4),
        lambda: mlp.BatchNorm(4),
        lambda: mlp.PeriodicEmbedding([3, 1], 2, 3, frequency_scale=0.5, seed=0),
        lambda: mlp.Residual([mlp.LayerNorm(4), mlp.Affine(4, 4, seed=0), mlp.GELU()]),
    ],
)
def test_layer_with_parameters(create_layer, is_train):
    layer, x = create_layer(), X.copy()
    for array in layer.params:
        array += np.random.default_rng(0).normal(0, 0.3, array.shape)
    upstream = np.random.default_rng(1).normal(size=layer.forward(x, is_train).shape)
    gradients = [layer.backward(upstream), *layer.grads]
    for array, gradient in zip([x, *layer.params], gradients, strict=True):
        expected = differentiate_numerically(
            lambda: (layer.forward(x, is_train) * upstream).sum(), array
        )
        np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_embedding_looks_up_rows_and_sums_their_gradients():
    layer, x = mlp.Embedding([3, 2], 2, columns=[2, 0]), np.array([[1, 0.5, 2], [1, -4, 0]])
    layer.params[0][:] = np.arange(10).reshape(5, 2)
    assert layer.forward(x).tolist() == [[0.5, 4, 5, 8, 9], [-4, 0, 1, 8, 9]]
    assert layer.backward(np.arange(10.0).reshape(2, 5)).tolist() == [[0, 0, 0], [0, 5, 0]]
    assert layer.grads[0].tolist() == [[6, 7], [0, 0], [1, 2], [0, 0], [11, 13]]
    with pytest.raises(mlp.InputError, match="column 0 must hold integer codes from 0 to 1, got 2"):
        layer.forward(x[:, ::-1])


def test_periodic_embedding_follows_its_formula():
    layer = mlp.PeriodicEmbedding([2], width=2, frequencies=3, seed=0)
    (frequencies,), (phases,), (weights,), (biases,) = layer.params
    expected = np.cos(2 * np.pi * X[:, 2:3] * frequencies + phases) @ weights + biases
    np.testing.assert_allclose(layer.forward(X), np.c_[X, expected])


@pytest.mark.parametrize(
    ("init", "deviation"), [("glorot", (2 / 500) ** 0.5), ("he", 0.1), ("lecun", 200**-0.5)]
)
def test_initial_standard_deviation(init, deviation):
    assert mlp.Affine(200, 300, init, seed=0).weights.std() == pytest.approx(deviation, rel=0.02)


def compute_log_loss(p):
    return -(ONE_HOT * np.log(p) + (1 - ONE_HOT) * np.log(1 - p))


@pytest.mark.parametrize(
    ("layer_type", "x", "target", "terms"),
    [
        (mlp.CrossEntropy, PROBABILITIES, LABELS, -ONE_HOT * np.log(PROBABILITIES)),
        (mlp.SoftmaxCrossEntropy, X, LABELS, -ONE_HOT * np.log(PROBABILITIES)),
        (mlp.BinaryCrossEntropy, PROBABILITIES, ONE_HOT, compute_log_loss(PROBABILITIES) / 4),
        (mlp.SigmoidCrossEntropy, X, LABELS, compute_log_loss(special.expit(X))),
        (mlp.SquaredError, X, COUNTS, (X - COUNTS) ** 2 / 2),
        (mlp.PoissonLoss, X, COUNTS, special.kl_div(COUNTS, np.exp(X))),
        (mlp.AbsoluteError, X, COUNTS, abs(X - COUNTS)),
        (partial(mlp.HuberLoss, 1.5), X, COUNTS, special.huber(1.5, X - COUNTS)),
        (
            mlp.GammaLoss,
            X,
            COUNTS + 1,
            (COUNTS + 1) / np.exp(X) - np.log((COUNTS + 1) / np.exp(X)) - 1,
        ),
        (
            partial(mlp.QuantileLoss, LEVELS),
            X,
            LABELS,
            np.maximum(LEVELS * (LABELS[:, None] - X), (LEVELS - 1) * (LABELS[:, None] - X)),
        ),
        (
            mlp.GaussianLoss,
            X,
            COUNTS[:, :2],
            -stats.norm.logpdf(COUNTS[:, :2], X[:, ::2], np.exp(X[:, 1::2] / 2))
            - np.log(2 * np.pi) / 2,
        ),
    ],
)
def test_loss(layer_type, x, target, terms):
    loss, x, weights = layer_type(), x.copy(), np.array([1, 0, 2, 0.5, 3])
    assert loss.forward(x, target) == pytest.approx(terms.sum(axis=1).mean())
    assert loss.forward(x, target, weights) == pytest.approx(
        np.average(terms.sum(axis=1), weights=weights)
    )
    gradient = loss.backward()
    expected = differentiate_numerically(lambda: loss.forward(x, target, weights), x)
    np.testing.assert_allclose(gradient, expected, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("layer_type", [mlp.CrossEntropy, mlp.BinaryCrossEntropy])
def test_zero_probability_of_the_target_gives_a_finite_loss(layer_type):
    loss = layer_type()
    assert 20 < loss.forward(np.array([[0, 1]], "float32"), [0]) < np.inf
    assert np.isfinite(loss.backward()).all()


def test_integer_outputs_do_not_truncate_targets():
    assert mlp.SquaredError().forward(np.array([[1], [2]]), [1.5, 2.5]) == 0.125
    with pytest.raises(mlp.InputError, match="floating-point"):
        mlp.Affine(3, 2, dtype="int32")


def test_mismatched_targets_are_refused():
    with pytest.raises(mlp.InputError, match="from 0 to 3"):
        mlp.SoftmaxCrossEntropy().forward(X, LABELS + 1)
    with pytest.raises(mlp.InputError, match="targets are"):
        mlp.SquaredError().forward(X, X[:, :1])


def test_dropout_masks_are_independent_and_keep_the_mean():
    layer, ones = mlp.Dropout(0.3, seed=0), np.ones((400, 300))
    first = layer.forward(ones, True)
    np.testing.assert_array_equal(layer.backward(ones), first)
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (layer.forward(ones, True), np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    np.testing.assert_array_equal(layer.forward(ones, False), ones)
