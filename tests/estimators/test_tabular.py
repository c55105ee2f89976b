import pickle
import re
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingRegressor
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlp_accel
from mlp_accel import TabularClassifier, TabularRegressor
from mlp_accel.tabular.options import Options

SMALL_RECIPE = {"layers": 16, "epochs": 12, "models": 2, "threads": 1, "backend": "numpy"}


@pytest.fixture(scope="module")
def table():
    """Features of every kind, a numeric target, and labels that resemble missing values."""
    random = np.random.RandomState(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=400),
            "color": random.choice(["red", "green", None], 400),
            "day": np.datetime64("2024-01-01") + random.randint(300, size=400),
            "noise": np.where(random.rand(400) < 0.1, np.nan, random.rand(400)),
        }
    )
    values = frame["size"] + 3 * (frame["color"] == "red")
    return frame, values, np.where(values > 1, "NA", "EU")


@parametrize_with_checks(
    [
        TabularClassifier(dtype="float64", **SMALL_RECIPE),
        TabularRegressor(dtype="float64", **SMALL_RECIPE),
    ]
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_estimators_have_and_document_every_option():
    names = set()
    for estimator in TabularClassifier(), TabularRegressor():
        names |= set(estimator.get_params())
        section = estimator.__doc__.partition("Attributes")[0]
        assert set(re.findall(r"^(\w+) : ", section, re.MULTILINE)) == set(estimator.get_params())
    assert {field.name for field in fields(Options)} - names == {"seed"}


def test_estimator_is_the_model_of_train(table):
    frame, values, _ = table
    estimator = TabularRegressor(random_state=3, **SMALL_RECIPE).fit(frame, values)
    expected = mlp_accel.train(frame, values, seed=3, **SMALL_RECIPE)
    np.testing.assert_array_equal(estimator.model_.networks, expected.networks)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(estimator)).predict_interval(frame),
        expected.predict_interval(frame),
        atol=1e-4,
    )


def test_labels_survive_in_the_estimator_and_its_model(table):
    frame, _, labels = table
    frame = pl.DataFrame(
        {"size": frame["size"].to_numpy(), "color": frame["color"].eq("red").tolist()}
    )
    estimator = TabularClassifier(class_weight={"NA": 1.5}, **SMALL_RECIPE).fit(frame, labels)
    assert estimator.score(frame, labels) > 0.9
    assert estimator.model_.predict(frame).tolist() == estimator.predict(frame).tolist()


def test_sample_weights_determine_the_mean():
    random = np.random.RandomState(0)
    features, values = random.normal(size=(600, 1)), np.arange(600) % 2 * 10.0
    estimator = TabularRegressor(random_state=0, **SMALL_RECIPE)
    estimator.fit(features, values, sample_weight=np.where(values > 0, 0.3, 0.1))
    assert estimator.predict(features).mean() == pytest.approx(7.5, abs=0.4)
    assert estimator.model_.summary["baseline"]["rmse"] == pytest.approx(10 * (3 / 16) ** 0.5)


def test_meta_estimators_work_on_raw_frames(table):
    frame, values, labels = table
    classifier = TabularClassifier(random_state=0, **SMALL_RECIPE)
    regressor = TabularRegressor(random_state=0, **SMALL_RECIPE)
    assert cross_val_score(classifier, frame, labels, cv=2, scoring="roc_auc").min() > 0.95
    assert CalibratedClassifierCV(classifier, cv=2).fit(frame, labels).score(frame, labels) > 0.9
    stack = StackingRegressor([("mlp", regressor)], cv=2).fit(frame, values)
    assert stack.score(frame, values) > 0.9
    result = permutation_importance(regressor.fit(frame, values), frame, values, random_state=0)
    assert list(result.importances_mean > 0.1) == [True, True, False, False]


def test_masked_cells_are_missing():
    features = np.random.RandomState(0).normal(size=(60, 2))
    masked, targets = np.ma.masked_greater(features, 1), features[:, 0]
    expected = masked.filled(np.nan)
    first, second = (
        TabularRegressor(random_state=0, **SMALL_RECIPE).fit(each, targets).predict(each)
        for each in (masked, expected)
    )
    np.testing.assert_array_equal(first, second)
    with pytest.raises(mlp_accel.InputError, match="y has masked values"):
        TabularRegressor(**SMALL_RECIPE).fit(features, masked[:, 0])
    with pytest.raises(mlp_accel.InputError, match="X has masked values"):
        mlp_accel.MLPRegressor().fit(masked, targets)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [TabularRegressor(**SMALL_RECIPE), mlp_accel.MLPRegressor(max_iter=1, backend="numpy")],
)
def test_column_names_of_lazy_frames_are_checked(estimator):
    dask_dataframe = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(np.random.RandomState(0).normal(size=(40, 2)), columns=["a", "b"])
    for to_lazy in dask_dataframe.from_pandas, lambda f: pl.LazyFrame(f.to_dict("list")):
        estimator.fit(to_lazy(frame), frame["a"])
        assert estimator.feature_names_in_.tolist() == ["a", "b"]
        np.testing.assert_allclose(estimator.predict(to_lazy(frame)), estimator.predict(frame))
        with pytest.raises(ValueError, match="same order"):
            estimator.predict(to_lazy(frame[["b", "a"]]))
