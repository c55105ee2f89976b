"""The calls of `Network` and of the estimators, other than those of test_estimators.py."""

import pickle
from functools import cache, partial
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection, neural_network
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlp_accel
from mlp_accel.bench.inputs import create_synthetic_data

torch = pytest.importorskip("torch")

ROW_COUNTS = [10, 20_000]
WIDTHS = (45, 96, 48, 6)
BATCH_SIZE = 50
SETTINGS = {"hidden_layer_sizes": WIDTHS[1:-1], "max_iter": 2, "random_state": 0}


def fit_torch(module, X, y):
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    for rows in torch.randperm(len(X)).split(BATCH_SIZE):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(X[rows]), y[rows]).backward()
        optimizer.step()


@torch.no_grad()
def predict_torch(module, X):
    return module(X).softmax(1)


@torch.no_grad()
def evaluate_torch(module, X, y):
    logits = module(X)
    return torch.nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).float().mean()


def differentiate_torch(module, X):
    with torch.no_grad():
        return torch.vmap(torch.func.jacrev(lambda row: module(row).softmax(0)))(X)


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


# From a job to our call, then PyTorch's.
NETWORK_CALLS = {
    "fit": lambda job: (
        partial(job.network.fit, job.X, job.y, epochs=1, batch_size=BATCH_SIZE),
        partial(fit_torch, job.module, *job.tensors),
    ),
    "predict": lambda job: (
        partial(job.network.predict, job.X),
        partial(predict_torch, job.module, job.tensors[0]),
    ),
    "evaluate": lambda job: (
        partial(job.network.evaluate, job.X, job.y),
        partial(evaluate_torch, job.module, *job.tensors),
    ),
    "input_gradient": lambda job: (
        partial(job.network.input_gradient, job.X),
        partial(differentiate_torch, job.module, job.tensors[0]),
    ),
}
# The same, for calls whose time does not depend on the rows. A conversion's peer is a copy.
CONVERSIONS = {
    "save": lambda job: (
        partial(job.network.save, job.directory / "network.safetensors"),
        partial(torch.save, job.module, job.directory / "module.pt"),
    ),
    "export": lambda job: (
        partial(job.network.export, job.directory / "network.onnx"),
        partial(torch.save, job.module, job.directory / "module.pt"),
    ),
    "to_torch": lambda job: (job.network.to_torch, partial(copy_by_pickle, job.module)),
    "from_torch": lambda job: (
        partial(mlp_accel.Network.from_torch, job.module),
        partial(copy_by_pickle, job.module),
    ),
    "from_sklearn": lambda job: (
        partial(mlp_accel.Network.from_sklearn, job.classifiers[1]),
        partial(copy_by_pickle, job.module),
    ),
}


def bind_methods(estimators, method, *arguments):
    return (partial(getattr(each, method), *arguments) for each in estimators)


def bind_frame_prediction(job):
    fitted = [clone(each).fit(job.frame, job.y) for each in job.classifiers]
    return bind_methods(fitted, "predict", job.frame)


def bind_random_search(job):
    grid = {"mlpregressor__alpha": np.logspace(-5, 0), "mlpregressor__batch_size": [4, 5]}
    if len(job.X) > 1000:
        grid["mlpregressor__batch_size"] = [100, 200]
    search_classes = mlp_accel.MLPSearchCV, model_selection.RandomizedSearchCV
    searches = [
        search_class(make_pipeline(StandardScaler(), each), grid, n_iter=3, cv=2, random_state=0)
        for search_class, each in zip(search_classes, job.regressors, strict=True)
    ]
    return bind_methods(searches, "fit", job.X, job.targets)


# From a job to our call, then scikit-learn's.
ESTIMATOR_CALLS = {
    "fit, frame": lambda job: bind_methods(map(clone, job.classifiers), "fit", job.frame, job.y),
    "predict, frame": bind_frame_prediction,
    "predict, list": lambda job: bind_methods(job.classifiers, "predict", job.X.tolist()),
    "predict_log_proba": lambda job: bind_methods(job.classifiers, "predict_log_proba", job.X),
    "score": lambda job: bind_methods(job.classifiers, "score", job.X, job.y),
    "pickle": lambda job: (partial(copy_by_pickle, each) for each in job.classifiers),
    "save": lambda job: (
        partial(job.classifiers[0].save, job.directory / "estimator.safetensors"),
        partial(joblib.dump, job.classifiers[1], job.directory / "estimator.joblib"),
    ),
    "regressor fit": lambda job: bind_methods(job.regressors, "fit", job.X, job.targets),
    "regressor partial_fit": lambda job: bind_methods(
        job.regressors, "partial_fit", job.X, job.targets
    ),
    "regressor predict": lambda job: bind_methods(job.regressors, "predict", job.X),
    "regressor score": lambda job: bind_methods(job.regressors, "score", job.X, job.targets),
    "random search, pipeline": bind_random_search,
}


@pytest.fixture(scope="module")
def get_job(tmp_path_factory, pytestconfig):
    torch.set_num_threads(pytestconfig.core_count)

    @cache
    def create_job(row_count):
        data = create_synthetic_data(max(row_count, 200), WIDTHS[0], WIDTHS[-1])
        X, y = data.features[:row_count], data.targets[:row_count]
        libraries = mlp_accel, neural_network
        classifiers = [
            each.MLPClassifier(**SETTINGS).fit(data.features, data.targets) for each in libraries
        ]
        network = mlp_accel.Network.from_sklearn(classifiers[1])
        module = torch.nn.Sequential(
            *(layer for layer in network.to_torch() if not isinstance(layer, torch.nn.Softmax))
        )
        tensors = torch.from_numpy(X), torch.from_numpy(y).long()
        np.testing.assert_allclose(network.predict(X), predict_torch(module, tensors[0]), atol=1e-5)
        targets = X[:, :3].sum(axis=1)
        return SimpleNamespace(
            X=X,
            y=y,
            targets=targets,
            tensors=tensors,
            frame=pd.DataFrame(X).add_prefix("column_"),
            classifiers=classifiers,
            regressors=[each.MLPRegressor(**SETTINGS).fit(X, targets) for each in libraries],
            network=network,
            module=module,
            directory=tmp_path_factory.mktemp("networks"),
        )

    return create_job


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("call", NETWORK_CALLS)
def test_network_call(get_job, compare_calls, call, row_count):
    ours, peer = NETWORK_CALLS[call](get_job(row_count))
    compare_calls(f"Network.{call}, {row_count:,} rows", ours, "PyTorch", peer)


@pytest.mark.parametrize("call", CONVERSIONS)
def test_conversion(get_job, compare_calls, call):
    ours, peer = CONVERSIONS[call](get_job(ROW_COUNTS[0]))
    compare_calls(f"Network.{call}", ours, "PyTorch", peer)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("call", ESTIMATOR_CALLS)
def test_estimator_call(get_job, compare_calls, call, row_count):
    ours, peer = ESTIMATOR_CALLS[call](get_job(row_count))
    compare_calls(f"estimator {call}, {row_count:,} rows", ours, "scikit-learn", peer)
