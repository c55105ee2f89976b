"""Converts a `Model` to and from its document: JSON values, and arrays under "tensors".

Model files and pickles hold the same document. docs/model-format.md describes it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mlp_accel.tabular.ensemble import Member
from mlp_accel.tabular.intervals import Intervals
from mlp_accel.training.history import History

from .codecs import FLOAT, INTEGER, require_type
from .schema_codec import ENCODING, SCHEMA
from .spec_codec import SPEC

if TYPE_CHECKING:
    from mlp_accel.tabular.model import Model

_HISTORY_DTYPES = {
    "iteration": "int64",
    "loss": "float64",
    "accuracy": "float64",
    "penalty": "float64",
    "validation_loss": "float64",
    "validation_accuracy": "float64",
}


def encode_model(model: "Model") -> dict[str, Any]:
    tensors: dict[str, np.ndarray] = {}
    networks, interval_networks = _encode_members(model.members, tensors, "network"), []
    if model.intervals:
        interval_networks = _encode_members(model.intervals.members, tensors, "interval_network")
        tensors["interval_scores"] = np.asarray(model.intervals.scores, np.float64)
    for index, history in enumerate(model.histories):
        for name, dtype in _HISTORY_DTYPES.items():
            tensors[f"history.{index}.{name}"] = np.array(getattr(history, name), dtype)
    return {
        "table": SCHEMA.encode(model.schema),
        "encoding": ENCODING.encode(model.encoding),
        "networks": networks,
        "interval_networks": interval_networks,
        "history_count": len(model.histories),
        "summary": model.summary,
        "tensors": tensors,
    }


def decode_model(document: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `Model`. Raises as a `Codec` does if the document is invalid."""
    tensors = document["tensors"]
    intervals = None
    if members := _decode_members(document["interval_networks"], tensors, "interval_network"):
        scores = np.asarray(tensors["interval_scores"], np.float64)
        intervals = Intervals(members, scores.reshape(-1, members[0].spec.output_width))
    history_indices = range(INTEGER.decode(document["history_count"]))
    return {
        "schema": SCHEMA.decode(document["table"]),
        "encoding": ENCODING.decode(document["encoding"]),
        "members": _decode_members(document["networks"], tensors, "network"),
        "intervals": intervals,
        "histories": [_decode_history(tensors, f"history.{index}.") for index in history_indices],
        "summary": require_type(document["summary"], dict),
    }


def _encode_members(members: Sequence[Member], tensors: dict[str, Any], prefix: str) -> list[Any]:
    """Add the members' parameters to `tensors`, and return their JSON entries."""
    for index, (spec, parameters, _) in enumerate(members):
        for info in spec.parameters:
            tensors[f"{prefix}.{index}.{info.name}"] = info.view(parameters)
    return [{"weight": float(weight), "spec": SPEC.encode(spec)} for spec, _, weight in members]


def _decode_members(entries: list[Any], tensors: dict[str, Any], prefix: str) -> list[Member]:
    members = []
    for index, entry in enumerate(entries):
        spec = SPEC.decode(entry["spec"])
        # Checking the shapes first prevents a large allocation for a corrupt spec.
        arrays = [
            np.reshape(tensors[f"{prefix}.{index}.{info.name}"], info.shape)
            for info in spec.parameters
        ]
        members.append(Member(spec, spec.flatten_parameters(arrays), FLOAT.decode(entry["weight"])))
    return members


def _decode_history(tensors: dict[str, Any], prefix: str) -> History:
    curves = {
        name: np.asarray(tensors[prefix + name], dtype).ravel().tolist()
        for name, dtype in _HISTORY_DTYPES.items()
    }
    return History(**curves)
