import pickle
import threading
from copy import copy

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse, stats
from sklearn import datasets
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, scale
from sklearn.random_projection import GaussianRandomProjection

from mlp_accel import MLPClassifier, MLPRegressor, MLPSearchCV
from mlp_accel.backends.numpy import NumpyBackend
from mlp_accel.errors import DivergenceError

X, Y = datasets.load_wine(return_X_y=True)
X = scale(X)
WEIGHTS = np.random.RandomState(0).uniform(0.2, 3, len(Y))
GROUPS = np.arange(len(Y)) % 7
GRID = {"hidden_layer_sizes": [(4,), (5, 3)], "learning_rate_init": [0.003, 0.03]}
SHORT = {"max_iter": 6, "batch_size": 32, "random_state": 0}
CLASSIFIER, REGRESSOR = MLPClassifier(**SHORT), MLPRegressor(**SHORT)
PIPELINE = Pipeline([("scale", StandardScaler(copy=False)), ("pca", PCA(3)), ("mlp", CLASSIFIER)])
FRAME = pd.DataFrame(X, columns=list("abcdefghijklm"), index=np.arange(len(X))[::-1])

CASES = {
    "plain": {},
    "frame, text labels": {"X": FRAME, "y": np.array(["p", "q", "r"])[Y]},
    "lists": {"X": X.tolist(), "y": Y.tolist()},
    "sparse": {"X": sparse.coo_matrix(np.maximum(X, 0))},
    "float32": {"X": X.astype("float32"), "grid": {"dtype": [None, "float64"]}},
    "a fold lacks a class": {"cv": KFold(3), "scoring": "accuracy"},
    "multi-label": {"y": (X[:, :3] > 0).astype(int), "scoring": "f1_micro"},
    "regression": {"estimator": REGRESSOR, "y": X[:, :2], "scoring": "neg_mean_squared_error"},
    "losses": {
        "estimator": REGRESSOR,
        "grid": {"loss": ["squared_error", "poisson"]},
        "scoring": None,
    },
    "groups": {"cv": GroupKFold(3), "params": {"groups": GROUPS}},
    "given splits": {"cv": [([0, 1, 70, 71, -1, -1] * 6, [*range(5, 170, 9)])]},
    "weights": {"params": {"sample_weight": WEIGHTS}, "return_train_score": True},
    "NaN in a row that no split uses": {
        "X": np.vstack([X[:-1], X[-1:] * np.nan]),
        "cv": [(np.arange(0, 177, 2), np.arange(1, 177, 2))],
        "refit": False,
    },
    "negative weight in a row that no split uses": {
        "params": {"sample_weight": np.append(WEIGHTS[:-1], -1)},
        "cv": [(np.arange(0, 177, 2), np.arange(1, 177, 2))],
        "refit": False,
    },
    "validation rows": {
        "grid": {"early_stopping": [True]},
        "params": {"X_val": X[::9], "y_val": Y[::9]},
    },
    "several grids": {
        "grid": [
            {"solver": ["lbfgs", "sgd"], "alpha": [0, 0.5]},
            {"class_weight": ["balanced", {0: 5}], "early_stopping": [True], "dropout": [0.2]},
            {"random_state": [np.random.RandomState(1)]},
        ]
    },
    "metrics": {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
    "metrics, no refit": {"scoring": {"a": "accuracy", "b": "roc_auc_ovr"}, "refit": False},
    "callable": {
        "scoring": lambda model, X, y: {"loss": -model.loss_, "right": model.score(X, y)},
        "refit": lambda results: 2,
    },
    "pipeline": {
        "estimator": PIPELINE,
        "grid": {
            "scale": [MinMaxScaler(copy=False), "passthrough"],
            "pca__n_components": [2, 4],
            "mlp__alpha": [0, 1],
        },
        "params": {"mlp__sample_weight": WEIGHTS},
    },
    "pipeline, other models": {
        "estimator": PIPELINE,
        "grid": {"mlp": [CLASSIFIER, LogisticRegression()]},
    },
    "pipeline, step parameters": {
        "estimator": PIPELINE,
        "grid": {"mlp__alpha": [0, 1]},
        "params": {"scale__sample_weight": WEIGHTS},
    },
}


def assert_same_results(actual, expected):
    assert list(actual.cv_results_) == list(expected.cv_results_)
    for key, column in expected.cv_results_.items():
        if key.startswith("param"):
            assert repr(actual.cv_results_[key]) == repr(column)
        elif key.endswith("_time"):
            assert actual.cv_results_[key].shape == column.shape
        else:
            np.testing.assert_allclose(actual.cv_results_[key], column, 1e-12, 1e-14, strict=True)
    for name in ("best_index_", "best_score_", "n_splits_", "multimetric_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(actual, name, None), getattr(expected, name, None))


@pytest.mark.parametrize("case", CASES)
def test_results_match_grid_search(case):
    options = {"cv": 3, "scoring": "neg_log_loss"} | CASES[case]
    estimator, grid = options.pop("estimator", CLASSIFIER), options.pop("grid", GRID)
    rows, y, params = options.pop("X", X), options.pop("y", Y), options.pop("params", {})
    actual = MLPSearchCV(estimator, grid, n_jobs=2, **options).fit(copy(rows), y, **params)
    expected = GridSearchCV(estimator, grid, **options).fit(copy(rows), y, **params)
    assert not actual.failures_
    assert_same_results(actual, expected)
    assert hasattr(actual, "predict") == hasattr(expected, "predict")
    if actual.refit:
        np.testing.assert_array_equal(actual.predict(copy(rows)), expected.predict(copy(rows)))
    if actual.refit and not callable(actual.refit):
        assert actual.score(copy(rows), y) == expected.score(copy(rows), y)


def test_n_iter_matches_randomized_search():
    space = {"alpha": stats.loguniform(1e-4, 1), "activation": ["relu", "tanh"]}
    options = {"n_iter": 4, "random_state": 1, "cv": 2, "scoring": "neg_log_loss"}
    actual = MLPSearchCV(CLASSIFIER, space, **options).fit(X, Y)
    assert_same_results(actual, RandomizedSearchCV(CLASSIFIER, space, **options).fit(X, Y))
    restored = pickle.loads(pickle.dumps(actual))
    np.testing.assert_array_equal(restored.predict_proba(X), actual.predict_proba(X))
    assert clone(actual).n_iter == 4


def test_metadata_routing_matches_grid_search():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = clone(CLASSIFIER).set_fit_request(sample_weight=True)
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight="counts")
        actual, expected = (
            search(estimator, GRID, cv=GroupKFold(2), scoring=scorer).fit(
                X, Y, groups=GROUPS, sample_weight=WEIGHTS, counts=WEIGHTS[::-1]
            )
            for search in (MLPSearchCV, GridSearchCV)
        )
    assert_same_results(actual, expected)


def test_scalar_sample_weight_equals_a_constant_array():
    actual, expected = (
        search(CLASSIFIER, GRID, cv=2, scoring="neg_log_loss").fit(X, Y, sample_weight=weights)
        for search, weights in ((MLPSearchCV, 2.5), (GridSearchCV, np.full(len(Y), 2.5)))
    )
    assert_same_results(actual, expected)


def test_scorer_without_sample_weight_warns():
    search = MLPSearchCV(CLASSIFIER, {}, cv=2, scoring=lambda model, X, y: 0.5)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        assert search.fit(X, Y, sample_weight=WEIGHTS).best_score_ == 0.5


@pytest.mark.parametrize(
    "scoring",
    [
        {"a": lambda model, X, y, **params: model.score(X, y, **params)},
        {"a": make_scorer(lambda y, predicted, **params: accuracy_score(y, predicted, **params))},
        {"a": "accuracy", "b": make_scorer(lambda y, predicted: accuracy_score(y, predicted))},
    ],
)
def test_weights_are_routed_to_scorers_as_in_grid_search(scoring):
    searches = []
    for search in (MLPSearchCV, GridSearchCV):
        options = {"scoring": scoring if len(scoring) > 1 else scoring["a"], "refit": False}
        with pytest.warns(UserWarning, match="does not support sample_weight"):
            searches.append(search(CLASSIFIER, GRID, **options).fit(X, Y, sample_weight=WEIGHTS))
    assert_same_results(*searches)


@pytest.mark.parametrize("error_score", [np.nan, -1])
def test_failed_metric_does_not_affect_the_others(error_score):
    options = {"scoring": ["accuracy", "roc_auc"], "refit": "accuracy", "error_score": error_score}
    options |= {"cv": 2, "return_train_score": True}
    with pytest.warns(FitFailedWarning, match="scoring roc_auc: ValueError: multi_class must"):
        actual = MLPSearchCV(CLASSIFIER, GRID, **options).fit(X, Y)
    with pytest.warns(UserWarning, match="Scoring failed|non-finite"):
        assert_same_results(actual, GridSearchCV(CLASSIFIER, GRID, **options).fit(X, Y))
    with pytest.raises(ValueError, match=r"^multi_class must"):
        actual.set_params(error_score="raise").fit(X, Y)


def test_non_finite_scores_warn():
    with pytest.warns(UserWarning, match="test scores are non-finite"):
        MLPSearchCV(CLASSIFIER, {}, cv=2, scoring=lambda *_: np.nan).fit(X, Y)


@pytest.mark.parametrize(("n_jobs", "configured"), [(1, None), (None, 1)])
def test_limit_of_one_thread_covers_scoring_and_the_refit(n_jobs, configured, monkeypatch):
    rows = np.random.RandomState(0).randn(4000, 100).astype("float32")
    estimator = MLPRegressor(hidden_layer_sizes=(256, 256), batch_size=512, max_iter=1)
    monkeypatch.setattr("mlp_accel.utils.threads.get_core_count", lambda: 4)
    monkeypatch.setattr("mlp_accel.utils.threads._find_blas_libraries", list)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    with joblib.parallel_config(n_jobs=configured):
        search = MLPSearchCV(estimator, {}, cv=2, n_jobs=n_jobs).fit(rows, rows[:, 0])
    assert search.best_estimator_.get_params() == estimator.get_params()


def test_unseeded_results_do_not_depend_on_the_workers():
    pipeline = make_pipeline(GaussianRandomProjection(5), MLPClassifier(4, max_iter=5))
    searches = []
    for n_jobs in (1, 4):
        np.random.seed(0)
        grid = {"mlpclassifier__alpha": [0, 0.1, 1]}
        searches.append(
            MLPSearchCV(pipeline, grid, n_jobs=n_jobs, scoring="neg_log_loss").fit(X, Y)
        )
    assert_same_results(*searches)


def test_preprocessing_is_fitted_once_per_fold_on_its_training_rows():
    row_counts = []

    class Spy(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            row_counts.append(len(X))
            return self

        def transform(self, X):
            return X

    grid = {"mlpclassifier__alpha": [0, 0.1, 1]}
    MLPSearchCV(make_pipeline(Spy(), CLASSIFIER), grid, cv=2, n_jobs=2).fit(X, Y)
    assert row_counts == [89, 89, 178]


def test_lockstep_backend_receives_all_fits_with_one_copy_of_the_data(monkeypatch):
    launches, train_group = [], NumpyBackend.train_group

    def spy(self, requests):
        launches.append([request.data.features for request in requests])
        return train_group(self, requests)

    estimator = clone(CLASSIFIER).set_params(backend="numpy", dtype="float32")
    threaded = MLPSearchCV(estimator, GRID, scoring="neg_log_loss").fit(X, Y)
    monkeypatch.setattr(NumpyBackend, "supports_lockstep", True)
    monkeypatch.setattr(NumpyBackend, "train_group", spy)
    assert_same_results(clone(threaded).fit(X, Y), threaded)
    assert len(launches[0]) == 20
    assert len({id(table) for table in launches[0]}) == 1


DIVERGING = MLPRegressor(solver="sgd", activation="identity", **SHORT | {"max_iter": 20})


def test_divergence_is_isolated_to_one_candidate():
    search = MLPSearchCV(DIVERGING, {"learning_rate_init": [50, 0.001, 0.002]}, cv=2)
    with pytest.warns(FitFailedWarning, match="diverged at iteration"):
        search.fit(X, X[:, 0])
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, False, False]
    assert search.cv_results_["rank_test_score"][0] == 3
    assert list(search.failures_) == [(0, 0), (0, 1)]
    assert "diverged" in search.failures_[0, 1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"error_score": "raise"}, DivergenceError, "diverged"),
        ({}, ValueError, "All the 5 fits failed"),
        ({"param_grid": {"rate": [1]}}, ValueError, "Invalid parameter 'rate'"),
        ({"param_grid": {"lr": [1]}}, ValueError, "did you mean 'learning_rate_init'"),
        ({"param_grid": []}, ValueError, "nothing to fit"),
        ({"scoring": ["r2", "neg_max_error"]}, ValueError, "`refit` must be one of"),
        ({"n_jobs": 0}, ValueError, "`n_jobs`"),
        ({"n_iter": 0}, ValueError, "n_iter"),
        ({"error_score": "skip"}, ValueError, "error_score"),
        ({"param_grid": {}, "refit": lambda results: 7}, ValueError, "index of a candidate"),
        ({"param_grid": {}, "scoring": lambda *_: "good"}, ValueError, "must return a number"),
    ],
)
def test_invalid_search_is_rejected(options, error, message):
    search = MLPSearchCV(DIVERGING, **{"param_grid": {"learning_rate_init": [50]}} | options)
    with pytest.raises(error, match=message):
        search.fit(X, X[:, 0])
