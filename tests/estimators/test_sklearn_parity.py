import inspect
import warnings
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.preprocessing import scale

import mlp_accel


def create_datasets():
    X, y = datasets.make_classification(230, 8, n_informative=5, n_classes=3, random_state=0)
    X = scale(X)
    values = scale(X[:, :3] ** 2 + X[:, 3:6])
    return {
        "binary": ("MLPClassifier", {}, X, np.array(["no", "yes"])[y % 2]),
        "multiclass": ("MLPClassifier", {}, X, y * 10),
        "multilabel": ("MLPClassifier", {}, X, (values > 0).astype(int)),
        "sparse": ("MLPClassifier", {}, sparse.csc_matrix(np.where(X > 0.5, X, 0)), y),
        "regression": ("MLPRegressor", {}, X, values[:, 0]),
        "multioutput": ("MLPRegressor", {}, X, values * [1, 2, 0.5]),
        "poisson": ("MLPRegressor", {"loss": "poisson"}, X, np.round(abs(values[:, 0]))),
    }


DATASETS = create_datasets()
WEIGHTS = np.random.RandomState(0).uniform(0.1, 3, 230)
SHORT = {"hidden_layer_sizes": (7, 5), "max_iter": 12, "batch_size": 48, "random_state": 3}
SETTINGS = {
    "adam": {"alpha": 0.3, "learning_rate": "invscaling", "epsilon": 1e-4, "beta_2": 0.9},
    "nesterov": {"solver": "sgd", "activation": "logistic", "learning_rate_init": 0.05},
    "momentum": {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2, "momentum": 0},
    "adaptive": {
        "solver": "sgd",
        "learning_rate": "adaptive",
        "tol": 1,
        "n_iter_no_change": 1,
        "max_iter": 30,
    },
    "stops": {"activation": "tanh", "tol": 0.02, "n_iter_no_change": 2, "max_iter": 50},
    "early": {"early_stopping": True, "n_iter_no_change": 2, "learning_rate_init": 0.02},
    "early, ties": {"early_stopping": True, "n_iter_no_change": 1, "tol": 0},
    "no hidden layer": {"hidden_layer_sizes": (), "activation": "logistic", "batch_size": "auto"},
    "lbfgs": {"solver": "lbfgs", "alpha": 0.5, "max_iter": 5, "activation": "tanh"},
}


def get_fitted_names(estimator):
    return {name for name in vars(estimator) if name.endswith("_") and name[0] != "_"}


def fit_both(dataset, settings, weights=None, **extra_options):
    name, options, X, y = DATASETS[dataset]
    fitted = []
    for module, extra in ((mlp_accel, extra_options), (neural_network, {})):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            estimator = getattr(module, name)(**SHORT | options | settings | extra)
            fitted.append(
                (
                    estimator.fit(X, y, weights),
                    [each.category for each in caught if "plateau" not in str(each.message)],
                )
            )
    (actual, actual_warnings), (expected, expected_warnings) = fitted
    assert actual_warnings == expected_warnings
    return actual, expected


def assert_same_fit(actual, expected, X):
    assert get_fitted_names(actual) == get_fitted_names(expected) | {"validation_loss_curve_"}
    for name in get_fitted_names(expected):
        actual_value, expected_value = getattr(actual, name), getattr(expected, name)
        if name in ("coefs_", "intercepts_"):
            assert [array.shape for array in actual_value] == [
                array.shape for array in expected_value
            ]
            actual_value, expected_value = (
                np.concatenate(actual_value, axis=None),
                np.concatenate(expected_value, axis=None),
            )
        if name in ("classes_", "out_activation_") or expected_value is None:
            np.testing.assert_array_equal(actual_value, expected_value, err_msg=name)
        else:
            np.testing.assert_allclose(
                actual_value, expected_value, rtol=0, atol=1e-8, err_msg=name
            )
    if hasattr(expected, "predict_proba"):
        np.testing.assert_array_equal(actual.predict(X), expected.predict(X), strict=True)
        np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-8)
    else:
        np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-8, strict=True)


def list_cases(settings_names):
    """scikit-learn's lbfgs misses the optimum with several targets; see the ridge test."""
    return [case for case in product(DATASETS, settings_names) if case != ("multioutput", "lbfgs")]


@pytest.mark.parametrize(("dataset", "settings"), list_cases(SETTINGS))
def test_weights_curves_and_warnings_match(dataset, settings):
    assert_same_fit(*fit_both(dataset, SETTINGS[settings]), DATASETS[dataset][2])


@pytest.mark.parametrize(("dataset", "settings"), list_cases(["adam", "early", "lbfgs"]))
def test_weighted_fit_matches_on_each_backend(dataset, settings, backend):
    fitted = fit_both(dataset, SETTINGS[settings], WEIGHTS, backend=backend.name)
    assert_same_fit(*fitted, DATASETS[dataset][2])


@pytest.mark.parametrize("load", [datasets.load_digits, datasets.load_wine])
def test_clipped_loss_matches_on_unscaled_inputs(load, backend):
    X, y = load(return_X_y=True)
    options = {"max_iter": 3, "random_state": 0}
    actual = mlp_accel.MLPClassifier(backend=backend.name, **options).fit(X, y)
    assert_same_fit(actual, neural_network.MLPClassifier(**options).fit(X, y), X)


def test_batch_size_above_the_row_count_warns():
    assert_same_fit(*fit_both("binary", {"batch_size": 999}), DATASETS["binary"][2])


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit"])
def test_signatures_start_with_those_of_scikit_learn(name, method):
    actual, expected = (
        [
            (each.name, each.kind, each.default)
            for each in inspect.signature(
                getattr(getattr(module, name), method)
            ).parameters.values()
        ]
        for module in (mlp_accel, neural_network)
    )
    assert actual[: len(expected)] == expected
    assert all(kind == inspect.Parameter.KEYWORD_ONLY for _, kind, _ in actual[len(expected) :])


@pytest.mark.parametrize("settings", ["stops", "early"])
def test_verbose_output_matches(capsys, settings):
    name, _, X, y = DATASETS["binary"]
    printed = []
    for module in (mlp_accel, neural_network):
        getattr(module, name)(**SHORT | SETTINGS[settings], verbose=True).fit(X, y)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert "Stopping." in printed[0]


def test_global_generator_is_advanced_identically():
    _, _, X, y = DATASETS["regression"]
    curves = []
    for module in (mlp_accel, neural_network):
        np.random.seed(5)
        curve = module.MLPRegressor(hidden_layer_sizes=4, max_iter=3).fit(X, y).loss_curve_
        curves.append([*curve, np.random.rand()])
    np.testing.assert_allclose(*curves)


@pytest.mark.parametrize("fit_dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("predict_dtype", ["float32", "float64", "int64"])
def test_precision_follows_the_input(fit_dtype, predict_dtype):
    _, _, X, y = DATASETS["multiclass"]
    actual, expected = (
        module.MLPClassifier(**SHORT).fit(X.astype(fit_dtype), y)
        for module in (mlp_accel, neural_network)
    )
    assert actual.coefs_[0].dtype == expected.coefs_[0].dtype
    rows = X.astype(predict_dtype)
    for _ in range(2):  # the second call takes the fast path
        np.testing.assert_allclose(
            actual.predict_proba(rows), expected.predict_proba(rows), atol=1e-4, strict=True
        )
