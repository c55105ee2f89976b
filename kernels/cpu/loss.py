"""Outputs, losses and their gradients, on column-major matrices: each lane is one row."""

import math
from collections.abc import Callable

from ..formulas import LOSSES
from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation, Pointer
from .runtime import RuntimeArguments

ColumnLoader = Callable[[Value], Value]  # from an output's index to its value in each lane


def _create_loader(xp: VectorEmitter, matrix: MatrixPointer, row: Value) -> ColumnLoader:
    return lambda column: xp.load(matrix.at(column, row))


def _find_maximum(xp: VectorEmitter, load: ColumnLoader, width: Value) -> tuple[Value, Value]:
    """The maximum of each row, and the index of its first occurrence."""
    maximum, argmax = xp.create_variable(-math.inf), xp.create_variable(0)
    for column in xp.range(width):
        value = load(column)
        argmax.value = xp.where(value > maximum.value, xp.convert(column, xp.dtype), argmax.value)
        maximum.value = xp.maximum(maximum.value, value)
    return maximum.value, argmax.value


class _Outputs:
    """The arguments of a loss's formulas, and its outputs, for one vector of rows.

    `constants` has an element for each output. Softmax stores its exponentials in `buffer`.
    """

    def __init__(
        self,
        xp: VectorEmitter,
        name: str,
        logits: MatrixPointer,
        buffer: MatrixPointer,
        row: Value,
        width: Value,
        constants: Value,
    ) -> None:
        self._xp, self._formula, self._constants = xp, LOSSES[name], constants
        self._load_logit = _create_loader(xp, logits, row)
        self._load_exponential = _create_loader(xp, buffer, row)
        self._maximum, self.argmax = _find_maximum(xp, self._load_logit, width)
        self._is_softmax = name == "softmax"
        if self._is_softmax:
            total = xp.create_variable(0)
            for column in xp.range(width):
                exponential = self._formula.output(xp, self._load_logit(column) - self._maximum)
                xp.store(buffer.at(column, row), exponential)
                total.value += exponential
            self._log_total, self._reciprocal = xp.log(total.value), 1 / total.value

    def load_z(self, column: Value) -> Value:
        logit = self._load_logit(column)
        return logit - self._maximum - self._log_total if self._is_softmax else logit

    def load_extra_arguments(self, column: Value) -> list[Value]:
        xp, count = self._xp, self._formula.extra_count
        constant = [xp.splat(xp.load_scalar(self._constants + column))] if count else []
        return [*constant, self._load_logit(column ^ 1)] if count > 1 else constant

    def compute_output(self, column: Value) -> Value:
        if self._is_softmax:
            return self._load_exponential(column) * self._reciprocal
        extra = self.load_extra_arguments(column)
        return self._formula.output(self._xp, self._load_logit(column), *extra)


@Operation
def apply_output_function(
    xp: VectorEmitter,
    name: str,
    /,
    out: MatrixPointer,
    logits: MatrixPointer,
    row_count: Index,
    width: Index,
    constants: Pointer,
) -> None:
    for row in xp.range(row_count, xp.lane_count):
        outputs = _Outputs(xp, name, logits, out, row, width, constants)
        for column in xp.range(width):
            xp.store(out.at(column, row), outputs.compute_output(column))


@Operation
def compute_loss(
    xp: VectorEmitter,
    name: str,
    target_kind: str,
    /,
    arguments: RuntimeArguments,
    logits: MatrixPointer,
    targets: MatrixPointer,
    gradients: MatrixPointer,
    row_count: Index,
    width: Index,
    constants: Pointer,
    sample_weights: Pointer,
    losses: Pointer,
    correct_weights: Pointer,
) -> None:
    """Each row's weighted loss, its weight if it is correct, and the gradient in its logits."""
    scale, max_term = arguments.load_float("scale"), arguments.load_float("max_loss_term")
    formula, has_labels = LOSSES[name], target_kind == "labels"
    for row in xp.range(row_count, xp.lane_count):
        load_target = _create_loader(xp, targets, row)
        label, weight = xp.load(targets.at(0, row)), xp.load(sample_weights + row)
        outputs = _Outputs(xp, name, logits, gradients, row, width, constants)
        loss, weight_if_all_correct = xp.create_variable(0), xp.create_variable(weight)
        for column in xp.range(width):
            if has_labels:
                target = xp.where(xp.equal(label, xp.convert(column, xp.dtype)), 1, 0)
            else:
                target = load_target(column)
            z, extra = outputs.load_z(column), outputs.load_extra_arguments(column)
            term = xp.as_float_vector(formula.loss(xp, z, target, *extra))
            loss.value += xp.minimum(term, max_term)
            is_wrong = (z > 0) ^ (target > 0.5)
            weight_if_all_correct.value = xp.where(is_wrong, 0, weight_if_all_correct.value)
            if formula.gradient is None:
                gradient = outputs.compute_output(column) - target
            else:
                gradient = formula.gradient(xp, z, target, *extra)
            xp.store(gradients.at(column, row), gradient * (weight * scale))

        if has_labels or name == "softmax":
            expected = label if has_labels else _find_maximum(xp, load_target, width)[1]
            correct_weight = xp.where(xp.equal(outputs.argmax, expected), weight, 0)
        else:
            correct_weight = weight_if_all_correct.value if name == "sigmoid" else xp.splat(0)
        xp.store(losses + row, loss.value * weight)
        xp.store(correct_weights + row, correct_weight)
