"""Whole public calls on one backend. Each function returns the call to time."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import mlp_accel
from mlp_accel.bench.inputs import create_synthetic_data
from mlp_accel.tabular.arrays import fit_arrays

Scenario = Callable[[], object]
MIN_ACCURACY = 0.7  # of a possible 0.85, where a constant prediction has 0.5
SEARCH_GRID = {
    "hidden_layer_sizes": [(32,), (100,), (50, 50), (64, 32)],
    "alpha": [1e-4, 1e-2],
    "learning_rate_init": [3e-4, 1e-3, 3e-3],
}
warnings.filterwarnings("ignore", category=ConvergenceWarning)


def create_table(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    data = create_synthetic_data(row_count, 30, 2)
    return data.features, data.targets


def check_accuracy(accuracy: float) -> None:
    if not accuracy >= MIN_ACCURACY:
        raise AssertionError(f"accuracy must be at least {MIN_ACCURACY}, got {accuracy}")


def prepare_prediction(row_count: int, backend: str) -> Scenario:
    """From an array on the host to an array on the host."""
    X, y = create_table(max(row_count, 2000))
    model = mlp_accel.MLPClassifier((128, 128), max_iter=10, random_state=0, backend=backend)
    check_accuracy(model.fit(X[:2000], y[:2000]).score(X[-2000:], y[-2000:]))
    return partial(model.predict_proba, X[:row_count])


def prepare_early_stopping(backend: str) -> Scenario:
    X, y = create_table(50_000)
    model = mlp_accel.MLPClassifier((128, 128), early_stopping=True, random_state=0)
    model.set_params(backend=backend)
    return lambda: check_accuracy(model.fit(X, y).best_validation_score_)


def prepare_search(backend: str) -> Scenario:
    """24 candidates x 5 folds, and the refit."""
    X, y = create_table(569)
    model = mlp_accel.MLPClassifier(batch_size=64, max_iter=150, random_state=0, backend=backend)
    search = mlp_accel.MLPSearchCV(model, SEARCH_GRID, n_jobs=-1)
    return lambda: check_accuracy(search.fit(X, y).best_score_)


def prepare_default_recipe(backend: str) -> Scenario:
    X, y = create_table(20_000)
    return lambda: check_accuracy(
        fit_arrays(X, y, task="classification", backend=backend).summary["validation"]["accuracy"]
    )


SCENARIOS: dict[str, Callable[[str], Scenario]] = {
    "default-recipe": prepare_default_recipe,
    "search": prepare_search,
    "early-stopping": prepare_early_stopping,
    "predict-1": partial(prepare_prediction, 1),
    "predict-1000000": partial(prepare_prediction, 1_000_000),
}
