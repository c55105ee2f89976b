"""A pickle names only public classes, and holds versioned state."""

import copy
import io
import pickle
import pickletools
from inspect import isclass

import numpy as np
import pytest

import mlp_accel
from mlp_accel.serialization.pickling import VersionedState

PUBLIC_CLASSES = [name for name in mlp_accel.__all__ if isclass(getattr(mlp_accel, name))]
X = np.random.RandomState(0).normal(size=(60, 3))
LABELS = X.argmax(axis=1)


def list_package_globals(value):
    """Protocol 2 writes each global as one GLOBAL opcode with its module and name."""
    opcodes = pickletools.genops(io.BytesIO(pickle.dumps(value, protocol=2)))
    names = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    return {name for name in names if name.startswith("mlp_accel")}


def assert_names_only_public_classes(value):
    names = list_package_globals(value)
    assert names
    assert names <= {f"mlp_accel {name}" for name in PUBLIC_CLASSES}


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_public_class_has_its_public_name_and_versioned_state(name):
    cls = getattr(mlp_accel, name)
    assert list_package_globals(cls) == {f"mlp_accel {name}"}
    assert issubclass(cls, Exception) or cls.__getstate__ is VersionedState.__getstate__


def test_used_model_names_only_public_classes(classifier, customers):
    expected = classifier.predict_proba(customers)
    assert list_package_globals(classifier) == {"mlp_accel Model"}
    for restored in pickle.loads(pickle.dumps(classifier)), copy.deepcopy(classifier):
        assert restored.backend is None
        restored.backend = "numpy"
        np.testing.assert_array_equal(restored.predict_proba(customers), expected)
        assert (restored.summary, restored.histories) == (classifier.summary, classifier.histories)


def test_used_network_names_only_public_classes():
    block = [mlp_accel.LayerNorm(4), mlp_accel.Affine(4, 4), mlp_accel.GELU(), mlp_accel.PReLU()]
    layers = [
        mlp_accel.Affine(3, 4),
        mlp_accel.BatchNorm(4),
        mlp_accel.Dropout(0.1),
        mlp_accel.Residual(block),
        mlp_accel.Affine(4, 2),
        mlp_accel.QuantileLoss([0.1, 0.9]),
    ]
    network = mlp_accel.Network(layers, backend="numpy")
    history = network.fit(X, X[:, 0], epochs=1)
    expected = network.predict(X)
    assert_names_only_public_classes([network, history])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network)).predict(X), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_used_estimators_name_only_public_classes():
    settings = {"hidden_layer_sizes": (4,), "max_iter": 2, "backend": "numpy"}
    classifier = mlp_accel.MLPClassifier(**settings, early_stopping=True, warm_start=True)
    regressor = mlp_accel.MLPRegressor(**settings).partial_fit(X, X[:, 0])
    search = mlp_accel.MLPSearchCV(mlp_accel.MLPClassifier(**settings), {"alpha": [0, 1]}, cv=2)
    for estimator in classifier.fit(X, LABELS), regressor, search.fit(X, LABELS):
        estimator.predict(X)
        assert_names_only_public_classes(estimator)


def test_newer_state_is_rejected(classifier):
    state = {**classifier.__getstate__(), "format_version": 3}
    with pytest.raises(mlp_accel.InputError, match="version 3, which is newer"):
        mlp_accel.Model.__new__(mlp_accel.Model).__setstate__(state)
