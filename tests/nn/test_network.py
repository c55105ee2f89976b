import pickle

import numpy as np
import pytest
from scipy import special

import mlp_accel as mlp

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 5))
LABELS = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
SHARED_WEIGHTS = np.eye(5)


def create_layers(outputs, *last_layers):
    return [mlp.Affine(5, 8, seed=0), mlp.Tanh(), mlp.Affine(8, outputs, seed=1), *last_layers]


def flatten_weights(layers):
    return np.concatenate([p.ravel() for layer in layers[:-1] for p in layer.params])


def train_by_hand(layers, targets, steps, rate):
    *body, loss = layers
    losses = []
    for _ in range(steps):
        x = X
        for layer in body:
            x = layer.forward(x, True)
        losses.append(loss.forward(x, targets))
        grad = loss.backward()
        for layer in reversed(body):
            grad = layer.backward(grad)
            for value, gradient in zip(layer.params, layer.grads, strict=True):
                value -= rate * gradient
    return losses


def assert_fit_equals_hand_loop(create, targets, backend):
    by_hand, network = create(), mlp.Network(create(), backend=backend)
    losses = train_by_hand(by_hand, targets, 20, 0.1)
    arrays = network.layers[0].weights
    history = network.fit(
        X, targets, epochs=20, batch_size=None, optimizer="sgd", learning_rate=0.1
    )
    np.testing.assert_allclose(history.loss, losses, atol=1e-10)
    np.testing.assert_allclose(
        flatten_weights(network.layers), flatten_weights(by_hand), atol=1e-10
    )
    assert network.layers[0].weights is arrays
    assert network.evaluate(X, targets)["loss"] == pytest.approx(
        train_by_hand(by_hand, targets, 1, 0)[0]
    )
    x = X
    for layer in by_hand[:-1]:
        x = layer.forward(x, False)
    np.testing.assert_allclose(network.predict(X), by_hand[-1].output(x), atol=1e-10)
    return network


@pytest.mark.parametrize(
    ("outputs", "last_layers", "targets"),
    [
        (3, [mlp.Softmax, mlp.CrossEntropy], LABELS),
        (2, [mlp.Softmax, mlp.BinaryCrossEntropy], np.eye(2)[LABELS % 2]),
        (3, [mlp.Sigmoid, mlp.BinaryCrossEntropy], LABELS),
        (1, [mlp.Sigmoid, mlp.BinaryCrossEntropy], LABELS % 2),
        (3, [mlp.Sigmoid, mlp.SquaredError], np.eye(3)[LABELS]),
        (1, [mlp.PoissonLoss], LABELS),
    ],
)
def test_fit_equals_a_hand_written_loop(backend, outputs, last_layers, targets):
    network = assert_fit_equals_hand_loop(
        lambda: create_layers(outputs, *(layer_type() for layer_type in last_layers)),
        targets,
        backend.name,
    )
    assert network.backend_used == backend.name


class Gain:
    def __init__(self):
        self.params, self.grads = [np.ones(3)], [np.zeros(3)]

    def forward(self, x, is_train):
        self.x = x
        return x * self.params[0]

    def backward(self, grad):
        self.grads = [(grad * self.x).sum(axis=0)]
        return grad * self.params[0]


class Doubled(mlp.Tanh):
    def forward(self, x, is_train=True):
        return super().forward(2 * x)

    def backward(self, grad):
        return 2 * super().backward(grad)


class Quartic(mlp.Loss):
    def terms(self, x, target):
        return (x - target) ** 4

    def slopes(self, x, target):
        return 4 * (x - target) ** 3


@pytest.mark.parametrize(
    "last_layers",
    [
        [Gain, mlp.Softmax, mlp.CrossEntropy],
        [Doubled, mlp.SoftmaxCrossEntropy],
        [mlp.Tanh, Quartic],
    ],
)
def test_user_layers_run_eagerly_and_are_never_fused(last_layers):
    def create():
        return create_layers(3, *(layer_type() for layer_type in last_layers))

    assert assert_fit_equals_hand_loop(create, LABELS, "auto").backend_used == "numpy"
    with pytest.raises(mlp.BackendError, match=r"Gain|Doubled|Quartic"):
        mlp.Network(create(), backend="numba").fit(X, LABELS, epochs=1)


def test_dropout_is_the_same_beside_a_user_layer():
    class Unchanged(mlp.Identity):
        pass

    results = []
    for extra in ([], [Unchanged()]):
        first, *rest = create_layers(3, *extra, mlp.SoftmaxCrossEntropy())
        layers = [mlp.Dropout(0.1), first, rest[0], mlp.Dropout(0.3), *rest[1:]]
        mlp.Network(layers).fit(X, LABELS, epochs=3, seed=4)
        results.append(flatten_weights(layers))
    np.testing.assert_allclose(*results, atol=1e-9)


def test_predictions_follow_the_layers_and_survive_a_pickle(backend):
    network = mlp.Network(create_layers(1, mlp.SquaredError()), backend.name)
    before = network.predict(X)
    copy = pickle.loads(pickle.dumps(network))
    network.layers[2].bias += 1
    np.testing.assert_allclose(network.predict(X), before + 1)
    np.testing.assert_array_equal(copy.predict(X), before)


def test_early_stopping_leaves_the_best_weights(backend):
    network = mlp.Network(
        create_layers(3, mlp.SoftmaxCrossEntropy()), backend.name, dtype="float32"
    )
    validation = X[30:], LABELS[30:]
    history = network.fit(
        X[:30],
        LABELS[:30],
        validation=validation,
        epochs=900,
        learning_rate=0.05,
        seed=0,
        stopping=mlp.Stopping(patience=5),
    )
    assert np.argmin(history.validation_loss) == len(history) - 7
    assert network.evaluate(*validation)["loss"] == pytest.approx(
        min(history.validation_loss), 1e-5
    )


@pytest.mark.parametrize("extra", [[], [Gain]])
def test_divergence_restores_the_initial_weights(extra):
    layers = create_layers(3, *(layer_type() for layer_type in extra), mlp.SquaredError())
    before = flatten_weights(layers)
    with pytest.raises(mlp.DivergenceError):
        mlp.Network(layers).fit(X, X[:, :3], epochs=50, optimizer="sgd", learning_rate=1e3)
    np.testing.assert_array_equal(flatten_weights(layers), before)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (create_layers(3, mlp.Softmax()), "then a loss"),
        ([mlp.Affine(5, 8), mlp.Affine(7, 3), mlp.SquaredError()], "8 outputs feeds one with 7"),
        ([mlp.Affine(5, 5)] * 2 + [mlp.SquaredError()], "twice"),
        ([mlp.Affine(5, 3), mlp.ReLU, mlp.SquaredError()], "not a layer"),
        (
            [mlp.Affine.from_weights(w, np.zeros(5)) for w in (SHARED_WEIGHTS, SHARED_WEIGHTS.T)]
            + [mlp.SquaredError()],
            "share weights",
        ),
        ([mlp.Affine(4, 3), mlp.SoftmaxCrossEntropy()], "takes 4 columns"),
        (create_layers(2, mlp.SoftmaxCrossEntropy()), "from 0 to 1"),
    ],
)
def test_bad_networks_are_refused(layers, message):
    with pytest.raises(mlp.InputError, match=message):
        mlp.Network(layers).fit(X, LABELS, epochs=1)


def create_modern_layers():
    return [
        mlp.Affine(5, 8, seed=0),
        mlp.Residual([mlp.LayerNorm(8), mlp.Affine(8, 8, seed=1), mlp.GELU()]),
        mlp.BatchNorm(8),
        mlp.PReLU(8),
        mlp.Affine(8, 2, seed=2),
        mlp.QuantileLoss([0.1, 0.9]),
    ]


def test_modern_layers_are_fused_and_equal_a_hand_written_loop(backend):
    by_hand, network = create_modern_layers(), mlp.Network(create_modern_layers(), backend.name)
    losses = train_by_hand(by_hand, X[:, 0], 10, 0.1)
    history = network.fit(
        X, X[:, 0], epochs=10, batch_size=None, optimizer="sgd", learning_rate=0.1
    )
    np.testing.assert_allclose(history.loss, losses, atol=1e-10)
    np.testing.assert_allclose(
        flatten_weights(network.layers), flatten_weights(by_hand), atol=1e-10
    )
    np.testing.assert_allclose(network.layers[2].statistics, by_hand[2].statistics, atol=1e-10)


@pytest.mark.parametrize("periodic_first", [True, False])
def test_embeddings_fuse_in_either_order(backend, periodic_first):
    features = np.c_[X[:, 0], LABELS, X[:, 1]]
    embedding = mlp.Embedding(3, 4, columns=1, seed=0)
    periodic = mlp.PeriodicEmbedding([2 if periodic_first else 1], seed=0)
    body = [*([periodic, embedding] if periodic_first else [embedding, periodic]), mlp.Affine(9, 3)]
    network = mlp.Network([*body, mlp.SoftmaxCrossEntropy()], backend.name)
    network.fit(features, LABELS, epochs=30, learning_rate=0.05, seed=0)
    assert network.evaluate(features, LABELS)["accuracy"] == 1
    logits = body[2].forward(body[1].forward(body[0].forward(features)))
    np.testing.assert_allclose(
        network.predict(features), special.softmax(logits, axis=1), atol=1e-10
    )


@pytest.mark.parametrize("extra", [[], [Gain]])
def test_consecutive_dropout_layers_draw_different_masks(backend, extra):
    # Independent masks keep a quarter of the ones, at 4 each; a shared mask would keep half.
    layers = [mlp.Dropout(0.5), mlp.Dropout(0.5), mlp.Affine.from_weights(np.eye(3), np.zeros(3))]
    layers += [*(layer_type() for layer_type in extra), mlp.SquaredError()]
    network = mlp.Network(layers, "numpy" if extra else backend.name)
    history = network.fit(
        np.ones((4000, 3)), np.zeros((4000, 3)), epochs=1, batch_size=None, seed=0
    )
    assert history.loss[0] == pytest.approx(3 * 0.25 * 4**2 / 2, rel=0.05)


class UndeclaredGain:
    def __init__(self):
        self.gain = np.ones(3)

    def forward(self, x, is_train):
        self.x = x
        return x * self.gain

    def backward(self, grad):
        self.gain_grad = (grad * self.x).sum(axis=0)
        return grad * self.gain


class UndeclaredWrapper(mlp.Layer):
    def __init__(self):
        self.children = [mlp.Affine(3, 3)]

    def forward(self, x, is_train=True):
        return self.children[0].forward(x)

    def backward(self, grad):
        return self.children[0].backward(grad)


@pytest.mark.parametrize("layer_type", [UndeclaredGain, UndeclaredWrapper])
def test_user_layer_with_undeclared_weights_is_refused_unless_marked_constant(layer_type):
    layer = layer_type()
    network = mlp.Network(create_layers(3, mlp.Residual([layer]), mlp.SoftmaxCrossEntropy()))
    with pytest.raises(mlp.InputError, match=f"{layer_type.__name__} holds '(gain|children)"):
        network.fit(X, LABELS, epochs=1)
    layer.params, layer.grads = [], []
    assert len(network.fit(X, LABELS, epochs=1)) == 1


def test_cached_arrays_of_a_user_layer_are_not_taken_for_weights():
    layer = Doubled()
    layer.forward(X)
    assert (
        len(mlp.Network(create_layers(3, layer, mlp.SquaredError())).fit(X, X[:, :3], epochs=1))
        == 1
    )


def test_layer_learning_rates_replace_the_rate_and_zero_freezes(backend):
    settings = {"epochs": 1, "batch_size": None, "optimizer": "sgd"}
    network, reference, initial = (
        mlp.Network(create_modern_layers(), backend.name) for _ in range(3)
    )
    rates = {0: 0, network.layers[1]: 0, network.layers[2]: 0, -2: 0.5}
    network.fit(X, X[:, 0], learning_rate=0.1, layer_learning_rates=rates, **settings)
    reference.fit(X, X[:, 0], learning_rate=0.5, **settings)
    np.testing.assert_array_equal(
        flatten_weights(network.layers[:4]), flatten_weights(initial.layers[:4])
    )
    np.testing.assert_array_equal(network.layers[2].statistics, initial.layers[2].statistics)
    np.testing.assert_allclose(network.layers[4].weights, reference.layers[4].weights)
    assert not np.allclose(network.layers[3].params, initial.layers[3].params)


@pytest.mark.parametrize("extra", [[], [Gain]])
@pytest.mark.parametrize("ema_decay", [None, 0.9])
def test_callback_sees_current_weights_and_can_stop(extra, ema_decay):
    def fit(**settings):
        layers = create_layers(
            3, *(layer_type() for layer_type in extra), mlp.SoftmaxCrossEntropy()
        )
        mlp.Network(layers).fit(X, LABELS, ema_decay=ema_decay, seed=0, **settings)
        return flatten_weights(layers)

    seen = []

    def callback(network, history):
        seen.append(flatten_weights(network.layers))
        return len(history) == 3

    np.testing.assert_array_equal(fit(epochs=50, callback=callback), fit(epochs=3))
    np.testing.assert_array_equal(seen, [fit(epochs=count) for count in (1, 2, 3)])


def test_input_gradient_matches_finite_differences():
    for layers in (
        create_modern_layers(),
        create_layers(3, Gain(), mlp.Softmax(), mlp.CrossEntropy()),
        create_layers(3, mlp.SoftmaxCrossEntropy()),
    ):
        network = mlp.Network(layers, "numpy")
        columns = [
            network.predict(X + step) - network.predict(X - step) for step in np.eye(5) * 1e-6
        ]
        np.testing.assert_allclose(
            network.input_gradient(X), np.stack(columns, 2) / 2e-6, atol=1e-7
        )
    linear = mlp.Affine(5, 1)
    gradient = mlp.Network([linear, mlp.SquaredError()]).input_gradient(X[:2])
    np.testing.assert_allclose(gradient, np.tile(linear.weights.T, (2, 1)))


def test_saved_network_predicts_the_same(tmp_path):
    network = mlp.Network(create_modern_layers(), "numpy")
    network.fit(X, X[:, 0], epochs=2)
    network.save(tmp_path / "model.safetensors")
    predictions = mlp.load(tmp_path / "model.safetensors", "numpy").predict(X)
    np.testing.assert_allclose(predictions, network.predict(X))
    with pytest.raises(mlp.InputError, match=r"Gain.*pickle the network"):
        mlp.Network(create_layers(3, Gain(), mlp.SquaredError())).save(tmp_path / "other")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"random_state": 0}, "did you mean 'seed'"),
        ({"learning_rat": 0.1}, "did you mean 'learning_rate'"),
        ({"shuffle": "no"}, "`shuffle` must be True or False"),
        ({"layer_learning_rates": {1: 0.1}}, "key 1"),
        ({"callback": 3}, "`callback` must be a function"),
        ({"clip_norm": 0}, "`clip_norm` must be > 0"),
        (
            {"stopping": mlp.Stopping(monitor="validation_accuracy"), "validation": (X, LABELS)},
            "accuracy",
        ),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(mlp.InputError, match=message):
        mlp.Network(create_layers(1, mlp.SquaredError())).fit(X, LABELS, epochs=1, **settings)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("adam", {"momentum": 0.9}),
        ("rmsprop", {"momentum": 0.9}),
        ("adam", {"nesterov": True}),
        ("sgd", {"beta1": 0.5}),
        ("rmsprop", {"beta2": 0.9}),
        ("adamw", {"rho": 0.5}),
    ],
)
def test_optimizer_refuses_a_setting_that_it_would_ignore(name, setting):
    with pytest.raises(mlp.InputError, match=f"`{next(iter(setting))}` applies only to"):
        mlp.Optimizer(name, **setting)


EDITS = {
    "activation": lambda network: setattr(network.layers[1], "name", "relu"),
    "layer": lambda network: network.layers.insert(1, mlp.Sine()),
    "branch": lambda network: network.layers[2].layers.append(mlp.Tanh()),
    "epsilon": lambda network: setattr(network.layers[2].layers[0], "epsilon", 3.0),
    "method": lambda network: setattr(network.layers[1], "forward", lambda x, is_train: -x),
    "shape": lambda network: setattr(network.layers[3], "params", [np.ones((8, 4)), np.ones(4)]),
    "values": lambda network: network.layers[0].weights.fill(0.5),
    "loss": lambda network: setattr(network.layers[-1], "name", "sigmoid"),
}


@pytest.mark.parametrize("name", EDITS)
def test_edit_after_a_call_takes_effect(name):
    branch = mlp.Residual([mlp.LayerNorm(8)])
    layers = [mlp.Affine(5, 8, seed=0), mlp.Activation("tanh"), branch, mlp.Affine(8, 3, seed=1)]
    network = mlp.Network([*layers, mlp.NamedLoss("softmax")], backend="numpy")
    before = network.predict(X)
    EDITS[name](network)
    expected = X
    for layer in network.layers[:-1]:
        expected = layer.forward(expected, False)
    expected = network.layers[-1].output(expected)
    assert not np.array_equal(before, expected)
    np.testing.assert_allclose(network.predict(X), expected)
