"""The regression losses and the prediction intervals of `train`."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn import metrics

import mlp_accel

SMALL_RECIPE = {"layers": (16, 16), "epochs": 15, "models": 2, "backend": "numpy"}


def create_heteroscedastic_rows(row_count, seed=0):
    """The mean depends on the first column, and the noise on the second."""
    random = np.random.RandomState(seed)
    features = random.uniform(-1, 1, (row_count, 3))
    means, deviations = 100 + 20 * features[:, 0], 3 * np.exp(features[:, 1])
    return features, random.normal(means, deviations), means, deviations


@pytest.mark.parametrize("loss", ["huber", "mae", "gamma", "poisson", "gaussian", "quantile"])
def test_each_loss_learns_and_is_reported_as_trained(loss):
    features, labels, means, _ = create_heteroscedastic_rows(1000)
    model = mlp_accel.train(features, labels, loss=loss, **SMALL_RECIPE | {"models": 1})
    assert metrics.r2_score(means, model.predict(features)) > 0.9
    validation, baseline = model.summary["validation"], model.summary["baseline"]
    assert validation["loss"] == pytest.approx(min(model.histories[0].validation_loss), rel=0.01)
    assert validation["loss"] < baseline["loss"]
    assert baseline["rmse"] == pytest.approx(labels.std(), rel=0.1)


def test_several_quantiles_are_predicted():
    features, labels, means, deviations = create_heteroscedastic_rows(3000)
    model = mlp_accel.train(features, labels, loss="quantile", quantiles=(0.1, 0.9), **SMALL_RECIPE)
    expected = norm.ppf([0.1, 0.9], means[:, None], deviations[:, None])
    assert abs(model.predict(features) - expected).mean() < 1


@pytest.mark.parametrize("models", [1, 2])
def test_intervals_cover_new_rows_and_widen_with_the_error(models, tmp_path):
    features, labels, _, _ = create_heteroscedastic_rows(4000)
    mlp_accel.train(features, labels, **SMALL_RECIPE | {"models": models}).save(tmp_path / "model")
    model = mlp_accel.load(tmp_path / "model")
    features, labels, _, _ = create_heteroscedastic_rows(5000, seed=1)
    is_noisy = features[:, 1] > 0
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(features, coverage).T
        is_covered = (lower <= labels) & (labels <= upper)
        assert is_covered.mean() == pytest.approx(coverage, abs=0.04)
        assert is_covered[is_noisy].mean() == pytest.approx(coverage, abs=0.06)
        assert (upper - lower)[is_noisy].mean() > 2 * (upper - lower)[~is_noisy].mean()


def test_each_target_has_its_own_interval():
    features, labels, means, _ = create_heteroscedastic_rows(2000)
    targets = np.column_stack([labels, 1000 * (2 * means - labels)])
    model = mlp_accel.train(features[:1000], targets[:1000], **SMALL_RECIPE)
    lower, upper = np.moveaxis(model.predict_interval(features[1000:], 0.8), -1, 0)
    is_covered = (lower <= targets[1000:]) & (targets[1000:] <= upper)
    assert is_covered.mean(axis=0) == pytest.approx([0.8, 0.8], abs=0.06)


def test_skewed_target_far_from_zero_is_learned():
    features = np.random.RandomState(0).uniform(-1, 1, (1000, 1))
    labels = 10_000 + np.exp(6 * features[:, 0])
    assert mlp_accel.train(features, labels, **SMALL_RECIPE).evaluate(features, labels)["r2"] > 0.9


def test_negative_labels_can_be_scored_by_a_poisson_model():
    features = np.random.RandomState(0).normal(size=(300, 1))
    labels = np.exp(2 * features[:, 0])
    model = mlp_accel.train(features, labels, **SMALL_RECIPE)
    assert model.summary["options"]["loss"] == "poisson"
    assert np.isfinite(model.evaluate(features, labels - 1)["loss"])


def test_only_the_non_negative_one_of_several_targets_is_bounded(tmp_path):
    import onnxruntime

    features = np.random.RandomState(0).normal(size=(300, 1)).astype(np.float32)
    labels = np.c_[features, np.exp(features)]
    settings = {"layers": (), "embeddings": False, "epochs": 20, "models": 1, "backend": "numpy"}
    mlp_accel.train(features, labels, learning_rate=0.1, **settings).save(tmp_path / "model")
    model = mlp_accel.load(tmp_path / "model", backend="numpy")
    predictions = model.predict(features)
    assert predictions[:, 0].min() < -1 and predictions[:, 1].min() == 0
    lower = model.predict_interval(features)[..., 0]
    assert lower[:, 0].min() < -1 and lower[:, 1].min() == 0
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"input": features})[0], predictions, atol=1e-4)
