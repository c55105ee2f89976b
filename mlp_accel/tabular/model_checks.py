"""Verifies that the parts of a `Model` agree, because the kernels check no bounds."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlp_accel.errors import InputError

from .ensemble import Member

if TYPE_CHECKING:
    from .model import Model


def check_model(model: "Model") -> None:
    columns, target, encoding = model.schema.features, model.schema.target, model.encoding
    _check_equal("encoded column count", len(encoding.features), "feature count", len(columns))
    for feature, column in zip(encoding.features, columns, strict=True):
        if not feature.matches_column(column):
            raise InputError(f"the encoding of column {column.name!r} does not match the column")
    if not model.members:
        raise InputError("a model requires at least one network")
    spec = model.spec
    if spec.is_classifier == (target.task == "regression"):
        raise InputError(f"the {spec.loss.name} loss does not apply to the task {target.task}")
    output_count = len(target.classes or target.names)
    if (spec.output_width, len(target.classes)) == (1, 2):
        output_count = 1
    _check_members(model, model.members, output_count * spec.loss.outputs_per_target)
    if any(member.spec.loss != spec.loss for member in model.members):
        raise InputError("all networks of a model must have the same loss")
    if not len(encoding.target_center) == len(encoding.target_scale) in (0, output_count):
        raise InputError(f"the target scaling must have 0 or {output_count} entries")
    if model.intervals:
        _check_members(model, model.intervals.members, len(target.names))
    for history in model.histories:
        optional_curves = history.accuracy, history.validation_loss, history.validation_accuracy
        for curve in (history.loss, *filter(None, optional_curves)):
            _check_equal("curve length", len(curve), "history length", len(history))


def _check_members(model: "Model", members: Sequence[Member], output_count: int) -> None:
    for spec, parameters, weight in members:
        input_width = spec.input_width
        _check_equal(
            "encoder output width", model.encoder.width, "network input width", input_width
        )
        _check_equal("network output width", spec.output_width, "target width", output_count)
        _check_equal("network dtype", spec.dtype, "encoder dtype", model.encoder.dtype)
        _check_equal("parameter shape", parameters.shape, "expected shape", (spec.parameter_count,))
        if not 0 <= weight < math.inf:
            raise InputError(f"a network's weight must be >= 0 and finite, got {weight}")
    if not any(member.weight for member in members):
        raise InputError("at least one network must have a positive weight")


def _check_equal(name: str, actual: object, expected_name: str, expected: object) -> None:
    if actual != expected:
        raise InputError(f"{name} {actual} does not match {expected_name} {expected}")
