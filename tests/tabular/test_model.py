import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import mlp_accel
from mlp_accel import InputError, Model
from mlp_accel.core.spec import LossSpec, NetworkSpec
from mlp_accel.tabular.encoding import Encoding, Numeric
from mlp_accel.tabular.ensemble import Member
from mlp_accel.tabular.intervals import Intervals
from mlp_accel.tabular.io.schema import Column, Schema, Target


def test_prediction_is_independent_of_other_rows(classifier, people):
    expected = classifier.predict_proba(people)
    for row in 0, 7, 399:
        np.testing.assert_allclose(
            classifier.predict_proba(people[row]), expected[[row]], atol=1e-6
        )


def test_classification_metrics_match_scikit_learn(classifier, people):
    shuffled = people.with_columns(pl.col("age").shuffle(0))
    labels, predicted = shuffled["plan"].to_numpy(), classifier.predict(shuffled)
    probabilities = classifier.predict_proba(shuffled)
    report = classifier.evaluate(shuffled)
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "loss": -np.log(probabilities[labels[:, None] == classifier.classes]).mean(),
        "precision": metrics.precision_score(labels, predicted, average="macro"),
        "recall": metrics.recall_score(labels, predicted, average="macro"),
        "f1": metrics.f1_score(labels, predicted, average="macro"),
        "roc_auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert report["confusion_matrix"] == metrics.confusion_matrix(labels, predicted).tolist()


def test_evaluate_accepts_a_single_class(classifier, people):
    report = classifier.evaluate(people.filter(plan="basic"))
    assert report["accuracy"] > 0.85
    assert report["roc_auc"] is None


def test_regression_metrics_match_scikit_learn(regressor, people):
    partly_labelled = people.with_columns(pl.when(pl.col("id") >= 10).then("spend"))
    labels, predicted = people["spend"][10:], regressor.predict(people[10:])
    report = regressor.evaluate(partly_labelled)
    assert (report["rows"], report["unlabelled"]) == (390, 10)
    assert report["rmse"] == pytest.approx(metrics.root_mean_squared_error(labels, predicted))
    assert report["mae"] == pytest.approx(metrics.mean_absolute_error(labels, predicted))
    assert report["r2"] == pytest.approx(metrics.r2_score(labels, predicted))
    assert report["r2"] > 0.9


@pytest.mark.parametrize("classes", [[False, True], [-1, 1], [0.5, 1.5], ["01", "02"], ["1", "2"]])
def test_predictions_have_the_type_of_the_labels(classes, tmp_path):
    features, labels = np.arange(20.0)[:, None], np.repeat(classes, 10)
    mlp_accel.train(features, labels, layers=8, models=1).save(tmp_path / "model")
    model = mlp_accel.load(tmp_path / "model")
    predicted = model.predict([[0], [19]])
    assert (predicted.tolist(), predicted.dtype.kind) == (classes, labels.dtype.kind)
    assert model.evaluate(features, labels)["rows"] == 20


def test_model_from_parameters():
    spec = NetworkSpec.from_widths([2, 1], "relu", "sigmoid", dtype="float64")
    model = Model.from_parameters(spec, [1, -1, 0.5], np.array(["no", "yes"]), ["a", "b"])
    yes = 1 / (1 + np.exp(-np.array([1.5, -1.5])))
    np.testing.assert_allclose(model.predict_proba({"b": [1, 2], "a": [2, 0]})[:, 1], yes)
    assert model.predict(np.array([[2, 1], [0, 2]])).tolist() == ["yes", "no"]
    assert model.predict(np.array([[2, 1], [0, 2]]), threshold=0.1).tolist() == ["yes", "yes"]
    with pytest.raises(InputError, match="missing"):
        model.predict(np.array([[np.nan, 1]]))
    with pytest.raises(InputError, match="infinite"):
        model.predict(np.array([[np.inf, 1]]))
    with pytest.raises(InputError, match="output width 1 does not match target width 3"):
        Model.from_parameters(spec, [1, -1, 0.5], ["a", "b", "c"])


def create_linear_member(parameters, loss="squared_error", weight=1.0):
    """A network of one input: `parameters` holds the slopes, then the intercepts."""
    spec = NetworkSpec.from_widths([1, len(parameters) // 2], "relu", loss, dtype="float64")
    return Member(spec, np.array(parameters, float), weight)


def create_regressor(members, column=Column("x"), intervals=None, **encoding_fields):  # noqa: B008
    schema = Schema((column, Column("y", "target")), Target(("y",), "regression"))
    encoding = Encoding((Numeric(fill=0),), **encoding_fields)
    return Model(schema, encoding, members, backend="numpy", intervals=intervals)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_members_are_weighted_and_overflow_is_an_error(backend):
    members = [create_linear_member([1, 0], weight=3), create_linear_member([5, 4])]
    model = create_regressor(members)
    model.backend = backend
    np.testing.assert_allclose(model.predict([[0], [1]]), [1, 3])
    model = create_regressor([*members, create_linear_member([1e300, 0])])
    model.backend = backend
    with pytest.raises(InputError, match="too large for the network"):
        model.predict([[0], [1e100]])


def test_gaussian_ensemble_predicts_the_moments_of_the_mixture():
    members = [create_linear_member([0, 0, mean, np.log(7)], "gaussian") for mean in (-2, 4)]
    model = create_regressor(members, target_center=(100,), target_scale=(10,))
    np.testing.assert_allclose(model.predict([[0]]), [110])
    np.testing.assert_allclose(model.predict_std([[0]]), [10 * np.sqrt(7 + 3**2)])


def test_each_quantile_is_predicted_in_the_units_of_the_target():
    member = create_linear_member([1, 1, 1, -1, 0, 2], LossSpec("quantile", (0.1, 0.5, 0.9)))
    model = create_regressor([member], target_center=(100,), target_scale=(10,), target_minimum=95)
    np.testing.assert_allclose(model.predict([[0], [1]]), [[95, 100, 120], [100, 110, 130]])
    assert model.decoder.output_names == ["y_q0.1", "y_q0.5", "y_q0.9"]
    with pytest.raises(InputError, match='loss="gaussian"'):
        model.predict_std([[0]])


def test_interval_uses_the_conformal_quantile_and_the_error_scale(tmp_path):
    error_scale = create_linear_member([np.log(2), 0], "poisson")  # 2 ** x
    intervals = Intervals([error_scale], np.arange(1.0, 10)[:, None])
    members = [create_linear_member([10, 0])]
    create_regressor(members, intervals=intervals, target_minimum=-3).save(tmp_path / "model")
    model = mlp_accel.load(tmp_path / "model", backend="numpy")
    np.testing.assert_allclose(model.predict_interval([[0], [2]], 0.7), [[-3, 7], [-3, 48]])
    np.testing.assert_allclose(model.predict_interval([[2]], coverage=0.11), [[12, 28]])
    np.testing.assert_allclose(model.predict_interval([[1]]), [[-3, 28]])
    with pytest.raises(InputError, match="at least 19 validation rows, but the model has 9"):
        model.predict_interval([[0]], coverage=0.95)
    with pytest.raises(InputError, match="`coverage` must be"):
        model.predict_interval([[0]], coverage=90)
    with pytest.raises(InputError, match="no prediction intervals"):
        create_regressor(members).predict_interval([[0]])


@pytest.mark.parametrize(
    ("values", "should_warn"),
    [
        (np.linspace(2.7, 6.3, 50), True),  # kilograms for grams
        (np.linspace(27_000, 63_000, 50), True),
        ([*np.full(40, np.nan), *np.full(10, 27_000)], True),
        ([27_000], True),
        ([7500], False),
        ([*np.linspace(2500, 6500, 49), 1e6], False),
    ],
)
def test_column_far_outside_its_training_range_warns(values, should_warn):
    column = Column("mass", origin=4000, minimum=2700, maximum=6300)
    model = create_regressor([create_linear_member([1, 0])], column)
    with warnings.catch_warnings(record=True, action="always") as records:
        model.predict({"mass": values})
    assert len(records) == should_warn
    for record in records:
        assert "'mass' is far outside its training range of 2700 to 6300" in str(record.message)
        assert record.filename == __file__


def test_predict_memory_is_independent_of_rows_times_classes():
    spec = NetworkSpec.from_widths([1, 2000], "relu", "softmax")
    model = Model.from_parameters(spec, np.linspace(0, 1, spec.parameter_count))
    model.backend, features = "numpy", np.ones((10_000, 1), np.float32)
    tracemalloc.start()
    try:
        predicted = model.predict(features)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert predicted.tolist() == [1999] * 10_000
    assert peak_bytes < 10_000 * 2000 * 4 / 2


@pytest.mark.parametrize(
    ("loss", "output_width", "target"),
    [
        ("poisson", 1, Target(("y",), "regression")),
        ("gaussian", 2, Target(("y",), "regression")),
        (LossSpec("quantile", (0.2, 0.8)), 2, Target(("y",), "regression")),
        ("softmax", 3, Target(("y",), "classification", (0, 1, 2))),
        ("sigmoid", 3, Target(("y",), "classification", (0, 1, 2))),
        ("sigmoid", 1, Target(("y",), "classification", (0, 1))),
    ],
)
def test_input_gradient_matches_finite_differences(loss, output_width, target):
    features = (
        Numeric(50, 0.1, 0, edges=(40, 47, 60), knots=(35, 50, 55), knot_values=(0, 1, 3)),
        Numeric(0, 2, periods=(7, 0.5)),
    )
    encoding = Encoding(features, soft_limit=3, bin_height=1)
    if target.task == "regression":
        encoding = replace(encoding, target_center=(5,), target_scale=(30,), target_minimum=6)
    random = np.random.RandomState(0)
    specs = [
        NetworkSpec.from_widths([9, units, output_width], "tanh", loss, dtype="float64")
        for units in (3, 5)
    ]
    members = [Member(x, random.normal(0, 0.5, x.parameter_count), random.rand()) for x in specs]
    schema = Schema((Column("a", origin=1000), Column("b"), Column("y", "target")), target)
    model = Model(schema, encoding, members, backend="numpy")
    predict = model.predict_proba if model.classes else model.predict
    points = random.normal([1050, 0], [12, 1], (30, 2))
    differences = [predict(points + step) - predict(points - step) for step in 1e-6 * np.eye(2)]
    expected = np.stack(differences, axis=-1) / 2e-6
    np.testing.assert_allclose(
        model.input_gradient(points), expected, rtol=1e-4, atol=1e-6, strict=True
    )


def test_input_gradient_is_zero_for_categories_and_missing_values(regressor, people):
    gradients = dict(zip(regressor.columns, regressor.input_gradient(people).T, strict=True))
    assert not gradients["town"].any()
    np.testing.assert_array_equal(gradients["height"] == 0, people["height"].is_nan())
    assert gradients["age"].mean() == pytest.approx(400, rel=0.3)


def test_unknown_keyword_suggests_the_nearest(regressor, people):
    with pytest.raises(InputError, match="did you mean 'separator'"):
        regressor.predict(people, sep=";")
