import contextlib
import copy
import datetime
import json
import os
from dataclasses import fields, is_dataclass

import numpy as np
import onnx
import pytest
import safetensors.numpy

import mlp_accel
from mlp_accel import InputError, Model
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.serialization import model_file
from mlp_accel.serialization.model_codec import encode_model
from mlp_accel.training.history import History

FILE_NAMES = ["model.safetensors", "model.json"]
THREE_CLASS_SPEC = NetworkSpec.from_widths([3, 3], "relu", "softmax")
IDENTITY_PARAMETERS = np.append(np.eye(3), [0, 0, 0])


@pytest.mark.parametrize("name", FILE_NAMES)
def test_saved_model_round_trips(classifier, regressor, customers, tmp_path, name):
    for model in classifier, regressor:
        model.save(tmp_path / name)
        loaded = mlp_accel.load(tmp_path / name, backend="numpy")
        assert loaded.evaluate(customers) == model.evaluate(customers)
        assert loaded.histories == model.histories
        assert (loaded.schema, loaded.encoding) == (model.schema, model.encoding)
        assert [member.spec for member in loaded.members] == [m.spec for m in model.members]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_every_record_field_has_a_key(classifier):
    def check_record(record, encoded):
        if is_dataclass(record):
            assert len(fields(record)) == len(encoded.keys() - {"type"}), type(record).__name__
            for key in encoded.keys() & {field.name for field in fields(record)}:
                check_record(getattr(record, key), encoded[key])
        elif isinstance(record, tuple) and isinstance(encoded, list):
            for item, encoded_item in zip(record, encoded, strict=True):
                check_record(item, encoded_item)

    document = encode_model(classifier)
    check_record(classifier.schema, document["table"])
    check_record(classifier.encoding, document["encoding"])
    check_record(classifier.spec, document["networks"][0]["spec"])


def test_both_forms_hold_the_same_document(classifier, tmp_path):
    classifier.save(tmp_path / "a.safetensors")
    classifier.save(tmp_path / "a.json")
    with safetensors.safe_open(tmp_path / "a.safetensors", "numpy") as file:
        document = json.loads(file.metadata()["mlp_accel"])
    tensors = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    document["tensors"] = {name: tensor.tolist() for name, tensor in tensors.items()}
    assert document == json.loads((tmp_path / "a.json").read_text())


def list_leaf_paths(value, path=()):
    """The path of every scalar, but only of the first item of a list of scalars."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from list_leaf_paths(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value if value and isinstance(value[0], dict) else value[:1]):
            yield from list_leaf_paths(item, (*path, index))
    else:
        yield path


def replace_value(document, path, compute_value):
    *parents, key = path
    for parent in parents:
        document = document[parent]
    document[key] = compute_value(document[key])


def test_checksum_covers_every_value(tmp_path):
    table = {"x": np.arange(40.0) ** 2, "kind": ["a", "b"] * 20, "y": np.sin(np.arange(40))}
    path = tmp_path / "model.json"
    mlp_accel.train(table, layers=2, epochs=1, models=1, bins=3, backend="numpy").save(path)
    text = path.read_text()
    for leaf_path in list_leaf_paths(json.loads(text)):
        document = json.loads(text)
        replace_value(
            document, leaf_path, lambda x: f"{x}a" if isinstance(x, str) else 1 + (x or 0)
        )
        path.write_text(json.dumps(document))
        with pytest.raises(InputError, match=r"corrupt|version 3, which is newer"):
            mlp_accel.load(path)


def test_reformatted_json_is_accepted(classifier, tmp_path):
    path = tmp_path / "model.json"
    classifier.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    np.testing.assert_array_equal(mlp_accel.load(path).networks[0], classifier.networks[0])


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        (["history_count"], 10**12),
        (["networks"], []),
        (["networks", 0, "weight"], -1),
        (["networks", 0, "spec", "blocks", -1, "units"], 10**12),
        (["networks", 0, "spec", "blocks", 0, "type"], "convolution"),
        (["table", "target", "classes"], ["a", "b"]),
        (["table", "columns", 1, "origin"], "x"),
        (["table", "columns", 1, "name"], 5),
        (["encoding", "features", 0, "periods"], [1, 2]),
        (["encoding", "features", 0, "scale"], None),
        (["encoding", "features", 1, "codes"], [10**11]),
        (["tensors", "history.0.loss"], []),
    ],
)
def test_inconsistent_document_with_valid_checksum_is_rejected(
    classifier, tmp_path, key_path, value
):
    document = copy.deepcopy(encode_model(classifier))
    replace_value(document, key_path, lambda _: value)
    model_file.write_model_file(document, tmp_path / "model")
    with pytest.raises(InputError, match="corrupt"):
        mlp_accel.load(tmp_path / "model")


def test_corrupt_or_foreign_file_is_rejected(classifier, tmp_path):
    path = tmp_path / "model.safetensors"
    classifier.save(path)
    intact = path.read_bytes()
    flipped = intact[:-5] + bytes([intact[-5] ^ 1]) + intact[-4:]
    foreign = safetensors.numpy.save({"weights": np.zeros(3)})
    for content in b"", intact[:100], intact[:-1], flipped, foreign, b"a,b\n1,2\n", b"[1]":
        path.write_bytes(content)
        with pytest.raises(InputError, match="corrupt or is not a model"):
            mlp_accel.load(path)


def test_failed_save_preserves_the_old_file(classifier, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.safetensors"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="no space left"):
        classifier.save(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def get_header_size(path):
    return int.from_bytes(path.read_bytes()[:8], "little")


def test_header_size_is_independent_of_history_length(tmp_path):
    losses = np.random.RandomState(0).rand(50_000).tolist()
    history = History(list(range(50_000)), losses, losses, losses)
    model = Model.from_parameters(THREE_CLASS_SPEC, IDENTITY_PARAMETERS, history=history)
    model.save(tmp_path / "model")
    assert get_header_size(tmp_path / "model") < 10_000
    assert mlp_accel.load(tmp_path / "model").histories == [history]


def test_large_metadata_moves_out_of_the_header(classifier, tmp_path, monkeypatch):
    classifier.save(tmp_path / "inline")
    monkeypatch.setattr(model_file, "MAX_METADATA_BYTES", 100)
    classifier.save(tmp_path / "model")
    assert get_header_size(tmp_path / "model") < get_header_size(tmp_path / "inline") - 2000
    assert mlp_accel.load(tmp_path / "model").schema == classifier.schema


def test_save_with_onnx_suffix_writes_onnx(classifier, tmp_path):
    classifier.save(tmp_path / "model.ONNX")
    onnx.checker.check_model(onnx.load_from_string((tmp_path / "model.ONNX").read_bytes()))
    with pytest.raises(InputError, match="is an ONNX export"):
        mlp_accel.load(tmp_path / "model.ONNX")


@pytest.mark.parametrize("method", ["save", "export"])
@pytest.mark.parametrize("name", ["data.csv", "data.CSV.gz", "data.parquet"])
def test_table_name_is_rejected(classifier, tmp_path, method, name):
    (tmp_path / name).write_text("x,y\n")
    with pytest.raises(InputError, match="name of a table"):
        getattr(classifier, method)(tmp_path / name)
    assert (tmp_path / name).read_text() == "x,y\n"


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    "classes",
    [
        np.array(["2024-01-01", "2024-02-01", "2025-01-01"], "datetime64[D]"),
        np.array(["2024-01-01", "2024-02-01", "2024-02-01T00:00:00.000000001"], "datetime64[ns]"),
        np.array([1, 2, 3], "timedelta64[s]"),
        np.array([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
        np.array([-1, 2**53 + 1, 2**63 - 1]),
        np.array([1, 2**63, 2**63 + 1], np.uint64),
        np.array([-1, 2**63 + 1, 10**30], object),
        np.array(["1", 1, 2.5], object),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_type_and_value(classes, name, tmp_path):
    Model.from_parameters(THREE_CLASS_SPEC, IDENTITY_PARAMETERS, classes).save(tmp_path / name)
    predicted = mlp_accel.load(tmp_path / name, backend="numpy").predict(np.eye(3))
    np.testing.assert_array_equal(predicted, classes, strict=True)


@pytest.mark.parametrize("name", ["model.safetensors", "model.json"])
def test_export_does_not_replace_a_model_file(classifier, tmp_path, name):
    classifier.save(tmp_path / name)
    with pytest.raises(InputError, match=r"end it in \.onnx"):
        classifier.export(tmp_path / name)
    assert mlp_accel.load(tmp_path / name).classes == classifier.classes


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_no_single_bit_error_changes_a_loaded_value(tmp_path, suffix):
    """Some errors change only the notation, as from 1e-05 to 1E-05."""
    path, weights = tmp_path / f"model{suffix}", np.array([[0.1, 0]], np.float32)
    model_file.write_model_file({"summary": {"é": 1e-5}, "tensors": {"w": weights}}, path)

    def read_content():
        document = model_file.read_model_file(path)
        return repr(
            {k: np.array(v).tolist() for k, v in document.pop("tensors").items()} | document
        )

    intact, expected = path.read_bytes(), read_content()
    for bit in range(8 * len(intact)):
        content = bytearray(intact)
        content[bit // 8] ^= 1 << bit % 8
        path.write_bytes(content)
        with contextlib.suppress(InputError):
            assert read_content() == expected
