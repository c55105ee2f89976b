"""The exported graph agrees with `predict`, with ONNX Runtime as the reference."""

import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

import mlp_accel
from mlp_accel import Model
from mlp_accel.core import blocks, inputs
from mlp_accel.core.spec import LossSpec, NetworkSpec
from mlp_accel.kernels.formulas import ACTIVATIONS, LOSSES
from mlp_accel.tabular.encoder import Encoder
from mlp_accel.tabular.encoding import Categorical, Encoding, Numeric
from mlp_accel.tabular.ensemble import Member
from mlp_accel.tabular.io.schema import Column, Schema, Target

FEATURES = np.random.RandomState(0).normal(size=(60, 3)).astype(np.float32)


@pytest.fixture
def run_exported(tmp_path):
    """Export a model after a round trip through its file, and run it on ONNX Runtime."""

    def run_exported(model, feeds):
        model.backend = "numpy"
        model.save(tmp_path / "model")
        mlp_accel.load(tmp_path / "model").export(tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", options).run(None, feeds)

    return run_exported


def create_member(spec, seed=0, weight=1.0):
    parameters = np.random.RandomState(seed).normal(0, 0.6, spec.parameter_count).astype(spec.dtype)
    for info in spec.parameters:
        if info.name.endswith("running_variance"):
            info.view(parameters)[:] **= 2
    return Member(spec, parameters, weight)


def create_model(spec, **keywords):
    return Model.from_parameters(spec, create_member(spec).parameters, **keywords)


def assert_agrees(run_exported, model, data, feeds):
    predicted, *others = run_exported(model, feeds)
    expected = model.predict(data)
    if model.classes:
        np.testing.assert_allclose(others[0], model.predict_proba(data), atol=1e-5)
        np.testing.assert_array_equal(predicted, expected)
    else:
        np.testing.assert_allclose(predicted, expected, rtol=1e-4, atol=1e-5)
    assert predicted.shape == expected.shape


def test_graph_includes_the_encoding_and_the_ensemble(
    classifier, regressor, customers, run_exported
):
    rows = customers.with_columns(
        pl.col("town").replace({"Cork": "Derry"}), pl.when(pl.col("age") > 25).then("age")
    )
    feeds = {
        "age": rows["age"].to_numpy(),
        "height": rows["height"].to_numpy(),
        "joined": rows["joined"].cast(pl.Float64).to_numpy(),
        "town": rows["town"].to_numpy(),
        "pet": rows["pet"].fill_null("").to_numpy(),
    }
    assert_agrees(run_exported, classifier, rows, feeds)
    assert_agrees(run_exported, regressor, rows, feeds)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (FEATURES.argmax(axis=1), {"loss": "sigmoid", "scaling": "minmax", "bins": 0}),
        (FEATURES[:, 0] > 0, {"loss": "sigmoid", "models": 1}),
        ((FEATURES > 0).astype(int), {}),
        (FEATURES[:, :2], {"dtype": "float64"}),
        (np.exp(FEATURES[:, 0]), {"loss": "poisson"}),
    ],
)
def test_every_task_agrees(labels, settings, run_exported):
    model = mlp_accel.train(FEATURES, labels, backend="numpy", layers=5, epochs=2, **settings)
    assert_agrees(run_exported, model, FEATURES, {"input": FEATURES})


@pytest.mark.parametrize("activation", list(ACTIVATIONS))
def test_every_activation_agrees(activation, run_exported):
    model = create_model(NetworkSpec.from_widths([3, 16, 2], activation, "squared_error"))
    features = np.vstack([FEATURES, 100 * FEATURES[:1]]) if activation != "sine" else FEATURES
    assert_agrees(run_exported, model, features, {"input": features})


@pytest.mark.parametrize(
    "loss", [*map(LossSpec, LOSSES), LossSpec("quantile", (0.1, 0.9))], ids=str
)
def test_every_loss_agrees(loss, run_exported):
    spec = NetworkSpec.from_widths([3, 5, 4], "tanh", loss)
    model = create_model(spec, predicts_variance=loss.name == "gaussian")
    assert_agrees(run_exported, model, FEATURES, {"input": FEATURES})
    assert run_exported(model, {"input": FEATURES})[-1].shape == (60, 4)


def test_bfloat16_rounding_agrees(run_exported):
    spec = NetworkSpec.from_widths([3, 2], "relu", "squared_error", precision="bfloat16")
    assert_agrees(run_exported, create_model(spec), FEATURES, {"input": FEATURES})


def test_registered_formula_is_exported_and_required_for_loading(run_exported, tmp_path):
    def softsign(xp, z):
        return xp.where(z >= 0, z / (1 + abs(z)), z**3)

    mlp_accel.register_activation("onnx_test", softsign, lambda xp, z, grad: grad)
    try:
        model = create_model(NetworkSpec.from_widths([3, 4, 1], "onnx_test", "squared_error"))
        assert_agrees(run_exported, model, FEATURES, {"input": FEATURES})
    finally:
        del ACTIVATIONS["onnx_test"]
    with pytest.raises(mlp_accel.InputError, match=r"'onnx_test'.*register_activation before"):
        mlp_accel.load(tmp_path / "model")


def test_every_block_and_embedding_agrees(run_exported):
    embeddings = inputs.PeriodicColumns((0, 2), 3, 5), inputs.CategoryColumns((4, 3), 2, (3, 2))
    residual_blocks = blocks.NormalizationBlock("rms"), blocks.DenseBlock(6, "gelu", 0.1)
    stack = (
        blocks.DenseBlock(6),
        blocks.NormalizationBlock("batch", 0.01),
        blocks.PReLUBlock(is_shared=False),
        blocks.ResidualBlock((*residual_blocks, blocks.ResidualBlock((blocks.PReLUBlock(),)))),
        blocks.NormalizationBlock("layer", 0.1),
        blocks.DropoutBlock(0.5),
        blocks.ActivationBlock("mish"),
        blocks.DenseBlock(3),
    )
    assert {type(block) for block in stack} == set(blocks.Block.__subclasses__())
    spec = NetworkSpec(inputs.EmbeddingInput(5, embeddings), stack, LossSpec("softmax"))
    features = np.column_stack([FEATURES, np.arange(60) % 2, np.arange(60) % 3]).astype("float32")
    assert_agrees(run_exported, create_model(spec), features, {"input": features})


def test_embedded_encoding_and_unlike_weighted_members_agree(run_exported):
    level_encoding = Categorical((0, 2), True, True, is_embedded=True, statistics=((1, 2, 3, 4),))
    encoding = Encoding(
        (
            Categorical((0, 1), False, False, statistics=((0.5, -0.5, 0.25), (1, 2, 3))),
            Numeric(
                1,
                0.5,
                0,
                knots=(0, 2, 4),
                knot_values=(-1, 0.5, 1),
                is_embedded=True,
                levels=(0, 2, 5),
                level_encoding=level_encoding,
            ),
            Categorical((1,), True, False, is_embedded=True),
        ),
        soft_limit=3,
        target_center=(1,),
        target_scale=(2,),
        target_minimum=0.5,
    )
    categories = {"kind": "category", "categories": ("x", "y")}
    columns = Column("a", **categories), Column("b", origin=100), Column("c", **categories)
    schema = Schema((*columns, Column("t", "target")), Target(("t",), "regression"))
    encoder = Encoder(encoding, "float32")
    embeddings = (
        inputs.PeriodicColumns(encoder.periodic_columns, 2),
        inputs.CategoryColumns(encoder.code_columns, 2, encoder.level_counts),
    )
    stage, loss = inputs.EmbeddingInput(encoder.width, embeddings), LossSpec("gaussian")
    stacks = (blocks.DenseBlock(2),), (blocks.DenseBlock(4, "tanh"), blocks.DenseBlock(2))
    members = [create_member(NetworkSpec(stage, x, loss), len(x), len(x)) for x in stacks]
    model = Model(schema, encoding, members)
    rows = {
        "a": np.array(["x", "y", "new", "", "x", "y"], object),
        "b": np.array([100, 102, 105, 103, np.nan, 99]),
        "c": np.array(["y", "x", "", "y", "new", "y"], object),
    }
    assert_agrees(run_exported, model, rows, rows)
    np.testing.assert_allclose(run_exported(model, rows)[1], model.predict_std(rows), rtol=1e-4)


def test_spellings_of_a_category_agree(run_exported):
    table = {
        "member": FEATURES[:, 0] > 0,
        "plan": ["yes", "no", "no"] * 20,
        "zip": [101.0, 202.0] * 30,
        "town": ["New York", "Zürich", "St Ives", "Zürich"] * 15,
        "code": ["007", "NA", "012", "007"] * 15,
        "y": FEATURES[:, 1],
    }
    categorical = ["member", "plan", "zip", "town", "code"]
    model = mlp_accel.train(table, categorical=categorical, backend="numpy", layers=5, epochs=2)
    spellings = {
        "member": ["True", "FALSE", " true", " ?", "1", "0", "Yes", "n", "1.0", "Y"],
        "plan": ["1", "0", "true", "False", "Y", "N", "YES", "no ", "NA", "maybe"],
        "zip": ["101", "202.0", "", "7", " 101 ", "202", "null", "101.0", "NaN", "202"],
        "town": ["new york", "ZÜRICH", "St Ives.", "st ives ", "Derry", *["Zürich"] * 5],
        "code": ["007", "7", "12.0", "NA", "na", "", "012", "8", "null", " 007"],
    }
    spellings["town"][5:] = ["  nEW   yORK   ", "New York City", "zu\u0308RICH", "NULL   ", "   "]
    feeds = {name: np.array(cells, object) for name, cells in spellings.items()}
    assert_agrees(run_exported, model, spellings, feeds)
    assert run_exported(model, {name: cells[:0] for name, cells in feeds.items()})[0].shape == (0,)


def test_missing_token_agrees_in_float32(run_exported):
    features = FEATURES.copy()
    features[::5, 0] = -999.9
    settings = {"backend": "numpy", "layers": 5, "epochs": 2, "missing": ["-999.9"]}
    model = mlp_accel.train(features, FEATURES[:, 1], **settings)
    assert_agrees(
        run_exported, model, np.where(features < -999, np.nan, features), {"input": features}
    )


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([2**53 + 1, 2**53 + 2], np.array([2**53 + 1, 2**53 + 2])),
        ([1, 2**63 + 1], np.array([1, 2**63 + 1], np.uint64)),
        ([1, 10**30 + 1], np.array(["1", str(10**30 + 1)], object)),
        ([False, True], np.array([False, True])),
        ([0.1, 0.2], np.array([0.1, 0.2])),
        (
            np.array(["2024-01-01", "2024-02-01"], "M8[D]"),
            np.array(["2024-01-01", "2024-02-01"], object),
        ),
    ],
)
def test_labels_are_exact(classes, expected, run_exported, tmp_path):
    spec = NetworkSpec.from_widths([1, 1], "relu", "sigmoid")
    model = Model.from_parameters(spec, [1, 0], classes)
    predicted, _ = run_exported(model, {"input": np.array([[-1], [1]], np.float32)})
    np.testing.assert_array_equal(predicted, expected, strict=True)
    metadata = {
        entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    assert list(map(str, json.loads(metadata["classes"]))) == list(map(str, classes))
