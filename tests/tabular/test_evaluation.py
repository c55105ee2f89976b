"""`Model.evaluate` and `Model.permutation_importance`, against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import mlp_accel
from mlp_accel import InputError
from mlp_accel.tabular.score_curves import find_min_cost_threshold, split_scores

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(300, 2)).round(1)  # rounded, so that scores have ties
SIGNAL = 2 * X[:, 0] + RANDOM.normal(size=300)
WEIGHTS = RANDOM.choice([0, 0.5, 1, 4], 300)
TABLE = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "w": WEIGHTS})


def train_model(y, table=TABLE):
    return mlp_accel.train(table, y, ignore="w", layers=8, epochs=20, models=2, backend="numpy")


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize(("rare", "common"), [("yes", "no"), ("fraud", "ok")])
def test_two_class_report(weight, threshold, rare, common):
    y = np.where(SIGNAL > 2, rare, common)
    model, weights = train_model(y), WEIGHTS if weight else None
    report = model.evaluate(TABLE, y, weight=weight, threshold=threshold)
    predicted = model.predict(TABLE, threshold)
    scores = model.predict_proba(TABLE)[:, model.classes.index(rare)]
    options = {"pos_label": rare, "sample_weight": weights}
    expected = {
        "positive_precision": metrics.precision_score(y, predicted, **options),
        "positive_recall": metrics.recall_score(y, predicted, **options),
        "positive_f1": metrics.f1_score(y, predicted, **options),
        "average_precision": metrics.average_precision_score(y, scores, **options),
        "roc_auc": metrics.roc_auc_score(y == rare, scores, sample_weight=weights),
        "accuracy": metrics.accuracy_score(y, predicted, sample_weight=weights),
        "f1": metrics.f1_score(y, predicted, average="macro", sample_weight=weights),
        "loss": metrics.log_loss(y == rare, scores, sample_weight=weights),
    }
    assert {key: report[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert report["positive_class"] == rare
    confusion = metrics.confusion_matrix(y, predicted, sample_weight=weights)
    np.testing.assert_allclose(report["confusion_matrix"], confusion)
    if threshold is None and weight is None:
        for key in "positive_precision", "positive_recall":
            assert model.summary["train"][key] == report[key]


@pytest.mark.parametrize("positive", [0, "1"])
def test_best_threshold_has_the_lowest_cost_of_all(positive):
    y = (SIGNAL > 1).astype(int)
    model = train_model(y)
    report = model.evaluate(TABLE, y, weight="w", costs=(1, 6), positive=positive)
    scores, row_costs = model.predict_proba(TABLE)[:, 1], np.where(y == int(positive), 6, 1)

    def compute_cost(threshold):
        return np.average(row_costs * ((scores > threshold) != y), weights=WEIGHTS)

    assert report["cost"] == pytest.approx(compute_cost(0.5))
    assert report["best_cost"] == pytest.approx(compute_cost(report["best_threshold"]))
    assert report["best_cost"] == pytest.approx(min(map(compute_cost, [0, *scores])))


def test_threshold_separates_adjacent_floats():
    scores = np.array([0, 0.3, np.nextafter(np.float32(0.3), 1), 1], np.float32)
    is_positive = np.array([False, False, True, True])
    threshold = find_min_cost_threshold(*split_scores(scores, is_positive, None), 1, 1)
    assert (scores > threshold).tolist() == is_positive.tolist()


def test_weighted_regression_report():
    model = train_model(SIGNAL)
    report, predicted = model.evaluate(TABLE, SIGNAL, weight="w"), model.predict(TABLE)
    for key, function in [
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ]:
        assert report[key] == pytest.approx(function(SIGNAL, predicted, sample_weight=WEIGHTS))
    with pytest.raises(InputError, match="all zero"):
        model.evaluate(TABLE.with_columns(w=0), SIGNAL, weight="w")


@pytest.mark.parametrize(
    ("class_count", "keywords", "message"),
    [
        (3, {"threshold": 0.3}, "`threshold` requires a model of two classes"),
        (3, {"costs": (1, 2)}, "`costs` requires"),
        (2, {"costs": 3}, "false positive and of a false negative"),
        (2, {"costs": (1, -1)}, "`costs` must be > 0"),
        (2, {"positive": 7}, "`positive` must be 0 or 1"),
    ],
)
def test_invalid_arguments(class_count, keywords, message):
    y = np.arange(300) % class_count
    with pytest.raises(InputError, match=message):
        train_model(y).evaluate(TABLE, y, **keywords)


def test_importance_matches_shuffling_each_original_column():
    color = RANDOM.choice(["red", "green", "blue"], 300)
    table, y = TABLE.with_columns(color=color), SIGNAL + 2 * (color == "red")
    model, original = train_model(y, table), table.clone()
    report = model.permutation_importance(table, y, repeats=30)
    assert list(report["importance"]) == ["a", "color", "b"]
    assert report["score"] == model.evaluate(table, y)["rmse"]
    assert table.equals(original)
    for name, entry in report["importance"].items():
        shuffled = (table.with_columns(pl.col(name).shuffle(seed)) for seed in range(30))
        errors = [metrics.root_mean_squared_error(y, model.predict(each)) for each in shuffled]
        assert entry["mean"] == pytest.approx(np.mean(errors) - report["score"], abs=entry["std"])
    assert model.permutation_importance(table, y, metric="r2")["importance"]["a"]["mean"] > 0.5
    with pytest.raises(InputError, match="does not apply"):
        model.permutation_importance(table, y, metric="accuracy")
