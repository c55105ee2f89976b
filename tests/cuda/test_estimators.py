"""The estimators and their search on the GPU backend."""

import sys

import numpy as np
import pytest
import scipy.sparse

from mlp_accel import MLPClassifier, MLPRegressor, MLPSearchCV

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.RandomState(0).normal(size=(40, 4)).astype("float32")
LABELS = (X[:, 0] > 0).astype(int)
SETTINGS = {"hidden_layer_sizes": 5, "max_iter": 3, "batch_size": 16, "random_state": 0}


def test_search_candidates_share_launches(emulator, device):
    grid = {"alpha": [0, 1], "class_weight": [None, {0: 3}], "early_stopping": [True]}
    actual, expected = (
        MLPSearchCV(MLPClassifier(backend=name, **SETTINGS), grid, cv=2, scoring="neg_log_loss")
        .fit(X, LABELS)
        .cv_results_["mean_test_score"]
        for name in ("cupy", "numpy")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert max(launch.grid[1] for launch in device.launches if launch.name == "update_tiles") == 8


@pytest.mark.parametrize(
    ("estimator_type", "y", "method"),
    [
        (MLPClassifier, LABELS, "predict"),
        (MLPClassifier, LABELS, "predict_log_proba"),
        (MLPClassifier, X[:, :3].argmax(axis=1), "predict"),
        (MLPRegressor, X[:, :2], "predict"),
    ],
)
def test_device_inputs_give_device_outputs(gpu, estimator_type, y, method):
    cupy = sys.modules["cupy"]
    model = estimator_type(early_stopping=True, **SETTINGS).fit(cupy.asarray(X), cupy.asarray(y))
    outputs = getattr(model, method)(cupy.asarray(X))
    assert isinstance(outputs, cupy.ndarray)
    reference = estimator_type(early_stopping=True, backend="numpy", **SETTINGS).fit(X, y)
    np.testing.assert_allclose(outputs.get(), getattr(reference, method)(X), atol=1e-4)


def test_sparse_regression_stops_early_by_r2(gpu):
    actual, expected = (
        MLPRegressor(early_stopping=True, backend=name, **SETTINGS)
        .fit(scipy.sparse.csr_array(X), X[:, :2])
        .validation_scores_
        for name in ("cupy", "numpy")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_lbfgs_agrees(gpu):
    actual, expected = (
        MLPRegressor(solver="lbfgs", backend=name, **SETTINGS).fit(X, X[:, 0]).predict(X)
        for name in ("cupy", "numpy")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("estimator_type", "y"), [(MLPClassifier, LABELS), (MLPRegressor, X[:, 1])]
)
def test_scores_and_searches_accept_device_arrays(gpu, estimator_type, y):
    scores = []
    for name, convert in (("cupy", sys.modules["cupy"].asarray), ("numpy", np.asarray)):
        features, targets, weights = map(convert, (X, y, abs(X[:, 2])))
        search = MLPSearchCV(estimator_type(backend=name, **SETTINGS), {}, cv=2)
        search.fit(features, targets, sample_weight=weights)
        scores.append(
            [search.best_score_, search.best_estimator_.score(features, targets, weights)]
        )
    np.testing.assert_allclose(*scores, atol=1e-4)
