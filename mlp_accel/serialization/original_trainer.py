"""Converts a model of the original trainer, whose file has neither a scaler nor class names."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import ACTIVATIONS
from mlp_accel.tabular.encoding import Encoding, Numeric
from mlp_accel.tabular.ensemble import Member
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.model import Model
from mlp_accel.utils.files import FilePath

from .codecs import UnsupportedModelError
from .model_file import FORMAT_NAME, read_document, translate_decoding_errors

ORIGINAL_CLASSES = ("M", "B")  # in the order of the original network's outputs


def import_original_model(path: FilePath, scale_from: Any, roles: Roles, dialect: Dialect) -> Model:
    """`scale_from` is the model's training table, from which the min-max scaler is recomputed."""
    document = read_document(path)
    if document.get("format") == FORMAT_NAME:
        raise InputError(f"{path} is already an mlp_accel model; use it as it is")
    with translate_decoding_errors(path):
        member = _decode_network(document["params"])

    spec = member.spec
    dataset = read_dataset(scale_from, roles, dialect, spec.dtype)
    schema = dataset.schema
    numeric_count = sum(column.kind == "number" for column in schema.features)
    if not numeric_count == len(schema.features) == spec.input_width:
        raise InputError(
            f"the network takes {spec.input_width} numbers, but {scale_from} has {numeric_count} "
            f"among {len(schema.features)} features; give the table that it was trained on"
        )
    labels = {str(label).upper(): label for label in schema.target.classes}
    if set(labels) != set(ORIGINAL_CLASSES) or spec.output_width != len(ORIGINAL_CLASSES):
        raise InputError(
            "the original trainer has the two classes M and B; give its model, and a table "
            "with those labels"
        )
    target = replace(schema.target, classes=tuple(labels[name] for name in ORIGINAL_CLASSES))
    encoding = Encoding(tuple(map(_fit_min_max_scaler, dataset.values.T)))
    encoding, schema = encoding.prune_categories(replace(schema, target=target))
    return Model(schema, encoding, [member])


def _fit_min_max_scaler(values: np.ndarray) -> Numeric:
    minimum, median, maximum = np.nanquantile(values, [0, 0.5, 1]).tolist()
    return Numeric(minimum, 1 / (maximum - minimum) if maximum > minimum else 0.0, fill=median)


def _decode_network(layers: list[dict[str, Any]]) -> Member:
    arrays, activations = [], []
    for layer in layers:
        name = layer["layer"].lower()
        if name == "affine":
            arrays += [np.array(layer["weights"], float), np.array(layer["bias"], float).ravel()]
            activations.append("identity")
        elif name in ACTIVATIONS and activations[-1] == "identity":
            activations[-1] = name
        elif name not in ("softmax", "binarycrossentropy"):
            raise UnsupportedModelError(
                f"the layer {layer['layer']!r} cannot be converted; train again"
            )
    widths = (len(arrays[0]), *map(len, arrays[1::2]))
    dropouts = [0.0] * len(activations)
    spec = NetworkSpec.from_layers(widths, activations, dropouts, "softmax", "float64")
    if [array.shape for array in arrays] != [info.shape for info in spec.parameters]:
        raise ValueError("the layers' shapes do not match")
    parameters = spec.flatten_parameters(arrays)
    if not np.isfinite(parameters).all():
        raise ValueError("a parameter is not finite")
    return Member(spec, parameters)
