"""Files and pickles written by earlier releases load, predict and resume as they did."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlp_accel

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
TABLE_PATH = FIXTURES / "inputs.csv"
FORMAT2_FIXTURES = FIXTURES.with_name("format2")
EXPECTED = dict(np.load(FIXTURES / "expected.npz"))
INPUTS = dict(np.load(FIXTURES / "inputs.npz"))
X = INPUTS["X"]


def load_pickle(stem):
    return pickle.loads((FIXTURES / f"{stem}.pkl").read_bytes())


def assert_matches(actual, key):
    expected = EXPECTED[key]
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_predicts_as_released(model, data, stem):
    assert_matches(model.predict(data), f"{stem}.predict")
    if f"{stem}.predict_proba" in EXPECTED:
        assert_matches(model.predict_proba(data), f"{stem}.predict_proba")


@pytest.mark.parametrize(
    "name",
    [
        "classification.safetensors",
        "regression.safetensors",
        "multilabel.safetensors",
        "poisson.safetensors",
        "binary.json",
        "estimator.safetensors",
    ],
)
def test_model_file_predicts_as_released(name, tmp_path):
    stem = Path(name).stem
    data = X if stem == "estimator" else TABLE_PATH
    model = mlp_accel.load(FIXTURES / name, backend="numpy")
    assert_predicts_as_released(model, data, stem)
    model.save(tmp_path / name)
    assert_predicts_as_released(mlp_accel.load(tmp_path / name, backend="numpy"), data, stem)


def test_json_model_with_dates_predicts_as_released():
    model = mlp_accel.load(FIXTURES / "mixed_regression.json", backend="numpy")
    rows = {"age": [30, None], "town": ["Bath", "Derry"], "joined": ["2022-03-04", "2023-11-20"]}
    np.testing.assert_allclose(model.predict(rows), [586.839, 578.279], rtol=1e-5)


def test_histories_and_summary_are_preserved():
    document = json.loads((FIXTURES / "binary.json").read_text())
    model = mlp_accel.load(FIXTURES / "binary.json")
    assert model.summary == document["summary"]
    (history,), (expected,) = model.histories, document["histories"]
    assert {name: getattr(history, name) for name in expected} == expected


def test_format1_checksum_is_verified(tmp_path):
    document = json.loads((FIXTURES / "binary.json").read_text())
    document["tensors"]["network.0.layer.1.biases"][0] += 1
    (tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(mlp_accel.InputError, match="corrupt"):
        mlp_accel.load(tmp_path / "edited.json")


@pytest.mark.parametrize(("stem", "data"), [("model", TABLE_PATH), ("model_array", X)])
def test_pickled_model_predicts_as_released(stem, data):
    model = load_pickle(stem)
    model.backend = "numpy"
    assert_predicts_as_released(model, data, stem)
    assert len(model.histories) == len(model.members) == model.summary["models"]


def test_pickled_network_predicts_and_resumes_as_released():
    network = pickle.loads(pickle.dumps(load_pickle("network")))
    assert_predicts_as_released(network, X, "network")
    random = np.random.RandomState(0)  # the release drew the dropout seed, then the row order
    random.randint(2**32, dtype=np.uint32)
    order = random.permutation(len(X))
    network.fit(X[order], INPUTS["labels"][order], epochs=1, seed=0, shuffle=False)
    assert_predicts_as_released(network, X, "network.resumed")


def test_pickled_layers_predict_and_keep_their_backward_state():
    for name, network in load_pickle("networks").items():
        released_gradient = network.layers[0].grads[0].copy()
        gradient = network.layers[-1].backward()
        for layer in reversed(network.layers[:-1]):
            gradient = layer.backward(gradient)
        np.testing.assert_allclose(network.layers[0].grads[0], released_gradient)
        assert_predicts_as_released(network, X, f"networks.{name}")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("repickle", [False, True])
@pytest.mark.parametrize(
    ("stem", "method", "targets"),
    [
        ("classifier_partial_fit", "partial_fit", "string_labels"),
        ("regressor_partial_fit", "partial_fit", "targets"),
        ("classifier_warm_start", "fit", "labels"),
    ],
)
def test_pickled_estimator_resumes_as_released(stem, method, targets, repickle):
    estimator = load_pickle(stem).set_params(backend="numpy")
    if repickle:
        estimator = pickle.loads(pickle.dumps(estimator))
    assert_predicts_as_released(estimator, X, stem)
    getattr(estimator, method)(X, INPUTS[targets])
    assert_matches(estimator.loss_curve_, f"{stem}.resumed.loss_curve_")
    for attribute in ("coefs_", "intercepts_"):
        for index, array in enumerate(getattr(estimator, attribute)):
            assert_matches(array, f"{stem}.resumed.{attribute}.{index}")


def test_pickled_lbfgs_estimator_and_search_predict_as_released():
    assert_predicts_as_released(load_pickle("classifier_lbfgs"), X, "classifier_lbfgs")
    search = load_pickle("search")
    assert_predicts_as_released(search, X, "search")
    assert_matches(search.cv_results_["mean_test_score"], "search.mean_test_score")
    assert search.score(X, INPUTS["labels"]) == np.mean(search.predict(X) == INPUTS["labels"])
    assert search.get_params()["estimator__max_iter"] == 4


def test_pickled_settings_and_history_equal_the_released_values():
    assert load_pickle("optimizer") == mlp_accel.Optimizer("sgd", momentum=0.8, nesterov=True)
    stopping = mlp_accel.Stopping(patience=3, tolerance=0.01, monitor="validation_accuracy")
    assert load_pickle("stopping") == stopping
    history = load_pickle("history")
    for key in EXPECTED:
        if key.startswith("history."):
            assert_matches(getattr(history, key.removeprefix("history.")), key)


def test_pickles_load_in_a_process_that_has_not_imported_the_package():
    script = "import pickle, sys\nfor path in sys.argv[1:]: pickle.load(open(path, 'rb'))"
    subprocess.run([sys.executable, "-c", script, *sorted(FIXTURES.glob("*.pkl"))], check=True)


def test_format2_files_and_pickles_predict_as_recorded():
    objects = pickle.loads((FORMAT2_FIXTURES / "objects.pkl").read_bytes())
    expected = dict(np.load(FORMAT2_FIXTURES / "expected.npz"))

    def assert_equals_recorded(actual, key):
        np.testing.assert_allclose(actual, expected[key], rtol=1e-4, atol=1e-6)

    for model in mlp_accel.load(FORMAT2_FIXTURES / "regression.safetensors"), objects["model"]:
        model.backend = "numpy"
        assert_equals_recorded(model.predict(TABLE_PATH), "regression.predict")
        assert_equals_recorded(model.predict_interval(TABLE_PATH), "regression.predict_interval")
    for network in mlp_accel.load(FORMAT2_FIXTURES / "network.json", "numpy"), objects["network"]:
        assert_equals_recorded(network.predict(X), "network.predict")
    estimator = objects["estimator"].partial_fit(X, INPUTS["targets"])
    assert_equals_recorded(estimator.predict(X), "estimator.resumed.predict")


def test_unknown_submodule_is_still_an_import_error():
    with pytest.raises(ModuleNotFoundError):
        import mlp_accel.layers.convolution  # noqa: F401
