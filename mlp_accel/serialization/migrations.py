"""Converts the model files and pickles of earlier releases to the current format.

This is the only module that knows the names of format 1. It converts plain data to plain data,
so it does not depend on the classes that the data describes.
"""

import zlib
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

type State = dict[str, Any]


def upgrade_format1_file(document: State) -> State:
    """Verify a format 1 model file, whose checksum covers only the parameters, and convert it."""
    network, checksum = document["network"], 0
    dtype = {"float32": "<f4", "float64": "<f8"}[network["dtype"]]
    for member in range(document["models"]):
        for layer in range(len(network["activations"])):
            for name in ("weights", "biases"):
                values = document["tensors"][f"network.{member}.layer.{layer}.{name}"]
                checksum = zlib.crc32(np.asarray(values, dtype).ravel().data, checksum)
    if checksum != document["checksum"]:
        raise ValueError("checksum mismatch")
    return _upgrade_document(document)


def _upgrade_document(document: State) -> State:
    network, encoding, histories = document["network"], document["encoding"], document["histories"]
    (width, *units), dtype = network["widths"], network["dtype"]
    layers = zip(units, network["activations"], network["dropouts"], strict=True)
    spec = {
        "input": {"type": "dense", "width": width},
        "blocks": [
            {"type": "dense", "units": count, "activation": activation, "dropout": dropout}
            for count, activation, dropout in layers
        ],
        "loss": {"name": network["head"]},
        "precision": {"parameter_dtype": dtype, "matmul_dtype": dtype},
    }
    curves = {
        f"history.{index}.{name}": values
        for index, history in enumerate(histories)
        for name, values in history.items()
    }
    return {
        "table": _upgrade_table(document["table"], encoding["features"]),
        "encoding": {**encoding, "features": list(map(_upgrade_feature, encoding["features"]))},
        "networks": [{"weight": 1.0, "spec": spec}] * document["models"],
        "interval_networks": [],
        "history_count": len(histories),
        "summary": document["summary"],
        "tensors": document["tensors"] | curves,
    }


def _upgrade_feature(feature: State) -> State:
    new_keys = {"gain": "scale", "flagged": "has_missing_indicator", "pooled": "has_other_category"}
    return _rename_keys(feature, new_keys)


def _upgrade_table(table: State, features: list[State]) -> State:
    columns = [_rename_keys(column, {"missing": "missing_count"}) for column in table["columns"]]
    used = [column for column in columns if column["kind"] in ("number", "category", "date")]
    for column, feature in zip(used, features, strict=True):
        if edges := feature.get("edges"):  # the outermost bin edges are the training range
            column["minimum"] = column["origin"] + edges[0]
            column["maximum"] = column["origin"] + edges[-1]
    return _rename_keys({**table, "columns": columns}, {"missing": "missing_tokens"})


def _rename_keys(state: State, new_keys: dict[str, str]) -> State:
    return {new_keys.get(key, key): value for key, value in state.items()}


class ReleasedRecord:
    """Holds the constructor arguments and attributes of a pickled internal format 1 class."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> "ReleasedRecord":
        record = super().__new__(cls)
        record.arguments = arguments
        return record


# The modules that format 1 pickles name and that no longer exist: for each, the public classes,
# and the internal names that load as a `ReleasedRecord`.
_RELEASED_MODULES = {
    "estimators.spares": ("", "Spares Transient"),
    "estimators.stochastic": ("", "Continuation"),
    "layers": ("", ""),
    "layers.activations": ("Identity Sigmoid Tanh ReLU LeakyReLU SELU Softmax", ""),
    "layers.affine": ("Affine", ""),
    "layers.base": ("Layer", ""),
    "layers.dropout": ("Dropout", ""),
    "layers.losses": (
        "Loss CrossEntropy BinaryCrossEntropy SoftmaxCrossEntropy SigmoidCrossEntropy "
        "SquaredError PoissonLoss",
        "",
    ),
    "model": ("", ""),
    "model.encoder": ("", "Encoder"),
    "model.encoding": ("", "Categorical Encoding Numeric"),
    "model.model": ("Model", ""),
    "network": ("Network", ""),
    "spec": ("Optimizer", "Spec"),
    "tables": ("", ""),
    "tables.schema": ("", "Column Schema Target"),
    "tables.vocabulary": ("", "Vocabulary _loose_key spelling_key"),
    "training.checkpoint": ("", "Age Checkpoint"),
    "training.recipe": ("Stopping", ""),
}


def find_released_module(name: str, get_public_class: Callable[[str], type]) -> ModuleSpec | None:
    """The spec of a removed module, through which `pickle.load` resolves its names."""
    if name.removeprefix("mlp_accel.") not in _RELEASED_MODULES:
        return None
    return ModuleSpec(name, _ReleasedModuleLoader(get_public_class), is_package=True)


class _ReleasedModuleLoader(Loader):
    def __init__(self, get_public_class: Callable[[str], type]) -> None:
        self._get_public_class = get_public_class

    def exec_module(self, module: ModuleType) -> None:
        public_names, internal_names = _RELEASED_MODULES[module.__name__.partition(".")[2]]
        for name in public_names.split():
            setattr(module, name, self._get_public_class(name))
        for name in internal_names.split():
            setattr(module, name, type(name, (ReleasedRecord,), {}))


def upgrade_format1_pickle(cls: type, pickled: State) -> State:
    """Convert the `__dict__` of an instance of a public class, or of a user's subclass of one."""
    for base in cls.__mro__:
        if base.__module__ == "mlp_accel" and base.__name__ in _PICKLE_UPGRADES:
            return _PICKLE_UPGRADES[base.__name__](dict(pickled))
    return pickled


def _upgrade_model(state: State) -> State:
    schema, encoding = state["schema"], state["encoding"]
    network = _get_fields(state["spec"], "widths activations dropouts head dtype")
    tensors = {}
    for member, parameters in enumerate(state["networks"]):
        offset = 0
        for layer, units in enumerate(network["widths"][1:]):
            for name, size in (("weights", network["widths"][layer] * units), ("biases", units)):
                tensors[f"network.{member}.layer.{layer}.{name}"] = parameters[offset:][:size]
                offset += size
    feature_keys = {
        "Numeric": "center gain fill edges periods flagged",
        "Categorical": "codes pooled flagged",
    }
    features = [
        {"type": name.lower(), **_get_fields(feature, feature_keys[name])}
        for feature in encoding.features
        for name in [type(feature).__name__]
    ]
    column_keys = "name kind origin categories missing unit"
    table = {
        "columns": [_get_fields(column, column_keys) for column in schema.columns],
        "target": _get_fields(schema.target, "names task classes"),
        **_get_fields(schema, "has_header missing day_first decimal"),
    }
    encoding_fields = _get_fields(encoding, "soft_limit bin_height target_center target_scale")
    return _upgrade_document(
        {
            "network": network,
            "models": len(state["networks"]),
            "table": table,
            "encoding": {"features": features, **encoding_fields},
            "summary": state["summary"],
            "histories": [vars(history) for history in state["histories"]],
            "tensors": tensors,
        }
    )


def _get_fields(record: ReleasedRecord, names: str) -> State:
    """The attributes in the space-separated `names`, as a format 1 model file stores them."""

    def convert(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return list(map(convert, value))
        return value.item() if hasattr(value, "item") else value

    return {name: convert(getattr(record, name)) for name in names.split()}


def _upgrade_estimator(state: State) -> State:
    state.pop("_predictors", None)
    continuation = state.pop("_continuation", None)
    if continuation is None:
        return {**state, "_warm_start_state": None}
    checkpoint, *values, _engine_pool = continuation.arguments
    progress, *checkpoint_values = checkpoint.arguments
    checkpoint_keys = (
        "update_rule moments row_order initial_learning_rate learning_rate monitor best_score "
        "bad_epoch_count best_and_last_parameters"
    )
    keys = "converged seed random split_state dropout_seed best_validation_loss"
    state["_warm_start_state"] = {
        "checkpoint": {
            "progress": progress.arguments,
            **dict(zip(checkpoint_keys.split(), checkpoint_values, strict=True)),
        },
        **dict(zip(keys.split(), values, strict=True)),
    }
    return state


_PICKLE_UPGRADES: dict[str, Callable[[State], State]] = {
    **dict.fromkeys(
        ("Identity", "Sigmoid", "Tanh", "ReLU", "LeakyReLU", "SELU"),
        lambda state: _rename_keys(state, {"_output": "_saved"}),
    ),
    "Loss": lambda state: _rename_keys(state, {"_shares": "_fractions"}),
    "Model": _upgrade_model,
    "MLPClassifier": _upgrade_estimator,
    "MLPRegressor": _upgrade_estimator,
}
