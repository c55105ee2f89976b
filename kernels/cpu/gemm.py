"""The microkernels of matrix multiplication."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ..tracing import Value
from .elementwise import emit_activation
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation, Pointer
from .target import CACHE_LINE_BYTES, MAX_TILE_HEIGHT, UNIT, has_bfloat16_dot_product

# Part of A may be in another core's cache, at a stride that defeats the hardware prefetcher.
PREFETCH_DISTANCE = 24
PREFETCH_ROWS = 4
MAX_SKIPPING_WIDTH = 12  # vectors
MAX_SKIPPING_K = 64  # the bits of a mask


class _BFloat16Type(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16Type)

    def __hash__(self) -> int:
        return hash("bfloat")


class _ProductStep(NamedTuple):
    """How to decode a word of a packed operand, and to accumulate the product of two."""

    decode: Callable[[Value], Value] = lambda word: word
    multiply_add: Callable[[Value, Value, Value], Value] = lambda total, a, b: total + a * b


_NATIVE_STEP = _ProductStep()


def _list_product_steps(xp: VectorEmitter, number_format: str) -> list[_ProductStep]:
    """One for each pass along k. Emulated bfloat16 takes the even elements, then the odd ones."""

    def add_dot_product(total: Value, a: Value, b: Value) -> Value:
        pairs = ir.VectorType(_BFloat16Type(), 2 * xp.lane_count)
        operands = (xp.builder.bitcast(x.raw, pairs) for x in (a, b))
        return xp.call("llvm.x86.avx512bf16.dpbf16ps.512", xp.vector_type, total.raw, *operands)

    if number_format == "native":
        return [_NATIVE_STEP]
    if has_bfloat16_dot_product():
        return [_ProductStep(multiply_add=add_dot_product)]
    return [
        _ProductStep(lambda word: xp.reinterpret(xp.reinterpret(word, "int32") << 16, xp.dtype)),
        _ProductStep(lambda word: xp.reinterpret(xp.reinterpret(word, "int32") & -65536, xp.dtype)),
    ]


class _Tile:
    """The accumulators of `height` rows and `width` vectors, at `row` and `column` of a result."""

    def __init__(
        self, xp: VectorEmitter, row: Value, column: Value, height: int, width: int
    ) -> None:
        self._xp, self._row, self._column, self._width = xp, row, column, width
        self._accumulators = {
            (i, j): xp.create_variable(0) for i in range(height) for j in range(width)
        }

    def load_if(self, condition: Value, matrix: MatrixPointer) -> None:
        with self._xp.if_then(condition):
            for index, accumulator in self._accumulators.items():
                accumulator.value = self._xp.load(self._locate(matrix, *index))

    def prefetch(self, matrix: MatrixPointer) -> None:
        for index in self._accumulators:
            self._xp.prefetch(self._locate(matrix, *index))

    def add_outer_product(
        self, a_pointers: Sequence[Value], b_pointer: Value, step: _ProductStep = _NATIVE_STEP
    ) -> None:
        """Of one word of each row of A, and one row of B."""
        xp, (decode, multiply_add) = self._xp, step
        b_vectors = [decode(xp.load(b_pointer + j * xp.lane_count)) for j in range(self._width)]
        for i, pointer in enumerate(a_pointers):
            a_vector = decode(xp.splat(xp.load_scalar(pointer)))
            for j, b_vector in enumerate(b_vectors):
                accumulator = self._accumulators[i, j]
                accumulator.value = multiply_add(accumulator.value, a_vector, b_vector)

    def store(self, out: MatrixPointer, direction: str, name: str, saved: MatrixPointer) -> None:
        for index, accumulator in self._accumulators.items():
            pointer = self._locate(saved, *index)
            result = emit_activation(self._xp, direction, name, accumulator.value, pointer)
            self._xp.store(self._locate(out, *index), result)

    def _locate(self, matrix: MatrixPointer, i: int, j: int) -> Value:
        return matrix.at(self._row + i, self._column) + j * self._xp.lane_count


@Operation
def gemm_microkernel(
    xp: VectorEmitter,
    direction: str,
    activation: str,
    /,
    out: MatrixPointer,
    a: Pointer,
    a_row_stride: Index,
    a_column_stride: Index,
    b: MatrixPointer,
    row_count: Index,
    vector_count: Index,
    k: Index,
    accumulate: Index,
    saved: MatrixPointer,
) -> None:
    """out[row_count, vector_count] = a[row_count, k] @ b[k, vector_count], or += if `accumulate`.

    The epilogue applies `emit_activation`. `a` is read one element at a time, so it may have either
    layout. Each sum adds its terms in order, so tile shapes and splits of `k` change no bit.
    """
    max_width, part_count = UNIT.max_tile_width, None
    # An odd count takes one tile of 3, since a tile of 1 is limited by its loads.
    if max_width == 2:
        max_width, part_count = 3, xp.maximum(vector_count / 2, 1)
    # LLVM would step one pointer through the rows of A, in a chain of dependent additions.
    row_offsets = [0, *(xp.make_opaque(i * a_row_stride) for i in range(1, MAX_TILE_HEIGHT))]
    for vector, width in xp.split_evenly(vector_count, max_width, part_count):
        for row, height in xp.split_evenly(row_count, UNIT.get_tile_height(width)):
            tile = _Tile(xp, row, vector * xp.lane_count, height, width)
            tile.load_if(accumulate > 0, out)
            a_column = xp.create_variable(a + row * a_row_stride)
            b_row = xp.create_variable(b.at(0, vector * xp.lane_count))
            for _ in xp.range(k):
                a_pointers = [a_column.value + offset for offset in row_offsets[:height]]
                tile.add_outer_product(a_pointers, b_row.value)
                if width >= UNIT.max_tile_width:  # narrower tiles are limited by their loads
                    distance = PREFETCH_DISTANCE * a_column_stride + MAX_TILE_HEIGHT
                    xp.prefetch(a_column.value + distance)
                a_column.value += a_column_stride
                b_row.value += b.stride
            tile.store(out, direction, activation, saved)


@Operation
def packed_gemm_microkernel(
    xp: VectorEmitter,
    number_format: str,
    direction: str,
    activation: str,
    /,
    out: MatrixPointer,
    a: MatrixPointer,
    b: MatrixPointer,
    row_count: Index,
    vector_count: Index,
    word_count: Index,
    initial: MatrixPointer,
    saved: MatrixPointer,
) -> None:
    """As `gemm_microkernel`, on the results of `packing.pack_operand`, from `initial` or zero."""
    max_width = UNIT.max_tile_width
    has_initial = xp.equal(xp.as_address(initial.pointer), 0) ^ 1
    for row, height in xp.split_evenly(row_count, UNIT.get_tile_height(max_width)):
        a_rows = [a.at(row + i) for i in range(height)]
        for vector in xp.range(vector_count, max_width):
            remaining = xp.minimum(vector_count - vector, max_width)
            for width in xp.switch(remaining, range(1, max_width + 1)):
                tile = _Tile(xp, row, vector * xp.lane_count, height, width)
                tile.load_if(has_initial, initial)
                tile.prefetch(out)
                if direction != "forward":
                    tile.prefetch(saved)
                # The first tiles of a row prefetch the next rows of A, one row each.
                next_row = a.at(row + height + xp.minimum(vector / max_width, height - 1))
                for step in _list_product_steps(xp, number_format):
                    b_row = xp.create_variable(b.at(vector / max_width))
                    for word in xp.range(word_count):
                        tile.add_outer_product([x + word for x in a_rows], b_row.value, step)
                        xp.prefetch(next_row + word)
                        b_row.value += max_width * xp.lane_count
                tile.store(out, direction, activation, saved)


@Operation
def zero_skipping_microkernel(
    xp: VectorEmitter,
    direction: str,
    activation: str,
    /,
    out: MatrixPointer,
    a: MatrixPointer,
    b: MatrixPointer,
    row_count: Index,
    vector_count: Index,
    k: Index,
    k_block_size: Index,
    accumulate: Index,
    saved: MatrixPointer,
) -> None:
    """`gemm_microkernel` for a row-major A, without the terms whose factor from A is zero.

    For a finite B, the bits are the same. A tile is one row, so each multiply-add loads from B,
    and `k_block_size` rows of the tile's columns should fit the L1 cache.
    """
    line_length = CACHE_LINE_BYTES * xp.lane_count // UNIT.vector_bytes
    for vector, width in xp.split_evenly(vector_count, MAX_SKIPPING_WIDTH):
        column = vector * xp.lane_count
        for start in xp.range(k, k_block_size):
            length, b_block = xp.minimum(k - start, k_block_size), b.at(start, column)
            # Each mask is computed a row early, so that the loop's last branch resolves early.
            next_mask = xp.create_variable(_find_nonzeros(xp, a.at(0, start), length))
            for row in xp.range(row_count):
                mask, a_row = next_mask.value, a.at(row, start)
                next_row = a.at(xp.minimum(row + 1, row_count - 1), start)
                next_mask.value = _find_nonzeros(xp, next_row, length)
                for offset in (*range(0, MAX_SKIPPING_K, line_length), MAX_SKIPPING_K - 1):
                    xp.prefetch(a_row + (PREFETCH_ROWS * a.stride + offset))
                tile = _Tile(xp, row, column, 1, width)
                tile.load_if(start + accumulate > 0, out)
                for index in xp.iterate_set_bits(mask):
                    # An indexed address would cost each multiply-add another micro-op on Intel.
                    b_row = xp.make_opaque(b_block + index * b.stride)
                    tile.add_outer_product([a_row + index], b_row)
                is_last = xp.where(start + length < k, xp.as_index(0), 1)
                for case in xp.switch(is_last, (0, 1)):
                    epilogue = (direction, activation) if case else ("forward", "identity")
                    tile.store(out, *epilogue, saved)


def _find_nonzeros(xp: VectorEmitter, line: Value, length: Value) -> Value:
    """A bit for each of up to `MAX_SKIPPING_K` elements, which is set unless it is zero."""
    bits = xp.create_variable(xp.as_index(0))
    for offset, mask in xp.range_with_mask(length):
        is_zero = xp.equal(xp.load(line + offset, mask), 0)
        bits.value += (xp.pack_mask(is_zero) ^ (2**xp.lane_count - 1)) << offset
    return bits.value


def get_dot_tile_shape(lane_count: int) -> tuple[int, int]:
    """Besides its accumulators, a tile holds a vector of each line of A, and one of B."""
    width = min(4, lane_count)
    return min(MAX_TILE_HEIGHT, (UNIT.register_count - 1) // (width + 1)), width


@Operation
def dot_microkernel(
    xp: VectorEmitter,
    /,
    out: MatrixPointer,
    a: MatrixPointer,
    b: MatrixPointer,
    row_count: Index,
    column_count: Index,
    k: Index,
) -> None:
    """out[i, j] = dot(line i of `a`, line j of `b`): no transpose, but horizontal sums."""

    def load_vector(pointer: Value, mask: Value | None) -> Value:
        return xp.load(pointer) if mask is None else xp.where(mask, xp.load(pointer), 0)

    max_height, width = get_dot_tile_shape(xp.lane_count)
    for column in xp.range(column_count, width):
        for row, height in xp.split_evenly(row_count, max_height):
            accumulators = [[xp.create_variable(0) for _ in range(width)] for _ in range(height)]
            a_lines = [a.at(row + i) for i in range(height)]
            for offset, mask in xp.range_with_mask(k):
                a_vectors = [load_vector(line + offset, mask) for line in a_lines]
                for j in range(width):
                    b_vector = load_vector(b.at(column + j) + offset, mask)
                    for line, a_vector in zip(accumulators, a_vectors, strict=True):
                        line[j].value += a_vector * b_vector
            for i, line in enumerate(accumulators):
                sums = xp.sum_lanes_of_each([accumulator.value for accumulator in line])
                xp.store(out.at(row + i, column), sums)
