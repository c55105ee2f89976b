"""Sums over one axis of a matrix, for either memory layout."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..tracing import Value
from .emitter import VectorEmitter
from .operation import Index, Operation, Pointer
from .runtime import RuntimeArguments

VERTICAL_VECTORS = 4  # in one group, so that the sums are not limited by the latency of an addition


class Group(NamedTuple):
    """Elements that are summed together: one line, or for each lane one element of every line."""

    xp: VectorEmitter  # for the group's vectors
    start: Value  # the line, or the offset of the first lane
    is_horizontal: bool
    line_count: Value
    length: Value

    @property
    def size(self) -> Value:
        return self.xp.convert(
            self.length if self.is_horizontal else self.line_count, self.xp.dtype
        )

    def iterate_vectors(self) -> Iterator[tuple[Value, Value]]:
        """The line and offset of each vector, including its padding lanes."""
        xp = self.xp
        if self.is_horizontal:
            return ((self.start, offset) for offset in xp.range(self.length, xp.lane_count))
        return ((line, self.start) for line in xp.range(self.line_count))

    def compute_sums(
        self, get_terms: Callable[[Value, Value], Sequence[Value]], sum_count: int = 1
    ) -> list[Value]:
        """Sum `get_terms(line, offset)`. A horizontal sum is broadcast to all lanes."""
        xp = self.xp
        sums = [xp.create_variable(0) for _ in range(sum_count)]

        def accumulate(line: Value, offset: Value, mask: Value | None) -> None:
            for total, term in zip(sums, get_terms(line, offset), strict=True):
                total.value += term if mask is None else xp.where(mask, term, 0)

        if self.is_horizontal:
            for offset, mask in xp.range_with_mask(self.length):
                accumulate(self.start, offset, mask)
            return [xp.splat(xp.sum_lanes(total.value)) for total in sums]
        for line in xp.range(self.line_count):
            accumulate(line, self.start, None)
        return [total.value for total in sums]

    def load_value(self, values: Value) -> Value:
        """From an array with one element for each sum."""
        xp, pointer = self.xp, values + self.start
        return xp.splat(xp.load_scalar(pointer)) if self.is_horizontal else xp.load(pointer)

    def store_value(self, values: Value, value: Value) -> None:
        xp = self.xp
        xp.store(
            values + self.start, xp.shuffle(value, value, [0]) if self.is_horizontal else value
        )


def iterate_groups(
    xp: VectorEmitter, direction: str, line_count: Value, length: Value
) -> Iterator[Group]:
    """`direction` is "horizontal" for sums along the lines, or "vertical" for sums across them."""
    if direction == "horizontal":
        return (Group(xp, line, True, line_count, length) for line in xp.range(line_count))
    steps = xp.range_interleaved(length, VERTICAL_VECTORS)
    return (Group(wide, offset, False, line_count, length) for wide, offset in steps)


@Operation
def accumulate_sum(
    xp: VectorEmitter, field: str, /, arguments: RuntimeArguments, values: Pointer, count: Index
) -> None:
    """Add `values` to a field of the runtime arguments, in float64 and in a fixed order."""
    total = xp.create_variable(xp.convert(xp.splat(0), "float64"))
    for offset in xp.range(count, xp.lane_count):
        terms = xp.where(xp.mask_first_lanes(count - offset), xp.load(values + offset), 0)
        total.value += xp.convert(terms, "float64")
    arguments[field] += xp.sum_lanes(total.value)
