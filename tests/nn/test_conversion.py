"""Outputs and optimizer steps against PyTorch and scikit-learn."""

import numpy as np
import pytest
from sklearn import neural_network

import mlp_accel as mlp

RANDOM = np.random.default_rng(0)
X, TARGETS = RANDOM.normal(size=(40, 5)), RANDOM.normal(size=(40, 2))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def create_module(torch):
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(5, 8), nn.BatchNorm1d(8), nn.PReLU(8),
        nn.Sequential(nn.Linear(8, 9), nn.LayerNorm(9), nn.GELU()),
        nn.Linear(9, 7), nn.RMSNorm(7), nn.GELU("tanh"), nn.Linear(7, 6), nn.SiLU(),
        nn.Linear(6, 6), nn.Mish(), nn.Linear(6, 6), nn.ELU(), nn.Softplus(), nn.Linear(6, 2),
    )  # fmt: skip
    module.double()(torch.tensor(X) * 2 + 1)  # moves the running statistics
    return module.eval()


def predict_with(torch, module):
    return module.eval()(torch.tensor(X)).detach().numpy()


def test_outputs_match_torch_in_both_directions(torch, backend):
    module = create_module(torch)
    network = mlp.Network.from_torch(module, backend=backend.name)
    expected = predict_with(torch, module)
    np.testing.assert_allclose(network.predict(X), expected, atol=1e-12)
    np.testing.assert_allclose(predict_with(torch, network.to_torch()), expected, atol=1e-12)


def test_adamw_steps_with_clipping_and_a_schedule_match_torch(torch, backend):
    module = create_module(torch).train()
    network = mlp.Network.from_torch(module, mlp.HuberLoss(0.7), backend=backend.name)
    network.fit(
        X, TARGETS, epochs=3, batch_size=None, optimizer="adamw", learning_rate=0.01,
        weight_decay=0.3, clip_norm=0.01, schedule=lambda step: 1 / (1 + step),
    )  # fmt: skip
    groups = [
        {"params": [x for x in module.parameters() if x.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.3), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups)
    for step in range(3):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 / (1 + step)
            # PyTorch adds epsilon after the bias correction, and the original paper before it.
            group["eps"] = 1e-8 / (1 - 0.999 ** (step + 1)) ** 0.5
        optimizer.zero_grad()
        outputs = module(torch.tensor(X))
        loss = torch.nn.functional.huber_loss(
            outputs, torch.tensor(TARGETS), reduction="sum", delta=0.7
        )
        (loss / len(X)).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.01)
        optimizer.step()
    np.testing.assert_allclose(network.predict(X), predict_with(torch, module), atol=1e-9)


def test_residual_and_sine_survive_a_round_trip(torch):
    branch = [mlp.LayerNorm(5), mlp.Dropout(0.5), mlp.Affine(5, 5), mlp.Sine()]
    network = mlp.Network([mlp.Residual(branch), mlp.Softmax(), mlp.CrossEntropy()], "numpy")
    module = network.to_torch()
    np.testing.assert_allclose(predict_with(torch, module), network.predict(X))
    np.testing.assert_allclose(
        mlp.Network.from_torch(module, backend="numpy").predict(X), network.predict(X)
    )


def test_unconvertible_layers_are_named(torch):
    nn = torch.nn
    for layer in (nn.Conv1d(1, 1, 1), nn.LeakyReLU(0.2), nn.Softmax(dim=0)):
        with pytest.raises(mlp.InputError, match=rf"module\[1\], {type(layer).__name__}"):
            mlp.Network.from_torch(nn.Sequential(nn.Linear(5, 5), layer))
    with pytest.raises(mlp.InputError, match="Embedding has no equivalent"):
        mlp.Network([mlp.Embedding(3, 2), mlp.Affine(2, 1), mlp.SquaredError()]).to_torch()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_outputs_match_sklearn(class_count):
    estimator_type = neural_network.MLPClassifier if class_count else neural_network.MLPRegressor
    estimator = estimator_type(
        hidden_layer_sizes=(6, 4), activation="logistic", max_iter=5, random_state=0
    )
    with pytest.raises(mlp.InputError, match="not a fitted"):
        mlp.Network.from_sklearn(estimator)
    estimator.fit(X, np.arange(40) % class_count if class_count else TARGETS)
    expected = estimator.predict_proba(X) if class_count else estimator.predict(X)
    network = mlp.Network.from_sklearn(estimator, backend="numpy")
    estimator.coefs_[0][:] = 0  # the network holds copies
    np.testing.assert_allclose(
        network.predict(X), expected[:, 1:] if class_count == 2 else expected
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_conversion_keeps_loss_constants(loss):
    targets = X[:, 0]
    estimator = mlp.MLPRegressor(
        loss, huber_delta=0.1, quantiles=0.9, max_iter=1, backend="numpy", random_state=0
    ).fit(X, targets)
    errors = targets - estimator.predict(X)
    terms = {
        "huber": np.where(abs(errors) < 0.1, errors**2 / 2, 0.1 * (abs(errors) - 0.05)),
        "quantile": np.maximum(0.9 * errors, -0.1 * errors),
    }
    network = mlp.Network.from_sklearn(estimator, backend="numpy")
    assert network.evaluate(X, targets)["loss"] == pytest.approx(terms[loss].mean())
