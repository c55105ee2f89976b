"""The calls of table models on a small and a large input, beside a scikit-learn pipeline.

The default model is an ensemble with embeddings; the pipeline has one layer of 100 units.
"""

import pickle
from functools import cache, partial
from types import SimpleNamespace

import joblib
import pandas as pd
import polars as pl
import pytest
from sklearn.inspection import permutation_importance

import mlp_accel
from benchmarks.order_table import MIN_SCORE, ROW_COUNTS, create_order_table, fit_pipeline

IMPORTANCE_ROWS = 2000


def bind_prediction(job, method, data, peer_method=None, convert=None):
    """`convert` makes a frame of `data` for the pipeline, within its time."""
    predict = getattr(job.pipeline, peer_method or method)
    return (
        partial(getattr(job.model, method), data),
        lambda: predict(convert(data) if convert else data),
    )


def bind_importance(job):
    rows = job.table[:IMPORTANCE_ROWS]
    return (
        partial(job.model.permutation_importance, rows, repeats=1),
        partial(permutation_importance, job.pipeline, rows, rows["label"], n_repeats=1),
    )


def bind_estimator_prediction(job, estimator_class):
    estimator = estimator_class(epochs=1).fit(job.features[:1000], job.table["label"][:1000])
    return partial(estimator.predict, job.features), partial(job.pipeline.predict, job.features)


# From a fitted job to our call, then the peer's. Where it has no such call, the peer predicts.
CLASSIFIER_CALLS = {
    "train": lambda job: (
        partial(mlp_accel.train, job.table, target="label"),
        partial(fit_pipeline, job.table),
    ),
    "predict": lambda job: bind_prediction(job, "predict", job.features),
    "predict_proba": lambda job: bind_prediction(job, "predict_proba", job.features),
    "predict, polars": lambda job: bind_prediction(job, "predict", pl.from_pandas(job.features)),
    "predict, dicts": lambda job: bind_prediction(
        job, "predict", job.features.to_dict("records"), convert=pd.DataFrame
    ),
    "predict, CSV": lambda job: bind_prediction(job, "predict", job.csv_path, convert=pd.read_csv),
    "predict_frame": lambda job: bind_prediction(
        job, "predict_frame", job.features, "predict_proba"
    ),
    "input_gradient": lambda job: bind_prediction(job, "input_gradient", job.features, "predict"),
    "evaluate": lambda job: (
        partial(job.model.evaluate, job.table),
        partial(job.pipeline.score, job.features, job.table["label"]),
    ),
    "permutation_importance": bind_importance,
    "save": lambda job: (
        partial(job.model.save, job.model_path),
        partial(joblib.dump, job.pipeline, job.pipeline_path),
    ),
    "load": lambda job: (
        partial(mlp_accel.load, job.model_path),
        partial(joblib.load, job.pipeline_path),
    ),
    "load and predict": lambda job: (
        lambda: mlp_accel.load(job.model_path).predict(job.features[:1]),
        lambda: joblib.load(job.pipeline_path).predict(job.features[:1]),
    ),
    "pickle": lambda job: (partial(copy_by_pickle, each) for each in (job.model, job.pipeline)),
    "export": lambda job: (
        partial(job.model.export, job.model_path.with_suffix(".onnx")),
        partial(joblib.dump, job.pipeline, job.pipeline_path),
    ),
    "TabularClassifier.predict": lambda job: bind_estimator_prediction(
        job, mlp_accel.TabularClassifier
    ),
}
REGRESSOR_CALLS = {
    "predict_interval": lambda job: bind_prediction(
        job, "predict_interval", job.features, "predict"
    ),
    "predict_std": lambda job: bind_prediction(job, "predict_std", job.features, "predict"),
    "TabularRegressor.predict": lambda job: bind_estimator_prediction(
        job, mlp_accel.TabularRegressor
    ),
}


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module")
def get_job(tmp_path_factory):
    @cache
    def create_job(row_count, task):
        table, directory = create_order_table(row_count, task), tmp_path_factory.mktemp("calls")
        options = {"loss": "gaussian"} if task == "regression" else {}
        if row_count > 1000:  # five networks, whose number of epochs does not affect their speed
            options["epochs"] = 2
        job = SimpleNamespace(
            table=table,
            features=table.drop(columns="label"),
            model=mlp_accel.train(table, target="label", **options),
            pipeline=fit_pipeline(table),
            csv_path=directory / "table.csv",
            model_path=directory / "model.safetensors",
            pipeline_path=directory / "pipeline.joblib",
        )
        assert job.model.evaluate(table)["r2" if task == "regression" else "accuracy"] > MIN_SCORE
        assert job.pipeline.score(job.features, table["label"]) > MIN_SCORE
        job.features.to_csv(job.csv_path, index=False)
        job.model.save(job.model_path)
        joblib.dump(job.pipeline, job.pipeline_path)
        return job

    return create_job


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("call", CLASSIFIER_CALLS | REGRESSOR_CALLS)
def test_model_call(get_job, compare_calls, call, row_count):
    job = get_job(row_count, "regression" if call in REGRESSOR_CALLS else "classification")
    ours, peer = (CLASSIFIER_CALLS | REGRESSOR_CALLS)[call](job)
    compare_calls(f"{call}, {row_count:,} rows", ours, "scikit-learn pipeline", peer)
