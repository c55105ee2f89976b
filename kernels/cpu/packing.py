"""Packing the operands of a matrix product, as in BLIS.

A packed operand is a matrix of *words*. In the `number_format` "native", a word is one element. In
"bfloat16", it is a pair of rounded elements adjacent along k, the even one in its low bits.
"""

from .. import formulas
from ..tracing import Value
from .data_movement import transpose_tile
from .emitter import VectorEmitter
from .operation import Index, MatrixPointer, Operation
from .target import UNIT

PREFETCH_LINES = 8


def _combine_pair(xp: VectorEmitter, even: Value, odd: Value) -> Value:
    low, high = (formulas.round_to_bfloat16(xp.reinterpret(x, "int32")) for x in (even, odd))
    return xp.reinterpret((low >> 16) ^ high, xp.dtype)


@Operation
def pack_operand(
    xp: VectorEmitter,
    operand: str,
    number_format: str,
    source_axis: str,
    /,
    out: MatrixPointer,
    source: MatrixPointer,
    k: Index,
    width: Index,
) -> None:
    """`source` has `k` by `width` elements, in lines along the `source_axis` "k" or "width".

    For the `operand` "a", each of the `width` lines of `out` holds its words along k. For "b", each
    line of `out` is a micro-panel, as wide as a register tile, which holds one row for each word.
    The words along k are padded to full vectors.
    """
    lane_count, is_paired = xp.lane_count, number_format == "bfloat16"
    word_count = (k + 1) >> 1 if is_paired else k
    panel_width = UNIT.max_tile_width * lane_count

    def load_words(word: Value, column: Value) -> Value:
        """A vector along the source's axis. A pair's missing element is zero."""
        if source_axis == "k" and is_paired:
            offsets = [2 * word, 2 * word + lane_count]
            halves = [xp.load(source.at(column, x), xp.mask_first_lanes(k - x)) for x in offsets]
            return _combine_pair(xp, *xp.deinterleave(halves[0], halves[1], lane_count))
        if source_axis == "k":
            return xp.load(source.at(column, word))
        if not is_paired:
            return xp.load(source.at(word, column))
        even, odd = (xp.load(source.at(xp.minimum(2 * word + i, k - 1), column)) for i in (0, 1))
        return _combine_pair(xp, even, xp.where(2 * word + 1 < k, odd, 0))

    def store_words(word: Value, column: Value, words: Value) -> None:
        if operand == "a":
            xp.store(out.at(column, word), words)
        else:
            panel = column >> (panel_width.bit_length() - 1)
            xp.store(out.at(panel, word * panel_width + (column & (panel_width - 1))), words)

    if operand == "a" and source_axis == "k":
        for column in xp.range(width):
            for word in xp.range(word_count, lane_count):
                store_words(word, column, load_words(word, column))
    elif operand == "b" and source_axis == "width":
        for word in xp.range(word_count):
            for column in xp.range(width, lane_count):
                xp.prefetch(source.at((word + PREFETCH_LINES) * (1 + is_paired), column))
                store_words(word, column, load_words(word, column))
    elif operand == "a":
        for word in xp.range(word_count, lane_count):
            for column in xp.range(width, lane_count):
                tile = [load_words(word + i, column) for i in range(lane_count)]
                for i, words in enumerate(transpose_tile(xp, tile)):
                    store_words(word, column + i, words)
    else:
        for column in xp.range(width, lane_count):
            columns = [xp.minimum(column + i, width - 1) for i in range(lane_count)]
            for word in xp.range(word_count, lane_count):
                for each in columns:
                    xp.prefetch(source.at(each + lane_count, word * (1 + is_paired)))
                tile = [load_words(word, each) for each in columns]
                for i, words in enumerate(transpose_tile(xp, tile)):
                    store_words(word + i, column, words)
