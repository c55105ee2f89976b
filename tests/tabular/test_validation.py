"""The reported validation score estimates the score on new rows."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import mlp_accel
from mlp_accel import InputError
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.trainer import TabularTrainer
from mlp_accel.tabular.training_rows import remove_training_copies

SMALL_RECIPE = {"layers": 8, "epochs": 3}
MEMORIZING_RECIPE = {"layers": 64, "epochs": 40, "keep_best": False, "dropout": 0}


def create_noise(row_count):
    """Labels that a network can memorize, but not predict."""
    random = np.random.RandomState(0)
    return random.normal(size=(row_count, 20)), random.randint(2, size=row_count)


@pytest.mark.parametrize(("models", "copy_count"), [(1, 1), (3, 1), (7, 1), (1, 3), (3, 3)])
def test_validation_rows_and_their_copies_are_not_trained_on(models, copy_count):
    features, labels = create_noise(300)
    order = np.random.RandomState(1).permutation(300 * copy_count) % 300
    model = mlp_accel.train(features[order], labels[order], models=models, **MEMORIZING_RECIPE)
    assert len(model.networks) == models
    assert model.summary["train"]["accuracy"] > 0.9
    assert model.summary["validation"]["accuracy"] < 0.65
    assert model.summary["split"]["copies"] == 300 * (copy_count - 1)


def test_a_small_grid_of_repeated_rows_is_learned_and_validated():
    features = np.random.RandomState(0).randint(2, size=(400, 4))
    model = mlp_accel.train(features, features[:, 0] ^ features[:, 1], layers=16, epochs=20)
    assert model.summary["validation"]["accuracy"] == 1


def test_nothing_is_fitted_on_holdout_rows(people):
    dataset = read_dataset(people.drop("plan"))
    options = Options(validation=0.25, **SMALL_RECIPE)
    problem = TabularTrainer(dataset, options).problem
    values = dataset.values.copy()
    values[problem.rows.holdout.row_indices] += 1
    other_encoding = TabularTrainer(replace(dataset, values=values), options).problem.encoding
    assert problem.encoding == other_encoding
    expected_center = people["spend"][problem.rows.training.row_indices].mean()
    assert problem.encoding.target_center == pytest.approx([expected_center])


@pytest.mark.parametrize("models", [1, 2])
def test_a_validation_table_is_scored_like_evaluate(people, models):
    training, validation = people[:300], people[300:].select(reversed(people.columns))
    model = mlp_accel.train(
        training, target="plan", validation=validation, models=models, **SMALL_RECIPE
    )
    assert model.summary["train"]["rows"] == 300
    assert model.summary["validation"]["loss"] == pytest.approx(model.evaluate(validation)["loss"])
    assert model.summary["split"]["method"] == "file"


def test_training_rows_in_a_validation_table_are_refused_or_left_out(people, caplog):
    for validation in people[:300], people[:300].reverse()[:50], people[250:]:
        with pytest.raises(InputError, match="also training rows"):
            mlp_accel.train(people[:300], target="plan", validation=validation)
    model = mlp_accel.train(people[:300], target="plan", validation=people[295:], **SMALL_RECIPE)
    assert model.summary["validation"]["rows"] == 100
    assert "5 of the 105 rows" in caplog.text


def test_baseline_is_the_score_of_a_constant_prediction(people, classifier, regressor):
    frequencies = people["plan"].value_counts()["count"].to_numpy() / len(people)
    assert classifier.summary["baseline"] == pytest.approx(
        {"rows": 400, "loss": -frequencies @ np.log(frequencies), "accuracy": frequencies.max()}
    )
    assert regressor.summary["baseline"]["rmse"] == pytest.approx(people["spend"].std(ddof=0))


def create_subjects(key_name):
    """Ten similar rows for each subject, whose label is random."""
    features, labels = create_noise(100)
    subjects = np.repeat(np.arange(100), 10)
    values = features[subjects] + np.random.RandomState(1).normal(0, 0.05, (1000, 20))
    return pl.DataFrame(values).with_columns(pl.Series(key_name, subjects), y=labels[subjects])


@pytest.mark.parametrize(
    ("key_name", "settings"),
    [("patient_id", {}), ("patient_id", {"validation": 0.4}), ("batch", {"group": "batch"})],
)
def test_groups_are_validated_on_new_groups(key_name, settings, caplog):
    recipe = MEMORIZING_RECIPE | {"epochs": 10} | settings
    summary = mlp_accel.train(create_subjects(key_name), target="y", **recipe).summary
    assert (summary["split"]["method"], summary["split"]["group"]) == ("group", key_name)
    assert summary["validation"]["accuracy"] < 0.7 < 0.95 < summary["train"]["accuracy"]
    assert ("by group" in caplog.text) == ("group" not in settings)


def test_a_random_split_can_be_requested():
    table = create_subjects("patient_id")
    summary = mlp_accel.train(table, target="y", split="random", layers=32, epochs=10).summary
    assert summary["split"]["method"] == "random"
    assert summary["validation"]["accuracy"] > 0.95


@pytest.mark.parametrize("settings", [{}, {"models": 1}, {"validation": 0.2, "models": 2}])
def test_latest_dates_are_validated_and_then_learned(settings):
    """The target jumps in the last fifth, which no earlier row reveals."""
    days, x = np.arange(1000) // 2, np.random.RandomState(0).normal(size=1000)
    table = pl.DataFrame(
        {"day": np.datetime64("2023-01-01") + days, "x": x, "y": x + 5 * (days >= 400)}
    )
    model = mlp_accel.train(table, target="y", layers=32, epochs=25, **settings)
    assert (model.summary["split"]["method"], model.summary["split"]["time"]) == ("time", "day")
    assert model.summary["validation"]["rows"] == 200
    assert model.summary["validation"]["rmse"] == pytest.approx(5, abs=0.5)
    assert model.evaluate(table[850:])["rmse"] < 1
    assert np.diff(model.predict_interval(table[850:])).mean() > 5


def test_rows_of_weight_zero_have_no_influence(people):
    table = people.drop("plan", "id").with_columns(w=pl.Series(np.arange(400) % 4 * 0.5))
    corrupt = table.with_columns(spend=pl.when(pl.col("w") > 0).then("spend").otherwise(-1e9))
    first, second = (
        mlp_accel.train(each, target="spend", weight="w", **SMALL_RECIPE)
        for each in (table, corrupt)
    )
    np.testing.assert_array_equal(first.networks, second.networks)
    assert "w" not in first.columns


@pytest.mark.parametrize("number_format", ["%.5f", "%.2f", "%.4g"])
@pytest.mark.parametrize("column_count", [3, 40])
def test_a_rounded_copy_of_the_training_table_is_refused(number_format, column_count):
    exact = np.random.RandomState(0).normal(size=(300, column_count))
    exact[:, 0] = exact[:, 0] * 3000 + 1e5
    exact[::7, 1] = np.nan
    rounded = np.char.mod(number_format, exact).astype(float)
    for training, validation in (exact, rounded), (rounded, exact):
        with pytest.raises(InputError, match="except for rounding"):
            mlp_accel.train(pl.DataFrame(training), validation=pl.DataFrame(validation))


@pytest.mark.parametrize("decimals", [1, 2, 3, 5])
@pytest.mark.parametrize("column_count", [1, 2, 10])
def test_new_rounded_rows_are_not_copies(decimals, column_count):
    values = np.random.RandomState(0).normal(size=(600, column_count))
    values[300:] = values[300:].round(decimals)
    training, validation = (
        read_dataset(rows, y=rows[:, 0] > 0) for rows in (values[:300], values[300:])
    )
    assert remove_training_copies(validation, training).row_count == 300
