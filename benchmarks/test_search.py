"""Many models at once, beside GridSearchCV on scikit-learn's MLP and JAX's vmap over a scan."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn import datasets, model_selection, neural_network, preprocessing

from benchmarks.gpu.scenarios import SEARCH_GRID
from mlp_accel import MLPClassifier, MLPSearchCV
from mlp_accel.bench.measure import prepare_case
from mlp_accel.bench.workloads import WORKLOADS

SEARCHES = {
    "mlp_accel": (MLPSearchCV, MLPClassifier),
    "sklearn": (model_selection.GridSearchCV, neural_network.MLPClassifier),
}


@pytest.fixture(autouse=True)
def skip_without_cores(pytestconfig, core_count):
    if core_count > pytestconfig.core_count:
        pytest.skip(f"it needs {core_count} cores")


def prepare_search(library, core_count, **options):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    search_class, estimator = SEARCHES[library]
    model = estimator(batch_size=64, random_state=0, **options)
    if library == "mlp_accel":
        model.set_params(n_jobs=core_count)  # for the refit
    return partial(
        search_class(model, SEARCH_GRID, n_jobs=core_count).fit,
        preprocessing.scale(X).astype("float32"),
        y,
    )


@pytest.mark.parametrize(
    ("library", "core_count"), [("mlp_accel", 1), ("mlp_accel", 2), ("sklearn", 2)]
)
@pytest.mark.parametrize("n_iter_no_change", [150, 10])
def test_grid_search(benchmark, library, core_count, n_iter_no_change):
    benchmark.group = (
        f"24 settings x 5 folds on wdbc, 150 epochs, n_iter_no_change={n_iter_no_change}"
    )
    # This also starts scikit-learn's worker processes, outside the timing.
    scores = [
        prepare_search(each, core_count, max_iter=2)().cv_results_["mean_test_score"]
        for each in SEARCHES
    ]
    np.testing.assert_allclose(*scores, atol=0.005)
    benchmark.pedantic(
        prepare_search(library, core_count, max_iter=150, n_iter_no_change=n_iter_no_change),
        rounds=1 if library == "sklearn" else 9,
    )


@pytest.mark.parametrize(("name", "core_count"), [("numba", 1), ("numba", 2), ("jax", 2)])
def test_many_models(benchmark, name, core_count):
    workload = replace(WORKLOADS["wdbc"], iterations=2000, model_count=64)
    benchmark.group = f"{workload}; {workload.iterations} iterations"
    benchmark.pedantic(prepare_case(name, workload, core_count).train, rounds=3)
