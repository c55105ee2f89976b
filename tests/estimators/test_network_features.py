"""Losses, normalization, residual layers and optimizer options, through the estimators."""

import pickle
import re
import warnings
from inspect import signature

import numpy as np
import onnxruntime
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import GammaRegressor, Ridge
from sklearn.metrics import mean_squared_error, r2_score

import mlp_accel
from mlp_accel import BackendError, InputError, MLPClassifier, MLPRegressor, MLPSearchCV
from mlp_accel.backends.numpy import NumpyBackend

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(400, 3))
NOISE = RANDOM.normal(size=400)
TARGETS = X[:, 0] - X[:, 1] + NOISE / 2
SHORT = {"max_iter": 3, "random_state": 0, "backend": "numpy"}
LINEAR = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 0, "tol": 1e-10, "backend": "numpy"}


def test_lbfgs_with_several_targets_reaches_the_ridge_solution():
    targets = X @ RANDOM.normal(size=(3, 8)) + NOISE[:, None]
    model = MLPRegressor(**LINEAR | {"alpha": 30}, random_state=0).fit(X, targets)
    np.testing.assert_allclose(model.coefs_[0], Ridge(30).fit(X, targets).coef_.T, atol=1e-4)
    penalty = 30 / 2 * (model.coefs_[0] ** 2).sum() / len(X)
    assert model.loss_ == pytest.approx(mean_squared_error(targets, model.predict(X)) / 2 + penalty)


def test_gamma_loss_matches_the_generalized_linear_model():
    targets = np.exp(TARGETS / 2)
    model = MLPRegressor("gamma", **LINEAR, random_state=0).fit(X, targets)
    expected = GammaRegressor(alpha=0, tol=1e-10).fit(X, targets).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{"loss": "huber", "huber_delta": 0.3}, {"loss": "absolute_error"}]
)
def test_robust_loss_ignores_outliers(options):
    targets = np.where(np.arange(400) < 20, 1000, TARGETS)
    model = MLPRegressor(**LINEAR, **options, random_state=0).fit(X, targets)
    np.testing.assert_allclose(model.coefs_[0][:, 0], [1, -1, 0], atol=0.1)


def test_quantile_loss_predicts_each_level_and_scores_the_median():
    model = MLPRegressor("quantile", quantiles=(0.1, 0.5, 0.9), **LINEAR, random_state=0)
    predicted = model.fit(X, TARGETS).predict(X)
    np.testing.assert_allclose(
        (TARGETS[:, None] < predicted).mean(axis=0), [0.1, 0.5, 0.9], atol=0.02
    )
    assert model.score(X, TARGETS) == r2_score(TARGETS, predicted[:, 1])


def test_gaussian_loss_predicts_the_standard_deviation():
    expected = np.exp(X[:, 2] / 2)
    model = MLPRegressor("gaussian", **LINEAR, random_state=0).fit(X, X[:, 0] + expected * NOISE)
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_array_equal(mean, model.predict(X))
    np.testing.assert_allclose(std, expected, rtol=0.25)
    with pytest.raises(InputError, match="return_std"):
        MLPRegressor(**SHORT).fit(X, TARGETS).predict(X, return_std=True)


@pytest.mark.parametrize(
    "options", [{"loss": "gaussian"}, {"loss": "quantile", "quantiles": [0.1, 0.6]}]
)
def test_early_stopping_scores_the_point_prediction(options):
    model = MLPRegressor(early_stopping=True, **SHORT, **options)
    model.fit(X[:300], TARGETS[:300], X_val=X[300:], y_val=TARGETS[300:])
    assert model.best_validation_score_ == pytest.approx(model.score(X[300:], TARGETS[300:]))


def normalize(values, parameters):
    if "running_mean" in parameters:
        values = (values - parameters["running_mean"]) / np.sqrt(
            parameters["running_variance"] + 1e-5
        )
    else:
        values = values - values.mean(axis=1, keepdims=True) * ("shifts" in parameters)
        values = values / np.sqrt((values**2).mean(axis=1, keepdims=True) + 1e-5)
    return values * parameters["scales"] + parameters.get("shifts", 0)


def gelu(values):
    return values * stats.norm.cdf(values)


@pytest.mark.parametrize("normalization", ["layer", "rms", "batch"])
def test_attributes_of_a_residual_network_reproduce_its_predictions(normalization, tmp_path):
    model = MLPClassifier((5, 5), "gelu", normalization=normalization, residual=True, **SHORT)
    edited = model.fit(X, TARGETS > 0).normalization_params_[1]
    edited["scales"] = edited.pop("scales") * 3  # which also changes the order of the keys
    (w1, w2, w3), (b1, b2, b3) = model.coefs_, model.intercepts_
    hidden = gelu(normalize(X @ w1 + b1, model.normalization_params_[0]))
    hidden += gelu(normalize(hidden, model.normalization_params_[1]) @ w2 + b2)
    expected = special.expit(hidden @ w3 + b3)[:, 0]
    model.save(tmp_path / "model.safetensors")
    for each in (model, mlp_accel.load(tmp_path / "model.safetensors", "numpy")):
        np.testing.assert_allclose(each.predict_proba(X)[:, 1], expected)


def test_partial_fit_resumes_normalization_and_warmup():
    resumed = MLPRegressor(hidden_layer_sizes=5, normalization="batch", warmup=0.5, **SHORT)
    expected = clone(resumed).fit(X, TARGETS).predict(X)
    for _ in range(3):
        resumed = pickle.loads(pickle.dumps(resumed.partial_fit(X, TARGETS)))
    np.testing.assert_allclose(resumed.predict(X), expected)
    with pytest.raises(InputError, match="cannot change"):
        resumed.set_params(normalization=None).partial_fit(X, TARGETS)
    assert not hasattr(resumed.fit(X, TARGETS), "normalization_params_")


def test_adamw_is_adam_with_weight_decay():
    actual, expected, plain = (
        MLPRegressor(**SHORT, **options).fit(X, TARGETS).loss_curve_
        for options in ({"solver": "adamw"}, {"weight_decay": 0.01}, {})
    )
    assert actual == expected != plain


@pytest.mark.parametrize(
    ("options", "factor"),
    [({}, 1), ({"warmup": 8}, 2 / 8), ({"learning_rate": lambda step: 3.0 * step}, 3)],
)
def test_clipped_step_has_the_scheduled_length(options, factor):
    settings = {"solver": "sgd", "momentum": 0, "alpha": 0, "batch_size": 400, "clip_norm": 0.01}
    model, steps = MLPRegressor(**SHORT, **settings, **options), []
    for _ in range(2):
        model.partial_fit(X, TARGETS)
        steps.append(np.concatenate(model.coefs_ + model.intercepts_, axis=None))
    assert np.linalg.norm(steps[1] - steps[0]) == pytest.approx(0.001 * 0.01 * factor, rel=1e-4)


def test_bfloat16_precision_rounds_the_operands_of_a_float32_network():
    exact, rounded = (
        MLPRegressor(**SHORT, **options).fit(X, TARGETS).predict(X)
        for options in ({"dtype": "float32"}, {"precision": "bfloat16"})
    )
    assert rounded.dtype == np.float32
    assert 1e-5 < np.abs(exact - rounded).max() < 0.05


@pytest.mark.parametrize(
    ("model", "y", "predict"),
    [
        (MLPRegressor("gaussian", activation="silu"), TARGETS, lambda m, x: m.predict(x)),
        (MLPRegressor(activation="tanh"), X[:, :2], lambda m, x: m.predict(x)),
        (MLPClassifier(activation="mish"), TARGETS > 0, lambda m, x: m.predict_proba(x)[:, 1]),
        (MLPClassifier(activation="gelu"), X.argmax(axis=1), lambda m, x: m.predict_proba(x)),
    ],
)
def test_input_gradient_matches_finite_differences(model, y, predict):
    model.set_params(**SHORT, normalization="layer").fit(X, y)
    differences = [predict(model, X + step) - predict(model, X - step) for step in np.eye(3) * 1e-6]
    expected = np.stack(differences, axis=-1) / 2e-6
    np.testing.assert_allclose(model.input_gradient(X), expected, atol=1e-6, strict=True)


def test_export_matches_predict(tmp_path):
    model = MLPRegressor(activation="gelu", normalization="layer", dtype="float32", **SHORT)
    model.fit(X, TARGETS).export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (features,) = session.get_inputs()
    dtype = "float64" if "double" in features.type else "float32"
    outputs = session.run(None, {features.name: X.astype(dtype)})[0]
    np.testing.assert_allclose(outputs.ravel(), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("estimator_type", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(("activation", "warning_count"), [("logistic", 1), ("relu", 0)])
def test_stopping_on_the_initial_plateau_warns(estimator_type, activation, warning_count):
    features = np.random.RandomState(1).rand(400, 2)
    y = (abs(features[:, 0] - 0.5) > 0.25).astype(int)
    model = estimator_type(hidden_layer_sizes=(16, 16), activation=activation, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.set_params(max_iter=2000, learning_rate_init=0.003).fit(features, y)
    assert model.n_iter_ < 2000
    assert ["plateau" in str(each.message) for each in caught] == [True] * warning_count


@pytest.mark.parametrize(
    ("call", "suggestion"),
    [
        (lambda: MLPClassifier(seed=0), "random_state"),
        (lambda: MLPRegressor(hiden_layer_size=3), "hidden_layer_sizes"),
        (lambda: MLPRegressor().set_params(epochs=3), "max_iter"),
        (lambda: MLPSearchCV(MLPRegressor(), {}, threads=2), "n_jobs"),
        (lambda: mlp_accel.Stopping(min_delta=0.1), "tolerance"),
    ],
)
def test_unknown_keyword_suggests_the_nearest(call, suggestion):
    with pytest.raises(InputError, match=f"did you mean '{suggestion}'"):
        call()


@pytest.mark.parametrize("estimator_type", [MLPClassifier, MLPRegressor, MLPSearchCV])
def test_docstring_lists_every_parameter_in_order(estimator_type):
    section = estimator_type.__doc__.partition("Attributes\n")[0]
    assert re.findall(r"^ *(\w+) : ", section, re.M) == list(signature(estimator_type).parameters)


def test_pickle_names_only_public_classes():
    model = MLPRegressor(early_stopping=True, warm_start=True, **SHORT)
    search = MLPSearchCV(model, {"alpha": [0, 1]}, cv=2).fit(X, TARGETS)
    expected = search.predict(X)
    pickled = pickle.dumps(search)
    assert b"mlp_accel." not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict(X), expected)


@pytest.mark.parametrize("method", ["to_device", "create_engine"])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_fit_falls_back_to_the_cpu(monkeypatch, caplog, method, solver):
    def fail(*arguments, **keywords):
        raise BackendError("out of GPU memory")

    gpu = NumpyBackend()
    vars(gpu).update({"fallback": NumpyBackend(), method: fail, "create_predictor": fail})
    model = MLPRegressor(solver=solver, early_stopping=True, **SHORT)
    expected = clone(model).fit(X, X[:, :2])
    monkeypatch.setattr("mlp_accel.estimators.problem.select_backend", lambda *_: gpu)
    np.testing.assert_array_equal(model.fit(X, X[:, :2]).coefs_[0], expected.coefs_[0])
    assert "out of GPU memory" in caplog.text
