"""The peak arithmetic rate of one core, against which benchmarks report their efficiency."""

import timeit
from functools import cache, partial

from mlp_accel.kernels.cpu import loops
from mlp_accel.kernels.cpu.target import UNIT

from .arena import Arena
from .matmul import plan_matmul

PRODUCT_COUNT = 1000


@cache
def measure_peak_flops(dtype: str) -> float:
    """FLOP/s of the GEMM microkernel on operands that stay in the L1 cache."""
    m, k = UNIT.get_tile_height(UNIT.max_tile_width) * 4, 64
    n, arena = UNIT.max_tile_width * UNIT.get_lane_count(dtype), Arena(dtype)
    out, a, b = (arena.allocate_matrix(*shape, True) for shape in ((m, n), (m, k), (k, n)))
    program = arena.store_program(plan_matmul(dtype, out, a, b) * PRODUCT_COUNT)
    seconds = min(timeit.repeat(partial(loops.run_program, program, 0), number=1, repeat=100))
    return 2 * m * n * k * PRODUCT_COUNT / seconds
