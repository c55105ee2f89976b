import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import mlp_accel
from mlp_accel import DivergenceError
from mlp_accel.tabular import encoded_data
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.options import Options
from mlp_accel.tabular.trainer import TabularTrainer

SMALL_RECIPE = {"layers": 8, "epochs": 3}


def test_wdbc_preset_reaches_its_published_scores():
    model = mlp_accel.train("wdbc", preset="wdbc")
    summary = model.summary
    assert (model.spec.widths, summary["iterations"]) == ((30, 50, 50, 2), 15_000)
    assert (summary["train"]["rows"], summary["validation"]["rows"]) == (469, 100)
    assert summary["validation"]["accuracy"] >= 0.95
    assert summary["train"]["loss"] == pytest.approx(0.09, abs=0.02)
    # The engine and the summary compute this loss independently.
    (history,) = model.histories
    assert history.validation_loss[-1] == pytest.approx(summary["validation"]["loss"], rel=1e-4)


def test_wine_preset_reaches_its_published_scores():
    model = mlp_accel.train("wine", preset="wine")
    assert (model.spec.widths, model.spec.loss.name) == ((13, 50, 30, 3), "sigmoid")
    assert model.summary["validation"]["accuracy"] >= 0.94
    loss = model.summary["validation"]["loss"]
    assert model.histories[0].validation_loss[-1] == pytest.approx(loss, rel=1e-3)
    assert model.predict("wine", threshold=0.5).sum(axis=0) == pytest.approx([59, 71, 48], abs=2)


def test_settings_override_a_preset():
    model = mlp_accel.train("wine", preset="wine", layers=[4, 4, 4], epochs=2, batch_size=71)
    assert [block.activation for block in model.spec.blocks] == ["tanh", "relu", "relu", "identity"]
    assert model.summary["iterations"] == 4


def test_default_recipe_is_at_least_as_accurate_as_boosted_trees():
    features, labels = make_friedman1(1500, noise=1, random_state=0)
    train, test = np.s_[:1000], np.s_[1000:]
    trees = HistGradientBoostingRegressor().fit(features[train], labels[train])
    model = mlp_accel.train(features[train], labels[train])
    assert model.evaluate(features[test], labels[test])["r2"] > trees.score(
        features[test], labels[test]
    )
    features, labels = load_digits(n_class=4, return_X_y=True)
    trees = HistGradientBoostingClassifier().fit(features[::2], labels[::2])
    scores = mlp_accel.train(features[::2], labels[::2]).evaluate(features[1::2], labels[1::2])
    assert scores["accuracy"] >= trees.score(features[1::2], labels[1::2])


def test_model_file_is_determined_by_the_seed(people, tmp_path):
    def train_and_read_file(**settings):
        mlp_accel.train(people, target="plan", **SMALL_RECIPE, **settings).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    assert (
        train_and_read_file(seed=3)
        == train_and_read_file(seed=3, threads=1)
        != train_and_read_file(seed=4)
    )


def test_backends_agree(people, backend):
    settings = {**SMALL_RECIPE, "target": "plan", "dtype": "float64"}
    model = mlp_accel.train(people, backend=backend.name, **settings)
    reference = mlp_accel.train(people, backend="numpy", **settings)
    assert model.summary["backend"] == backend.name
    np.testing.assert_allclose(model.networks, reference.networks, atol=1e-7)


def test_patience_stops_and_restores_the_best_epoch():
    random = np.random.RandomState(0)
    features, labels = random.normal(size=(300, 20)), random.randint(2, size=300)
    model = mlp_accel.train(features, labels, models=1, epochs=500, patience=3)
    losses = model.histories[0].validation_loss
    assert len(losses) == np.argmin(losses) + 5
    assert model.summary["validation"]["loss"] == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("models", [1, 2])
def test_streamed_encoding_gives_identical_networks(people, monkeypatch, models):
    settings = {
        **SMALL_RECIPE,
        "target": "plan",
        "models": models,
        "batch_size": 16,
        "input_shrinkage": 0.5,
    }
    resident = mlp_accel.train(people, **settings)
    monkeypatch.setattr(encoded_data, "MAX_ENCODED_BYTES", 0)
    monkeypatch.setattr(encoded_data, "CHUNK_VALUES", 50 * resident.spec.input_width)
    streamed = mlp_accel.train(people, **settings)
    np.testing.assert_array_equal(streamed.networks, resident.networks)
    assert streamed.histories[0].validation_loss == pytest.approx(
        resident.histories[0].validation_loss, rel=1e-5
    )


def test_calibration_removes_the_underconfidence_of_label_smoothing():
    """Smoothing alone would keep the probabilities below 0.94."""
    random = np.random.RandomState(0)
    labels = np.arange(900) % 3
    features = 4 * np.eye(3)[labels] + random.normal(size=(900, 3))
    settings = {"layers": 16, "epochs": 20, "label_smoothing": 0.1}
    smoothed = mlp_accel.train(features, labels, **settings)
    assert smoothed.histories[0].loss[-1] > 0.25
    assert smoothed.predict_proba(features).max(axis=1).mean() > 0.98
    uncorrected = mlp_accel.train(features, labels, validation=0, **settings)
    assert uncorrected.predict_proba(features).max(axis=1).mean() < 0.94


def test_input_shrinkage_is_selected_when_most_columns_are_noise():
    features = np.random.RandomState(0).normal(size=(1000, 20))
    labels = (features[:, 0] > 0.3) ^ (features[:, 1] > 0)
    model = mlp_accel.train(features, labels, layers=16, models=1)
    assert model.summary["options"]["input_shrinkage"] > 0
    assert model.summary["validation"]["accuracy"] > 0.95


def test_tiny_tables_and_rare_classes_are_learned():
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert mlp_accel.train(corners, [0, 1, 1, 0]).predict(corners).tolist() == [0, 1, 1, 0]
    assert mlp_accel.train([[0.0], [1.0]], ["a", "b"]).predict([[0.1]]).tolist() == ["a"]
    assert mlp_accel.train([[1.0]], [2.5], task="regression").predict([[1]]) == pytest.approx(2.5)
    labels = np.repeat(["common", "rare", "unique"], [57, 2, 1])
    features = np.repeat([0.0, 5, -5], [57, 2, 1]) + np.random.RandomState(0).rand(60)
    assert mlp_accel.train(features, labels).predict(features).tolist() == labels.tolist()


@pytest.mark.parametrize("is_text", [True, False])
def test_thousands_of_levels_keep_their_signal(is_text):
    random = np.random.RandomState(0)
    codes, x = random.randint(1500, size=10_000), random.normal(size=10_000)
    y = 2 * random.normal(size=1500)[codes] + x + random.normal(0, 0.5, 10_000)
    table = pl.DataFrame(
        {"x": x, "shop": np.char.add("s", codes.astype(str)) if is_text else codes}
    )
    model = mlp_accel.train(table[:8000], y[:8000], layers=32, epochs=10, models=2)
    assert model.spec.input.output_width < 20
    rmse = model.evaluate(table[8000:], y[8000:])["rmse"]
    assert rmse < 0.9  # 2.06 without the column
    assert model.summary["validation"]["rmse"] > 0.95 * rmse


def test_many_levels_do_not_leak_the_label():
    random = np.random.RandomState(0)
    table = pl.DataFrame({"x": random.rand(3000), "shop": random.randint(800, size=3000)})
    labels = random.randint(2, size=3000)
    model = mlp_accel.train(table, labels, categorical="shop", layers=32, epochs=20)
    assert model.summary["validation"]["accuracy"] < 0.54


def test_a_smooth_function_of_repeated_values_is_not_a_code():
    random = np.random.RandomState(0)
    ages = random.randint(18, 90, size=(3000, 1))
    labels = np.sin(ages[:, 0] / 20) + random.normal(0, 0.3, 3000)
    assert not mlp_accel.train(ages, labels, **SMALL_RECIPE).encoding.features[0].levels


def test_without_embeddings_many_categories_get_a_bounded_number_of_inputs():
    codes = np.arange(30_000) % 10_000
    table = pl.DataFrame({"shop": codes.astype(str), "label": codes % 2})
    model = mlp_accel.train(
        table, categorical="shop", models=1, layers=4, epochs=1, embeddings=False
    )
    assert model.spec.input_width <= 1100
    assert len(model.schema.features[0].categories) <= 1100


def test_multiple_targets_and_counts_are_learned():
    features = np.random.RandomState(0).normal(size=(400, 2))
    settings = {"layers": 16, "epochs": 40, "models": 2}
    indicators = (features > 0).astype(int)
    assert (
        mlp_accel.train(features, indicators, **settings).predict(features) == indicators
    ).mean() > 0.95
    targets = features * [1, 1000]
    assert mlp_accel.train(features, targets, **settings).evaluate(features, targets)["r2"] > 0.95
    counts = np.round(np.exp(features[:, 0]) * 10)
    model = mlp_accel.train(features, counts, loss="poisson", **settings)
    assert model.predict(features).min() > 0
    assert model.evaluate(features, counts)["r2"] > 0.8


def test_predictions_on_a_row_subset_match_the_model(people):
    dataset = pickle.loads(pickle.dumps(read_dataset(people.drop("spend"))))
    tabular = TabularTrainer(dataset, Options(**SMALL_RECIPE), row_indices=np.arange(300))
    trainers = [trainer.fit() for trainer in tabular.create_trainers()]
    expected = tabular.build_model(trainers).predict_proba(people[300:])
    assert tabular.predict_rows(trainers, np.arange(300, 400)) == pytest.approx(expected, abs=1e-5)


def test_divergence_is_an_error(people):
    with pytest.raises(DivergenceError, match=r"learning.rate"):
        mlp_accel.train(people, target="spend", optimizer="sgd", learning_rate=1e6)


def test_label_smoothing_does_not_inflate_a_rare_class():
    random = np.random.RandomState(0)
    features = random.normal(size=(4000, 3))
    odds = np.exp(np.c_[np.zeros(4000), features[:, 0], features[:, 1] - 4.5])
    expected = odds / odds.sum(axis=1, keepdims=True)
    labels = (random.rand(4000, 1) > expected.cumsum(axis=1)).sum(axis=1)
    for validation in (None, 0):
        model = mlp_accel.train(
            features, labels, layers=16, epochs=10, label_smoothing=0.2, validation=validation
        )
        actual = model.predict_proba(features).mean(axis=0)
        assert actual == pytest.approx(np.bincount(labels) / 4000, rel=0.25)


@pytest.mark.parametrize("spread", [0.4, 1.6])
def test_positive_skewed_target_gets_no_negative_predictions(spread):
    random = np.random.RandomState(0)
    features = random.normal(size=(1500, 2))
    expected = np.exp(spread * features[:, 0])
    labels = expected * random.lognormal(sigma=0.2, size=1500)
    model = mlp_accel.train(features, labels, layers=32, epochs=30, models=2)
    assert np.median(abs(model.predict(features) / expected - 1)) < 0.1
    assert model.predict(features * 3).min() >= 0


@pytest.mark.parametrize("outlier_count", [1, 20])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_extreme_cells_do_not_erase_their_column(outlier_count, is_sparse):
    random = np.random.RandomState(0)
    features = random.normal(size=(1000, 3))
    features[:, 0] *= random.rand(1000) < (0.2 if is_sparse else 1)
    labels = features[:, 0].copy()
    features[:outlier_count, 0] = 99999
    model = mlp_accel.train(features, labels, layers=32, epochs=20, models=1, bins=0)
    assert model.evaluate(features[20:], labels[20:])["r2"] > 0.8


def test_excluded_rows_and_columns_are_logged(people, caplog):
    table = people.with_columns(plan=pl.when(pl.col("id") >= 3).then("plan"), site=pl.lit("a"))
    mlp_accel.train(table, target="plan", ignore="spend", **SMALL_RECIPE)
    assert "3 row(s) with no label" in caplog.text
    assert "2 column(s): 'id' (identifier), 'site' (constant)" in caplog.text


@pytest.mark.parametrize(
    ("class_weight", "expected"), [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25), ("0=3", 1 / 28)]
)
def test_class_weights_shift_the_probabilities(class_weight, expected):
    features, labels = np.random.RandomState(0).normal(size=(1000, 1)), np.arange(1000) % 10 == 0
    model = mlp_accel.train(features, labels * 1, class_weight=class_weight, layers=8, epochs=10)
    assert model.predict_proba(features)[:, 1].mean() == pytest.approx(expected, rel=0.15)


WITHOUT_POLARS = """
import sys
sys.modules["polars"] = None
import numpy as np
from mlp_accel.tabular.arrays import fit_arrays
features = np.random.RandomState(0).normal(size=(300, 3))
fitted = fit_arrays(features, features[:, 0] > 0, "classification", "numpy", layers=8, epochs=20)
print(fitted.summary["validation"]["accuracy"])
"""


def test_default_recipe_runs_on_arrays_without_polars():
    assert float(subprocess.check_output([sys.executable, "-c", WITHOUT_POLARS])) > 0.9
