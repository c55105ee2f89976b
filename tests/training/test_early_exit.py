"""An engine that applies the stopping rule itself must give the trainer's result in fewer calls."""

import numpy as np
import pytest

from mlp_accel import MLPClassifier, MLPRegressor
from mlp_accel.backends.numba import NumbaBackend
from mlp_accel.backends.numba.engine import NumbaEngine
from mlp_accel.training import pacing

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(90, 4))
TARGETS = X[:, 0] + RANDOM.normal(size=90)
WEIGHTS = RANDOM.uniform(size=90) * (np.arange(90) % 3 > 0)


@pytest.mark.parametrize("estimator_type", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5, "tol": 1e-3},
        {"early_stopping": True},
        {"early_stopping": True, "tol": 0},
        {"early_stopping": True, "monitor": "loss"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1e-3},
    ],
    ids=str,
)
def test_early_exit_does_not_change_the_result(monkeypatch, estimator_type, weights, options):
    calls, train = [], NumbaEngine.train
    monkeypatch.setattr(pacing, "CHUNK_SECONDS", 1e6)
    monkeypatch.setattr(NumbaEngine, "train", lambda *args: calls.append(1) or train(*args))
    y = TARGETS > 0 if estimator_type is MLPClassifier else TARGETS
    settings = {"batch_size": 32, "n_iter_no_change": 3, "learning_rate_init": 0.01} | options
    estimators, call_counts = [], []
    for supports_early_exit in (True, False):
        monkeypatch.setattr(NumbaBackend, "supports_early_exit", supports_early_exit)
        estimator = estimator_type(
            hidden_layer_sizes=6,
            validation_fraction=0.3,
            warm_start=True,
            random_state=0,
            **settings,
        )
        estimators.append(estimator.fit(X, y, weights).fit(X, y, weights))
        call_counts.append(len(calls))
        calls.clear()
    actual, expected = estimators
    assert actual.loss_curve_ == expected.loss_curve_
    np.testing.assert_array_equal(actual.coefs_[0], expected.coefs_[0])
    assert call_counts[0] <= call_counts[1]
    if options.get("tol") != 0 and "solver" not in options:
        assert call_counts[0] == 2
