"""A saved ensemble on a mixed table, beside ONNX Runtime on its export."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_breast_cancer

import mlp_accel
from benchmarks.mixed_table import create_mixed_table

ROW_FORMATS = {
    "dict": lambda table: table.iloc[0].to_dict(),
    "pandas frame": lambda table: table,
    "pandas Series": lambda table: table.iloc[0],
    "polars frame": lambda table: pl.DataFrame(table.to_dict("list")),
}


def load_with_session(model, directory, thread_count):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.save(directory / "model.safetensors")
    model.export(directory / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(directory / "model.onnx", options)
    return mlp_accel.load(directory / "model.safetensors"), session


@pytest.fixture(scope="module")
def model_and_session(tmp_path_factory, pytestconfig):
    model = mlp_accel.train(create_mixed_table(5000), target="label")
    return load_with_session(model, tmp_path_factory.mktemp("serving"), pytestconfig.core_count)


def prepare_onnx_call(session, table, output_name):
    """The input arrays are built outside the timing."""
    arrays = {port.name: table[port.name].to_numpy() for port in session.get_inputs()}
    return partial(session.run, [output_name], arrays)


@pytest.mark.parametrize(
    ("method", "output_name"), [("predict_proba", "probabilities"), ("predict", "prediction")]
)
@pytest.mark.parametrize("row_format", ROW_FORMATS)
def test_one_row(model_and_session, compare_calls, row_format, method, output_name):
    model, session = model_and_session
    table = create_mixed_table(1).drop(columns="label")
    row = ROW_FORMATS[row_format](table)
    expected = prepare_onnx_call(session, table, "probabilities")()[0]
    np.testing.assert_allclose(model.predict_proba(row), expected, atol=1e-4)
    ours, peer = (
        partial(getattr(model, method), row),
        prepare_onnx_call(session, table, output_name),
    )
    compare_calls(f"{method}, one {row_format}", ours, "ONNX Runtime", peer)


@pytest.mark.parametrize("row_count", [100, 100_000])
def test_bulk(model_and_session, compare_calls, row_count):
    model, session = model_and_session
    table = create_mixed_table(row_count).drop(columns="label")
    ours = partial(model.predict_proba, table)
    peer = prepare_onnx_call(session, table, "probabilities")
    np.testing.assert_allclose(ours(), peer()[0], atol=1e-4)
    compare_calls(f"predict_proba, {row_count:,} rows", ours, "ONNX Runtime", peer)


@pytest.mark.parametrize("row_count", [1, 200_000])
def test_numeric_model(tmp_path, pytestconfig, compare_calls, row_count):
    """One small network on an array, where the fixed cost of a call matters most."""
    X, y = load_breast_cancer(return_X_y=True)
    model = mlp_accel.train(X, y, preset="wdbc", iterations=1000)
    model, session = load_with_session(model, tmp_path, pytestconfig.core_count)
    (port,), rows = session.get_inputs(), np.resize(X.astype("float32"), (row_count, X.shape[1]))
    ours = partial(model.predict_proba, rows)
    peer = partial(session.run, ["probabilities"], {port.name: rows})
    np.testing.assert_allclose(ours(), peer()[0], atol=1e-4)
    compare_calls(f"predict_proba, wdbc preset, {row_count:,} rows", ours, "ONNX Runtime", peer)
