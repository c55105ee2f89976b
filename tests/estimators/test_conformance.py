"""scikit-learn's own checks and tests, run on our estimators."""

import runpy
from importlib.resources import files

import pytest
import sklearn.neural_network
from sklearn.utils.estimator_checks import parametrize_with_checks

from mlp_accel import MLPClassifier, MLPRegressor

TESTS_OF_PRIVATE_MEMBERS = {
    "test_fit",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
}


def load_upstream_tests():
    """Load the installed test_mlp.py, with its estimator imports replaced by ours."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sklearn.neural_network, "MLPClassifier", MLPClassifier)
        patch.setattr(sklearn.neural_network, "MLPRegressor", MLPRegressor)
        names = runpy.run_path(str(files(sklearn.neural_network) / "tests" / "test_mlp.py"))
    return {
        name: test
        for name, test in names.items()
        if name.startswith("test_") and name not in TESTS_OF_PRIVATE_MEMBERS
    }


UPSTREAM_TESTS = load_upstream_tests()
globals().update(UPSTREAM_TESTS)


@pytest.fixture
def global_random_seed():
    return 42  # as in scikit-learn's conftest


def test_upstream_suite_uses_our_estimators():
    assert len(UPSTREAM_TESTS) > 30
    assert UPSTREAM_TESTS["test_alpha"].__globals__["MLPClassifier"] is MLPClassifier


@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)
