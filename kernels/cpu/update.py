"""The optimizer's update, gradient clipping, and the proximal step of group lasso."""

from collections.abc import Iterator
from functools import reduce
from operator import add

from .. import formulas
from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Float, Index, MatrixPointer, Operation, Pointer
from .reduction import Group, iterate_groups
from .runtime import RuntimeArguments

PREFETCH_LINES = 4  # a panel's lines are too short for the hardware prefetcher


class _Updater:
    """Emits one vector's update. The moments, then any average, are `copy_stride` apart.

    `options` may contain "clip" and "average". `constants` holds the rule's constants, and then
    one minus the average's decay.
    """

    def __init__(
        self,
        xp: VectorEmitter,
        rule_name: str,
        options: str,
        arguments: RuntimeArguments,
        constants: Value,
        copy_stride: Value,
    ) -> None:
        self._xp, self._rule = xp, formulas.UPDATE_RULES[rule_name]
        *self._constants, self._one_minus_decay = (
            xp.load_scalar(constants + index) for index in range(self._rule.constants + 1)
        )
        self._clip_factor = arguments.load_float("clip_factor") if "clip" in options else None
        self._has_average, self._step = "average" in options, arguments.load_float("step")
        copy_count = 1 + self._rule.moments + self._has_average
        self.offsets = [copy_stride * index for index in range(copy_count)]
        self.rate, self.l2, self.decay = map(arguments.load_float, ("rate", "l2", "decay"))

    def update_vector(
        self, pointer: Value, gradient: Value, *coefficients: Value, is_table: bool = False
    ) -> Value:
        """`coefficients` are the rate, l2 and decay. Returns the value before the update."""
        xp, pointers = self._xp, [pointer + offset for offset in self.offsets]
        value, *moments = (xp.load(each) for each in pointers[: 1 + self._rule.moments])
        if self._clip_factor is not None:
            gradient *= self._clip_factor
        results = formulas.update(
            xp, self._rule, value, gradient, moments, self._constants, *coefficients
        )
        if self._has_average:
            average = results[0]
            if not is_table:
                average = formulas.update_average(
                    xp, xp.load(pointers[-1]), average, self._one_minus_decay, self._step
                )
            results = (*results, average)
        for each, result in zip(pointers, results, strict=True):
            xp.store(each, result)
        return value


@Operation
def update_parameters(
    xp: VectorEmitter,
    rule_name: str,
    options: str,
    rank: str,
    /,
    arguments: RuntimeArguments,
    constants: Pointer,
    copy_stride: Index,
    values: MatrixPointer,
    gradients: MatrixPointer,
    factors: MatrixPointer,
    line_count: Index,
    length: Index,
    weight_line_count: Index,
    weight_length: Index,
    weight_rate_scale: Float,
    bias_rate_scale: Float,
    squared_weights: Pointer,
) -> None:
    """One optimizer step on a panel.

    If `rank` is not 0, the gradient is `factors.T @ gradients`, which have `rank` lines each.
    Elements beyond `weight_line_count` or `weight_length` are biases or padding, without a penalty.
    """
    updater = _Updater(xp, rule_name, options, arguments, constants, copy_stride)
    weight_rate, bias_rate = updater.rate * weight_rate_scale, updater.rate * bias_rate_scale
    decay = updater.decay * weight_rate_scale
    # A separate accumulator for each line shortens the dependency chain.
    squares, line_squares = xp.create_variable(0), xp.create_variable(0)

    def update_vector(line: Value, offset: Value, is_weight: Value | None) -> None:
        def select(of_weight: Value, of_bias: Value | int = 0) -> Value:
            return of_weight if is_weight is None else xp.where(is_weight, of_weight, of_bias)

        pointer = values.at(line, offset)
        for copy_offset in updater.offsets:
            xp.prefetch(pointer + (copy_offset + PREFETCH_LINES * values.stride))
        terms = [factor * xp.load(gradients.at(k, offset)) for k, factor in enumerate(line_factors)]
        gradient = reduce(add, terms) if terms else xp.load(gradients.at(line, offset))
        coefficients = select(weight_rate, bias_rate), select(updater.l2), select(decay)
        value = updater.update_vector(pointer, gradient, *coefficients)
        line_squares.value += select(value * value)

    for line in xp.range(line_count):
        line_factors = [xp.splat(xp.load_scalar(factors.at(k, line))) for k in range(int(rank))]
        weight_count = xp.where(line < weight_line_count, xp.minimum(weight_length, length), 0)
        unmasked_length = weight_count & -xp.lane_count
        for offset in xp.range(unmasked_length, xp.lane_count):
            update_vector(line, offset, None)
        for offset in xp.range(length, xp.lane_count, start=unmasked_length):
            update_vector(line, offset, xp.mask_first_lanes(weight_count - offset))
        squares.value += line_squares.value
        line_squares.value = xp.splat(0)
    xp.store_scalar(squared_weights, xp.sum_lanes(squares.value))


def _iterate_used_rows(xp: VectorEmitter, used_rows: Value) -> Iterator[Value]:
    """`used_rows` is the list of `embedding.accumulate_table_gradient`."""
    used = xp.as_pointer(used_rows, "int32")
    for index in xp.range(xp.convert(xp.load_scalar(used), "int64")):
        yield xp.convert(xp.load_scalar(used + (index + 1)), "int64")


@Operation
def update_table_rows(
    xp: VectorEmitter,
    rule_name: str,
    options: str,
    /,
    arguments: RuntimeArguments,
    constants: Pointer,
    copy_stride: Index,
    table: MatrixPointer,
    gradients: MatrixPointer,
    length: Index,
    rate_scale: Float,
    used_rows: Index,
    used_flags: Index,
) -> None:
    """One optimizer step on the used rows. It then clears their gradients, flags and list."""
    updater = _Updater(xp, rule_name, options, arguments, constants, copy_stride)
    coefficients = updater.rate * rate_scale, updater.l2, updater.decay * rate_scale
    for row in _iterate_used_rows(xp, used_rows):
        for offset in xp.range(length, xp.lane_count):
            gradient = xp.load(gradients.at(row, offset))
            updater.update_vector(table.at(row, offset), gradient, *coefficients, is_table=True)
            xp.store(gradients.at(row, offset), xp.splat(0))
        xp.store_scalar(xp.as_pointer(used_flags, "int32") + row, 0)
    xp.store_scalar(xp.as_pointer(used_rows, "int32"), 0)


@Operation
def sum_squares(
    xp: VectorEmitter,
    lines: str,
    /,
    values: MatrixPointer,
    selection: Index,
    length: Index,
    out: Index,
) -> None:
    """Store a float64 sum at `out`. `selection` is a line count for "all", or the "used" list."""
    total = xp.create_variable(xp.convert(xp.splat(0), "float64"))
    for line in xp.range(selection) if lines == "all" else _iterate_used_rows(xp, selection):
        for offset, mask in xp.range_with_mask(length):
            total.value += xp.convert(xp.load(values.at(line, offset), mask), "float64") ** 2
    xp.store_scalar(xp.as_pointer(out, "float64"), xp.sum_lanes(total.value))


@Operation
def compute_clip_factor(
    xp: VectorEmitter, /, arguments: RuntimeArguments, squares: Pointer, count: Index, norm: Float
) -> None:
    """From the partial sums of the gradient's squares. Its dtype must be float64."""
    total = xp.create_variable(xp.convert(xp.as_index(0), xp.dtype))
    for index in xp.range(count):
        total.value += xp.load_scalar(squares + index)
    arguments["clip_factor"] = formulas.get_clip_factor(xp, total.value, norm)


@Operation
def apply_group_lasso(
    xp: VectorEmitter,
    direction: str,
    /,
    arguments: RuntimeArguments,
    period: Index,
    strength: Float,
    weights: MatrixPointer,
    line_count: Index,
    length: Index,
) -> None:
    """`formulas.apply_group_lasso`, if the step is a positive multiple of `period`."""
    step = arguments["step"]
    threshold = strength * xp.convert(period, xp.dtype) * arguments.load_float("rate")
    with xp.if_then(xp.equal(step, step / period * period) & (step > 0)):
        for group in iterate_groups(xp, direction, line_count, length):
            _shrink_group(group, weights, threshold)


def _shrink_group(group: Group, weights: MatrixPointer, threshold: Value) -> None:
    xp = group.xp
    (total,) = group.compute_sums(lambda *index: [xp.load(weights.at(*index)) ** 2])
    factor = 1 - threshold / xp.sqrt(total / group.size)
    factor = xp.where(factor > 0, factor, 0)
    for line, offset in group.iterate_vectors():
        value = xp.load(weights.at(line, offset))
        is_weight = xp.mask_first_lanes(group.length - offset)  # a bias may share the vector
        xp.store(weights.at(line, offset), xp.where(is_weight, value * factor, value))
