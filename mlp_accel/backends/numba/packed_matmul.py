"""Matrix products on packed operands: large ones, and all those in bfloat16.

As in BLIS, a block of B is packed to fit the L2 cache, and each row tile of A then stays in the L1
cache while it meets all of that block. A is k-contiguous, so it needs packing only for bfloat16.
"""

from mlp_accel.core.spec import LayerInfo, NetworkSpec
from mlp_accel.kernels.cpu.gemm import packed_gemm_microkernel
from mlp_accel.kernels.cpu.operation import Call
from mlp_accel.kernels.cpu.packing import pack_operand
from mlp_accel.kernels.cpu.target import L1_CACHE_BYTES, L2_CACHE_BYTES, UNIT
from mlp_accel.utils.integers import ceil_div, round_up

from .arena import Matrix
from .matmul import NO_EPILOGUE, Epilogue, split_range
from .thread_pool import PACKING_ADDRESS, PACKING_BYTES

MIN_ROWS = 96  # over which to amortize the packing of B
MIN_WEIGHT_BYTES = L2_CACHE_BYTES // 4
# The words along k in one block: a row tile of A takes about a third of the L1 cache.
MAX_WORDS = (
    min(L1_CACHE_BYTES // 64, PACKING_BYTES // (UNIT.max_tile_width * UNIT.vector_bytes)) & -16
)


def get_number_format(spec: NetworkSpec) -> str:
    return "bfloat16" if spec.precision.matmul_dtype == "bfloat16" else "native"


def should_pack(spec: NetworkSpec, row_count: int, layer: LayerInfo) -> bool:
    """Whether a dense layer packs its operands, in a row-major block."""
    if get_number_format(spec) == "bfloat16":
        return True
    lane_count, k, width = UNIT.get_lane_count(spec.dtype), layer.input_width, layer.output_width
    weight_bytes = k * width * UNIT.vector_bytes // lane_count
    is_wide = min(k, width) >= 4 * UNIT.max_tile_width * lane_count
    return is_wide and row_count >= MIN_ROWS and weight_bytes > MIN_WEIGHT_BYTES


def count_words(spec: NetworkSpec, k: int) -> int:
    return ceil_div(k, 2) if get_number_format(spec) == "bfloat16" else k


def get_block_width(spec: NetworkSpec, k: int) -> int:
    """The most columns of B whose `k` rows fit the packing buffer; at least one micro-panel."""
    lane_count = UNIT.get_lane_count(spec.dtype)
    panel_bytes = (
        round_up(count_words(spec, k), lane_count) * UNIT.max_tile_width * UNIT.vector_bytes
    )
    return max(1, PACKING_BYTES // panel_bytes) * UNIT.max_tile_width * lane_count


def plan_packing_of_a(spec: NetworkSpec, out: Matrix, a: Matrix) -> Call:
    """`out` is row-major, with `count_words` columns."""
    variant = ("a", get_number_format(spec), "k" if a.row_major else "width")
    return pack_operand(spec.dtype, variant, out, a, a.column_count, a.row_count)


def plan_packed_matmul(
    spec: NetworkSpec,
    out: Matrix,
    packed_a: Matrix,
    b: Matrix,
    initial: Matrix | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> list[Call]:
    """out = epilogue(initial + a @ b). Only `b` may be column-major; `initial` may be one row."""
    number_format, lane_count = get_number_format(spec), UNIT.get_lane_count(spec.dtype)
    panel_width, word_size = UNIT.max_tile_width * lane_count, 1 + (number_format == "bfloat16")
    k_ranges = split_range(b.row_count, MAX_WORDS * word_size, lane_count * word_size)
    if initial is not None and initial.row_count == 1:
        initial = initial._replace(row_stride=0)
    calls = []
    for columns in split_range(
        out.column_count, get_block_width(spec, k_ranges[0][1]), panel_width
    ):
        width, out_block = columns[1] - columns[0], out.slice_columns(*columns)
        addend, saved = (x and x.slice_columns(*columns) for x in (initial, epilogue.saved))
        for start, stop in k_ranges:
            words = count_words(spec, stop - start)
            stride = round_up(words, lane_count) * panel_width
            packed_b = Matrix(PACKING_ADDRESS, ceil_div(width, panel_width), stride, stride, 1, 0)
            source = b.slice_rows(start, stop).slice_columns(*columns)
            variant = ("b", number_format, "width" if b.row_major else "k")
            calls.append(pack_operand(spec.dtype, variant, packed_b, source, stop - start, width))
            calls.append(
                packed_gemm_microkernel(
                    spec.dtype,
                    (number_format, *(epilogue if stop == b.row_count else NO_EPILOGUE).variant),
                    out_block,
                    packed_a.slice_columns(start // word_size, start // word_size + words),
                    packed_b,
                    out.row_count,
                    ceil_div(width, lane_count),
                    words,
                    out_block if start else addend,
                    saved,
                )
            )
    return calls


def remove_repeated_packing(calls: list[Call]) -> list[Call]:
    """Omit each packing of B whose result is still in the buffer. B must not change in `calls`."""
    kept, last_packing = [], None
    for call in calls:
        is_packing = call[2] == PACKING_ADDRESS  # its first argument is `out`
        if not (is_packing and call == last_packing):
            kept.append(call)
        if is_packing:
            last_packing = call
    return kept
