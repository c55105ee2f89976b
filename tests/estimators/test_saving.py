import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import mlp_accel
from mlp_accel import MLPClassifier, MLPRegressor

X = np.random.RandomState(0).normal(size=(60, 4))
CASES = {
    "binary": (MLPClassifier, {}, np.where(X[:, 0] > 0, "yes", "no")),
    "booleans": (MLPClassifier, {}, X[:, 0] > 0),
    "multiclass": (MLPClassifier, {"activation": "logistic"}, X[:, :3].argmax(axis=1) * 5),
    "multi-label": (MLPClassifier, {"dropout": 0.2}, X[:, :2] > 0),
    "large integers": (MLPClassifier, {}, 2**62 + (X[:, 0] > 0)),
    "dates": (MLPClassifier, {}, np.datetime64("2024-01-01") + (X[:, 0] > 0).astype(int)),
    "quantiles": (MLPRegressor, {"loss": "quantile", "quantiles": (0.1, 0.9)}, X[:, :2]),
    "gaussian": (MLPRegressor, {"loss": "gaussian"}, X[:, 0]),
    "regression": (MLPRegressor, {"dtype": "float32"}, X[:, 0]),
    "multi-output": (MLPRegressor, {}, X[:, :3]),
    "poisson": (MLPRegressor, {"loss": "poisson"}, abs(X[:, 0])),
}


@pytest.mark.parametrize("name", ["model.safetensors", "model.json"])
@pytest.mark.parametrize("case", CASES)
def test_saved_model_matches_the_estimator(case, name, tmp_path):
    estimator_type, options, y = CASES[case]
    estimator = estimator_type(hidden_layer_sizes=5, max_iter=30, random_state=0, **options).fit(
        X, y
    )
    estimator.coefs_[0][0] += 1
    estimator.save(tmp_path / name)
    model = mlp_accel.load(tmp_path / name)
    if estimator_type is MLPClassifier:
        np.testing.assert_array_equal(model.predict(X), estimator.predict(X))
        assert y.ndim == 2 or model.predict(X).dtype.kind in (
            y.dtype.kind,
            "O" * (y.dtype.kind == "U"),
        )
        np.testing.assert_allclose(model.predict_proba(X), estimator.predict_proba(X))
    else:
        np.testing.assert_allclose(model.predict(X), estimator.predict(X), atol=1e-6)


def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=["y", "b", "c", "d"])
    estimator = MLPRegressor(max_iter=3).fit(frame, X[:, 0])
    estimator.save(tmp_path / "model")
    predicted = mlp_accel.load(tmp_path / "model").predict(frame.iloc[:, ::-1])
    np.testing.assert_allclose(predicted, estimator.predict(frame))


def test_unfitted_estimator_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError):
        MLPClassifier().save(tmp_path / "model")
