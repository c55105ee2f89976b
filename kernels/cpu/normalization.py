"""Layer, RMS and batch normalization, and PReLU: the layers with a parameter for each feature.

The `kind` "running" is batch normalization with the running statistics.
"""

from collections.abc import Iterator

from .. import formulas
from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Float, Index, MatrixPointer, Operation, Pointer
from .reduction import Group, iterate_groups


def _iterate_groups(
    xp: VectorEmitter, layout: str, sums_rows: bool, line_count: Value, length: Value
) -> Iterator[Group]:
    """The rows of each feature if `sums_rows`, or else the features of each row."""
    is_vertical = (layout == "row_major") == sums_rows
    return iterate_groups(xp, "vertical" if is_vertical else "horizontal", line_count, length)


def _load_parameter(
    xp: VectorEmitter, layout: str, values: Value, line: Value, offset: Value
) -> Value:
    """The parameter of each feature in a vector. With the `layout` "shared", there is only one."""
    if layout == "row_major":
        return xp.load(values + offset)
    return xp.splat(xp.load_scalar(values if layout == "shared" else values + line))


@Operation
def normalize(
    xp: VectorEmitter,
    kind: str,
    layout: str,
    /,
    out: MatrixPointer,
    normalized: MatrixPointer,
    source: MatrixPointer,
    line_count: Index,
    length: Index,
    inverse_deviations: Pointer,
    epsilon: Float,
    scales: Pointer,
    shifts: Pointer,
    running_means: Pointer,
    running_variances: Pointer,
    mean_momentum: Float,
    variance_momentum: Float,
) -> None:
    """`normalized` and `inverse_deviations` are for the backward pass. The former may be `out`."""

    def normalize_group(xp: VectorEmitter, group: Group) -> None:
        def load_centered(line: Value, offset: Value) -> Value:
            value = xp.load(source.at(line, offset))
            return value if kind == "rms" else value - mean

        if kind == "running":
            mean, variance = group.load_value(running_means), group.load_value(running_variances)
        else:
            inverse_size = 1 / group.size
            if kind != "rms":
                mean = group.compute_sums(lambda *at: [xp.load(source.at(*at))])[0] * inverse_size
            (total,) = group.compute_sums(lambda *at: [load_centered(*at) ** 2])
            variance = total * inverse_size
        if kind == "batch":
            _update_statistic(group, running_means, mean_momentum, mean)
            _update_statistic(group, running_variances, variance_momentum, total / (group.size - 1))
        inverse_deviation = 1 / xp.sqrt(variance + epsilon)
        group.store_value(inverse_deviations, inverse_deviation)
        for index in group.iterate_vectors():
            value = load_centered(*index) * inverse_deviation
            xp.store(normalized.at(*index), value)
            value *= _load_parameter(xp, layout, scales, *index)
            if kind != "rms":
                value += _load_parameter(xp, layout, shifts, *index)
            xp.store(out.at(*index), value)

    for group in _iterate_groups(xp, layout, kind in ("batch", "running"), line_count, length):
        normalize_group(group.xp, group)


def _update_statistic(group: Group, values: Value, momentum: Value, target: Value) -> None:
    with group.xp.if_then(momentum > 0):
        value = group.load_value(values)
        group.store_value(values, value + momentum * (target - value))


@Operation
def normalize_backward(
    xp: VectorEmitter,
    kind: str,
    layout: str,
    /,
    out: MatrixPointer,
    gradient: MatrixPointer,
    normalized: MatrixPointer,
    line_count: Index,
    length: Index,
    inverse_deviations: Pointer,
    scales: Pointer,
) -> None:
    """The gradient of the inputs."""

    def propagate_group(xp: VectorEmitter, group: Group) -> None:
        def load_scaled(*index: Value) -> Value:
            return xp.load(gradient.at(*index)) * _load_parameter(xp, layout, scales, *index)

        def compute_terms(*index: Value) -> list[Value]:
            scaled = load_scaled(*index)
            return [scaled * xp.load(normalized.at(*index)), scaled]

        inverse_deviation = group.load_value(inverse_deviations)
        if kind != "running":
            sums = group.compute_sums(compute_terms, sum_count=2)
            projection, mean = (total * (1 / group.size) for total in sums)
        for index in group.iterate_vectors():
            value = load_scaled(*index)
            if kind in ("layer", "batch"):
                value -= mean
            if kind != "running":
                value -= xp.load(normalized.at(*index)) * projection
            xp.store(out.at(*index), value * inverse_deviation)

    for group in _iterate_groups(xp, layout, kind in ("batch", "running"), line_count, length):
        propagate_group(group.xp, group)


@Operation
def apply_prelu(
    xp: VectorEmitter,
    direction: str,
    layout: str,
    /,
    out: MatrixPointer,
    inputs: MatrixPointer,
    gradient: MatrixPointer,
    line_count: Index,
    length: Index,
    slopes: Pointer,
) -> None:
    for line in xp.range(line_count):
        for offset in xp.range(length, xp.lane_count):
            z = xp.load(inputs.at(line, offset))
            slope = _load_parameter(xp, layout, slopes, line, offset)
            if direction == "forward":
                result = formulas.prelu(xp, z, slope)
            else:
                result, _ = formulas.prelu_backward(
                    xp, z, xp.load(gradient.at(line, offset)), slope
                )
            xp.store(out.at(line, offset), result)


@Operation
def accumulate_feature_gradients(
    xp: VectorEmitter,
    parameters: str,
    layout: str,
    /,
    gradient: MatrixPointer,
    saved: MatrixPointer,
    line_count: Index,
    length: Index,
    first_out: Pointer,
    second_out: Pointer,
) -> None:
    """Add to the gradients of the `parameters`: "scales", "scales_and_shifts" or "slopes".

    `saved` holds the normalized values, or PReLU's inputs. "shared_slope" also sums the features.
    """
    outs = [first_out, second_out] if parameters == "scales_and_shifts" else [first_out]

    def accumulate_group(xp: VectorEmitter, group: Group) -> None:
        def compute_terms(*index: Value) -> list[Value]:
            grad, value = xp.load(gradient.at(*index)), xp.load(saved.at(*index))
            if parameters in ("slopes", "shared_slope"):
                return [formulas.prelu_backward(xp, value, grad, 0)[1]]
            return [grad * value, grad][: len(outs)]

        # Padding must stay zero. A horizontal sum is in every lane, and counts once.
        mask = xp.mask_first_lanes(xp.as_index(1) if group.is_horizontal else length - group.start)
        for out, sums in zip(outs, group.compute_sums(compute_terms, len(outs)), strict=True):
            total = xp.where(mask, sums, 0)
            if parameters == "shared_slope":
                xp.store_scalar(out, xp.load_scalar(out) + xp.sum_lanes(total))
            else:
                group.store_value(out, total + group.load_value(out))

    for group in _iterate_groups(xp, layout, True, line_count, length):
        accumulate_group(group.xp, group)
