"""Whole calls of the estimators, validation of the input included, beside scikit-learn's."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import neural_network

import mlp_accel
from mlp_accel.bench.inputs import create_synthetic_data

LIBRARIES = {"mlp_accel": mlp_accel, "sklearn": neural_network}
NO_STOPPING = {"n_iter_no_change": np.inf}
PLAIN_SGD = {"activation": "logistic", "solver": "sgd", "momentum": 0, "batch_size": 100}
# Rows, inputs and classes; then the estimator's parameters.
FITS = {
    "wdbc": ((469, 30, 2), {"hidden_layer_sizes": (50, 50), **PLAIN_SGD, **NO_STOPPING}),
    "default": ((10_000, 54, 7), {"max_iter": 20}),
    "one epoch": ((500, 30, 3), {"max_iter": 1}),
    "early stopping": ((2000, 30, 3), {"early_stopping": True}),
    "lbfgs": ((500, 30, 3), {"solver": "lbfgs", "max_iter": 20}),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


def create_table(row_count, input_width, class_count, dtype="float32", density=None):
    data = create_synthetic_data(row_count, input_width, class_count)
    if density:
        return sparse.random_array(
            (row_count, input_width), density=density, format="csr", dtype=dtype, rng=0
        ), data.targets
    return data.features.astype(dtype), data.targets


def create_classifier(library, **options):
    return library.MLPClassifier(random_state=0, **options)


def time_fit(benchmark, library, X, y, options):
    actual, expected = (
        create_classifier(each, **options | {"max_iter": 2}).fit(X, y)
        for each in LIBRARIES.values()
    )
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=5e-3)
    benchmark.pedantic(create_classifier(library, **options).fit, (X, y), rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FITS)
def test_fit(benchmark, library, name, dtype):
    benchmark.group = f"fit: {name}, {dtype}"
    shape, options = FITS[name]
    time_fit(benchmark, library, *create_table(*shape, dtype), options)


@pytest.mark.parametrize(("input_width", "density"), [(5000, 0.005), (300, 0.2)])
def test_sparse_fit(benchmark, library, input_width, density):
    benchmark.group = f"fit: sparse, {input_width} inputs, {density:.1%} nonzero"
    time_fit(
        benchmark, library, *create_table(2000, input_width, 3, "float64", density), {"max_iter": 5}
    )


@pytest.mark.parametrize(
    ("row_count", "widths"),
    [(1, (30, 100, 3)), (32, (30, 50, 50, 3)), (32, (784, 256, 128, 10))],
    ids=str,
)
def test_partial_fit(benchmark, library, row_count, widths):
    benchmark.group = f"partial_fit: {row_count} rows, {widths}"
    X, y = create_table(row_count, widths[0], widths[-1])
    models = {
        each: create_classifier(each, hidden_layer_sizes=widths[1:-1])
        for each in LIBRARIES.values()
    }
    actual, expected = (
        model.partial_fit(X, y, classes=range(widths[-1])) for model in models.values()
    )
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-3)
    benchmark.pedantic(models[library].partial_fit, (X, y), rounds=100)


@pytest.mark.parametrize(
    ("method", "row_count", "input_width", "density"),
    [
        ("predict_proba", 1, 30, None),
        ("predict", 1, 30, None),
        ("predict", 100, 30, None),
        ("predict", 200_000, 30, None),
        ("predict", 2000, 5000, 0.005),
    ],
)
def test_predict(benchmark, library, method, row_count, input_width, density):
    benchmark.group = f"{method}: {row_count} {'sparse ' * bool(density)}rows"
    X, y = create_table(max(row_count, 200), input_width, 3, density=density)
    models = {
        each: create_classifier(each, hidden_layer_sizes=(50, 50), max_iter=1).fit(X[:200], y[:200])
        for each in LIBRARIES.values()
    }
    X = X[:row_count]
    np.testing.assert_allclose(*(model.predict_proba(X) for model in models.values()), atol=1e-3)
    benchmark(getattr(models[library], method), X)
