"""Behavior of the estimators that scikit-learn's do not have."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, special
from sklearn import datasets, metrics
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

from mlp_accel import MLPClassifier, MLPRegressor
from mlp_accel.errors import DivergenceError, InputError

X, Y = datasets.load_wine(return_X_y=True)
X = scale(X)
TARGETS = X[:, 0] * X[:, 1]
WEIGHTS = np.random.RandomState(0).uniform(0.2, 3, len(Y))


def create_classifier(**options):
    defaults = {"hidden_layer_sizes": (6, 5), "max_iter": 5, "batch_size": 32, "random_state": 0}
    return MLPClassifier(**defaults | options)


def create_regressor(**options):
    defaults = {"hidden_layer_sizes": 6, "max_iter": 5, "batch_size": 32, "random_state": 0}
    return MLPRegressor(**defaults | options)


def flatten_parameters(estimator):
    return np.concatenate(estimator.coefs_ + estimator.intercepts_, axis=None)


def assert_same_model(first, second):
    np.testing.assert_allclose(
        flatten_parameters(first), flatten_parameters(second), rtol=1e-12, atol=1e-14
    )
    np.testing.assert_allclose(first.loss_curve_, second.loss_curve_, rtol=1e-12)
    assert first.t_ == second.t_


RESUMABLE = [
    {},
    {"dropout": 0.3, "weight_decay": 0.1},
    {"solver": "rmsprop", "class_weight": {0: 3}},
    {"solver": "sgd", "learning_rate": "invscaling"},
    {"solver": "sgd", "learning_rate": "adaptive", "tol": 9, "n_iter_no_change": 1},
    {"random_state": np.random.RandomState(4)},
]


@pytest.mark.parametrize("options", [*RESUMABLE, {"learning_rate": "cosine"}])
def test_five_partial_fits_equal_five_epochs(options, backend):
    resumed = clone(create_classifier(backend=backend.name, **options))
    single_fit = clone(resumed).fit(X, Y)
    for _ in range(5):
        resumed = pickle.loads(pickle.dumps(resumed.partial_fit(X, Y, classes=[0, 1, 2])))
    assert_same_model(resumed, single_fit)


@pytest.mark.parametrize(
    "options", [*RESUMABLE, {"early_stopping": True, "learning_rate_init": 0.3}]
)
def test_five_warm_starts_equal_five_epochs(options):
    single_fit = clone(create_classifier(**options)).fit(X, Y)
    resumed = clone(create_classifier(warm_start=True, max_iter=1, **options))
    for _ in range(5):
        resumed = pickle.loads(pickle.dumps(resumed.fit(X, Y)))
    assert_same_model(resumed, single_fit)
    assert resumed.validation_scores_ == single_fit.validation_scores_
    assert resumed.best_validation_score_ == single_fit.best_validation_score_


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_changed_learning_rate_applies_to_partial_fit(solver):
    model = create_regressor(solver=solver, momentum=0, batch_size=len(X)).partial_fit(X, TARGETS)
    before = flatten_parameters(model)
    slow, fast = (
        flatten_parameters(
            deepcopy(model).set_params(learning_rate_init=rate).partial_fit(X, TARGETS)
        )
        - before
        for rate in (0.001, 0.003)
    )
    np.testing.assert_allclose(fast, 3 * slow, atol=1e-14)


@pytest.mark.parametrize("monitor", ["score", "loss"])
@pytest.mark.parametrize("change", ["rows", "weights"])
def test_warm_start_discards_a_stale_best_score(monitor, change):
    options = {"early_stopping": True, "monitor": monitor, "warm_start": True}
    model = create_regressor(**options, learning_rate_init=0.03, max_iter=60).fit(X, X[:, 0])
    targets = -X[:, 0] if change == "rows" else X[:, 0]
    if change == "weights":
        model.coefs_[-1] *= -1
    before = model.score(X, targets)
    model.set_params(max_iter=3).fit(X, targets)
    assert model.n_iter_ == 3
    assert model.score(X, targets) > before
    assert model.best_validation_score_ in model.validation_scores_[-3:]


def test_warm_start_after_convergence_resets_the_adaptive_rate():
    options = {"solver": "sgd", "learning_rate": "adaptive", "learning_rate_init": 0.02}
    model = create_regressor(**options, warm_start=True, max_iter=999, tol=0.01).fit(X, X[:, 0])
    assert model.n_iter_ < 999
    assert model.fit(X, -X[:, 0]).score(X, -X[:, 0]) > 0.8


def test_changed_solver_discards_the_optimizer_moments():
    model = create_regressor(shuffle=False).fit(X, TARGETS).set_params(solver="sgd")
    fresh = create_regressor(solver="sgd", shuffle=False)
    fresh.coefs_, fresh.intercepts_ = model.coefs_, model.intercepts_
    np.testing.assert_array_equal(
        flatten_parameters(model.partial_fit(X, TARGETS)),
        flatten_parameters(fresh.partial_fit(X, TARGETS)),
    )


def test_zero_weight_rows_do_not_change_the_fit():
    weights = np.repeat([1.0, 0.0], [64, len(X) - 64])
    options = {"shuffle": False, "solver": "sgd", "momentum": 0}
    model = create_regressor(**options).fit(X, TARGETS, weights)
    expected = flatten_parameters(create_regressor(**options).fit(X[:64], TARGETS[:64]))
    np.testing.assert_allclose(flatten_parameters(model), expected)
    np.testing.assert_allclose(
        flatten_parameters(model.partial_fit(X[64:], TARGETS[64:], 0)), expected
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 4, 2: 0.5}])
def test_class_weights_equal_sample_weights(class_weight):
    weights = compute_sample_weight(class_weight, Y)
    assert_same_model(
        create_classifier(class_weight=class_weight).fit(X, Y),
        create_classifier().fit(X, Y, weights),
    )


def test_class_and_sample_weights_multiply():
    both = create_classifier(class_weight={1: 3}).fit(X, Y, WEIGHTS)
    assert_same_model(both, create_classifier().fit(X, Y, WEIGHTS * np.where(Y == 1, 3, 1)))


def test_weight_decay_shrinks_weights_but_not_biases():
    model = create_regressor(solver="sgd", learning_rate_init=0.01, batch_size=len(X)).fit(
        X, TARGETS
    )
    plain, decayed = (
        deepcopy(model).set_params(weight_decay=decay).partial_fit(X, TARGETS) for decay in (0, 2)
    )
    np.testing.assert_allclose(plain.coefs_[0] - decayed.coefs_[0], 0.02 * model.coefs_[0])
    np.testing.assert_array_equal(plain.intercepts_[0], decayed.intercepts_[0])


def test_prediction_uses_per_layer_activations_and_no_dropout():
    options = {"hidden_layer_sizes": (4, 3), "activation": ["tanh", "leaky_relu"]}
    model = create_regressor(dropout=0.5, **options).fit(X, TARGETS)
    (w1, w2, w3), (b1, b2, b3) = model.coefs_, model.intercepts_
    hidden = np.tanh(X @ w1 + b1) @ w2 + b2
    np.testing.assert_allclose(model.predict(X), np.maximum(hidden, hidden / 100) @ w3[:, 0] + b3)
    assert model.loss_curve_ != create_regressor(**options).fit(X, TARGETS).loss_curve_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_callback_receives_each_epoch_and_its_validation_loss(solver):
    losses = []

    def callback(model):
        losses.append(
            metrics.log_loss(Y[::3], model.predict_proba(X[::3]), sample_weight=WEIGHTS[::3])
        )
        return model.n_iter_ == 3

    validation = {"X_val": X[::3], "y_val": Y[::3], "sample_weight_val": WEIGHTS[::3]}
    model = create_classifier(solver=solver).fit(X, Y, callback=callback, **validation)
    assert model.n_iter_ == len(losses) == 3
    np.testing.assert_allclose(model.validation_loss_curve_, losses)
    np.testing.assert_array_equal(
        flatten_parameters(model),
        flatten_parameters(create_classifier(solver=solver, max_iter=3).fit(X, Y)),
    )


def test_monitoring_validation_loss_keeps_the_best_epoch():
    model = create_regressor(
        early_stopping=True, monitor="loss", max_iter=500, learning_rate_init=0.05, tol=0
    )
    model.fit(X[:60], TARGETS[:60], X_val=X[60:], y_val=TARGETS[60:])
    losses = model.validation_loss_curve_
    assert model.t_ == 60 * model.n_iter_
    assert model.n_iter_ == np.argmin(losses) + 12
    assert metrics.mean_squared_error(TARGETS[60:], model.predict(X[60:])) / 2 == pytest.approx(
        min(losses)
    )
    assert model.best_validation_score_ == pytest.approx(model.score(X[60:], TARGETS[60:]))


def test_keyboard_interrupt_keeps_the_completed_epochs():
    def interrupt(model):
        if model.n_iter_ == 2:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = create_classifier().fit(X, Y, callback=interrupt)
    assert_same_model(model, create_classifier(max_iter=2).fit(X, Y))


def test_divergence_raises_early_and_preserves_the_previous_fit():
    model = create_regressor(activation="identity").fit(X, TARGETS)
    before = model.predict(X)
    model.set_params(solver="sgd", learning_rate_init=9, max_iter=10**9, n_iter_no_change=np.inf)
    with pytest.raises(DivergenceError, match="at iteration"):
        model.fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), TARGETS)
    np.testing.assert_array_equal(model.predict(X), before)
    assert len(model.loss_curve_) == 5


def test_divergence_under_early_stopping_keeps_the_best_epoch():
    model = create_regressor(solver="sgd", activation="identity", learning_rate_init=1, max_iter=99)
    with pytest.warns(ConvergenceWarning, match="best epoch so far"):
        model.set_params(early_stopping=True, batch_size="auto").fit(X, 5 * TARGETS)
    assert np.isfinite(model.predict(X)).all()
    assert len(model.loss_curve_) == model.n_iter_


@pytest.mark.parametrize(
    "y", [Y, Y == 1, X[:, :2] > 0], ids=["multiclass", "binary", "multi-label"]
)
def test_log_probabilities_are_finite(y):
    model = create_classifier(hidden_layer_sizes=()).fit(X, y)
    logits = 1e5 * X @ model.coefs_[0] + model.intercepts_[0]
    if y.ndim == 1 and logits.shape[1] == 1:
        logits = np.hstack([-logits, logits])
    softmax = model.out_activation_ == "softmax"
    expected = special.log_softmax(logits, axis=1) if softmax else special.log_expit(logits)
    assert expected.min() < -1e4
    np.testing.assert_allclose(model.predict_log_proba(1e5 * X), expected, atol=1e-6)


def test_edited_parameters_apply_to_the_next_prediction(backend):
    model = create_regressor(activation="identity", backend=backend.name).fit(X, TARGETS)

    def check_predictions():
        hidden = X @ model.coefs_[0] + model.intercepts_[0]
        hidden = np.tanh(hidden) if model.activation == "tanh" else hidden
        for _ in range(2):
            np.testing.assert_allclose(
                model.predict(X), hidden @ model.coefs_[1][:, 0] + model.intercepts_[1]
            )

    check_predictions()
    model.coefs_[0][2] = 7
    check_predictions()
    model.coefs_[0] = np.asfortranarray(model.coefs_[0] * 2, "float32")
    check_predictions()
    model.coefs_ = [model.coefs_[0][:, :2], model.coefs_[1][:2]]
    model.intercepts_[0] = [1, 2]
    check_predictions()
    model.set_params(activation="tanh")
    check_predictions()
    model.coefs_[1] = np.ones((3, 1))
    with pytest.raises(InputError, match="do not form a network"):
        model.predict(X)


def test_assigned_weights_determine_the_prediction_dtype():
    rows = X.astype("float32")
    model, source = create_regressor().fit(rows, TARGETS), create_regressor().fit(X, TARGETS)
    assert model.predict(rows).dtype == np.float32
    model.coefs_, model.intercepts_ = source.coefs_, source.intercepts_
    np.testing.assert_array_equal(model.predict(rows), source.predict(rows), strict=True)


def test_unknown_output_activation_is_rejected():
    model = create_regressor().fit(X, TARGETS)
    model.out_activation_ = "relu"
    with pytest.raises(InputError, match="unknown `out_activation_` 'relu'"):
        model.predict(X)


def test_training_continues_from_edited_parameters():
    model = create_regressor(learning_rate_init=1e-9).fit(X, TARGETS)
    model.coefs_[0][:] = 0.25
    np.testing.assert_allclose(model.partial_fit(X, TARGETS).coefs_[0], 0.25, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.full((1, 13), np.nan), "contains NaN"),
        (np.full((3, 13), np.inf), "contains infinity"),
        (X[:, :5], "has 5 features"),
        (X[0], "Expected 2D array"),
        (X[:0], "0 sample"),
        (sparse.csr_array(X[:, :5]), "has 5 features"),
        (sparse.csr_array(X * np.nan), "contains NaN"),
        (sparse.csr_array(X[0]), "Expected 2D"),
    ],
)
def test_prediction_fast_path_raises_scikit_learn_errors(rows, message):
    model = create_classifier().fit(X, Y)
    model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.predict(rows)


@pytest.mark.parametrize("layout", ["fortran", "strided", "read-only", "mapped", "big-endian"])
def test_result_is_independent_of_the_array_layout(layout, tmp_path):
    np.save(tmp_path / "X.npy", X)
    rows = {
        "fortran": np.asfortranarray(X),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "read-only": np.frombuffer(X.tobytes()).reshape(X.shape),
        "mapped": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "big-endian": X.astype(">f8"),
    }[layout]
    model, expected = (
        create_classifier().fit(rows, Y),
        create_classifier().fit(X, Y).predict_proba(X),
    )
    for _ in range(2):
        np.testing.assert_array_equal(model.predict_proba(rows), expected)


def test_memory_mapped_model_predicts_and_trains(tmp_path):
    model = create_classifier().fit(X, Y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(mapped.predict_proba(X), model.predict_proba(X))
    assert_same_model(mapped.partial_fit(X, Y), model.partial_fit(X, Y))


def test_sparse_input_is_never_made_dense():
    rows = sparse.eye_array(20_000, 400_000, format="csr", dtype="float32")  # 32 GB if dense
    model = MLPClassifier(1, max_iter=1, batch_size=10_000).fit(rows, np.arange(20_000) % 2)
    assert model.predict(rows).shape == (20_000,)


def test_sparse_labels_give_sparse_predictions():
    y = X[:, :3] > 0
    predicted = create_classifier().fit(X, sparse.csr_matrix(y)).predict(X)
    np.testing.assert_array_equal(predicted.toarray(), create_classifier().fit(X, y).predict(X))


def test_dtype_overrides_the_input_precision():
    model = create_classifier(dtype="float32").fit(X, Y)
    assert model.predict_proba(X).dtype == model.coefs_[0].dtype == np.float32
    assert_same_model(model, create_classifier().fit(X.astype("float32"), Y))


def test_fit_and_predict_are_thread_safe():
    def fit(seed):
        return create_classifier(random_state=seed).fit(X, Y)

    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(fit, range(8)))
        rows = list(pool.map(models[0].predict_proba, X[:, None]))
    for seed, model in enumerate(models):
        assert_same_model(model, fit(seed))
    np.testing.assert_allclose(np.vstack(rows), models[0].predict_proba(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "GiB"),
        ({"activation": "swish"}, "unknown `activation` 'swish'"),
        ({"activation": ["relu"] * 3}, "3 values for 2"),
        ({"solver": "lion"}, "unknown `solver`"),
        ({"solver": "lbfgs", "dropout": 0.1}, "lbfgs does not support `dropout`"),
        ({"batch_size": 0}, "batch_size"),
        ({"alpha": -1}, "alpha"),
        ({"learning_rate_init": 0}, "`learning_rate_init`"),
        ({"learning_rate": "step"}, "`learning_rate`"),
        ({"max_iter": 0}, "`max_iter`"),
        ({"power_t": -1}, "`power_t`"),
        ({"tol": -1}, "`tol`"),
        ({"momentum": 2}, "`momentum`"),
        ({"solver": "sgd", "beta_2": 1}, "`beta_2`"),
        ({"nesterovs_momentum": "no"}, "`nesterovs_momentum`"),
        ({"warmup": 1.5}, "`warmup`"),
        ({"clip_norm": 0}, "`clip_norm`"),
        ({"normalization": "group"}, "`normalization`"),
        ({"normalization": "batch", "solver": "lbfgs"}, "lbfgs does not support"),
        ({"residual": True}, "equal width"),
        ({"precision": "float16"}, "`precision`"),
        ({"precision": "bfloat16", "dtype": "float64"}, "requires"),
        ({"activation": "swish", "hidden_layer_sizes": ()}, "`activation`"),
        ({"activation": [["relu"]]}, "`activation`"),
        ({"random_state": -1}, "`random_state`"),
        ({"dropout": 1}, "dropout"),
        ({"shuffle": "no"}, "shuffle"),
        ({"dtype": "float16"}, "dtype"),
        ({"backend": "tpu"}, "unknown `backend`"),
        ({"n_jobs": 0}, "`n_jobs`"),
        ({"class_weight": "even"}, "class_weight"),
        ({"class_weight": {0: -1}}, "values of `class_weight`"),
    ],
)
def test_invalid_setting_is_named_and_leaves_the_estimator_unfitted(options, message):
    model = create_classifier(**options)
    with pytest.raises(InputError, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: create_classifier().fit(X, Y, X_val=X), "both `X_val` and `y_val`"),
        (lambda: create_classifier().fit(X, Y, X_val=X[:, :2], y_val=Y), "has 2 features"),
        (lambda: create_classifier().fit(X, Y, X_val=X, y_val=Y + 1), "classes not in"),
        (lambda: create_classifier().fit(X, Y).partial_fit(X, Y.astype(str)), "classes not in"),
        (lambda: create_classifier().fit(X, Y).partial_fit(X, X[:, :3] > 0), "one column"),
        (lambda: create_classifier().fit(X, X[:, :3] > 0).partial_fit(X, Y), "indicator matrix"),
        (lambda: create_classifier().partial_fit(X, Y), "classes must be passed"),
        (lambda: create_classifier(class_weight="balanced").partial_fit(X, Y), "all the rows"),
        (lambda: create_classifier().fit(X, np.c_[Y, Y]), "Multioutput"),
        (lambda: create_regressor().fit(X, TARGETS).partial_fit(X, X[:, :2]), "1 outputs"),
        (lambda: create_regressor().fit(X, TARGETS, X_val=X, y_val=X[:, :2]), "1 outputs"),
        (lambda: create_regressor(loss="poisson").fit(X, TARGETS), "targets >= 0"),
    ],
)
def test_invalid_data_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_frames_are_checked_after_a_predictor_is_cached(frame_class):
    columns = {"a": X[:, 0], "b": X[:, 1].astype("float32"), "c": Y}
    model = MLPRegressor(max_iter=1, random_state=0).fit(frame_class(columns), TARGETS)
    hidden = np.column_stack([*columns.values()]) @ model.coefs_[0] + model.intercepts_[0]
    expected = np.maximum(hidden, 0) @ model.coefs_[1][:, 0] + model.intercepts_[1]
    for _ in range(2):
        np.testing.assert_allclose(model.predict(frame_class(columns)), expected)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame_class(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(frame_class(columns | {"a": X[:, 0] * np.nan}))
