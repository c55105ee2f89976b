"""The counter-based row orders of kernels/permutation.py, with tabulated round functions."""

import numpy as np
from numba.extending import register_jitable

from ..permutation import ROUND_COUNT, compute_pass_key, hash_round, mix_bits, split_domain
from .jit_cache import kernel

for _function in (mix_bits, compute_pass_key, hash_round):
    register_jitable(_function)


def compute_shuffled_rows(rows: np.ndarray, seed: int, start: int, count: int) -> np.ndarray:
    """Return `rows[compute_shuffled_positions(seed, start, count, len(rows))]`."""
    low_bits, high_count = split_domain(len(rows))
    tables = np.empty((ROUND_COUNT, 1 << low_bits), np.uint32)  # `high_count` is never larger
    shuffled = np.empty(count, np.int32)
    _fill_rows(rows, seed, start, low_bits, high_count, tables, shuffled)
    return shuffled


@kernel
def _fill_rows(
    rows: np.ndarray,
    seed: int,
    start: int,
    low_bits: int,
    high_count: int,
    tables: np.ndarray,
    shuffled: np.ndarray,
) -> None:
    row_count, low_count, filled = len(rows), 1 << low_bits, 0
    # Unsigned indices spare Numba the test for negative ones.
    shift, mask, modulus = np.uint64(low_bits), np.uint64(low_count - 1), np.uint64(high_count)
    while filled < len(shuffled):
        pass_index, first = divmod(start + filled, row_count)
        key = compute_pass_key(seed, pass_index)
        for round_index in range(ROUND_COUNT):
            round_modulus = low_count if round_index % 2 else high_count
            for part in range(low_count):
                tables[round_index, part] = hash_round(key, round_index, part, round_modulus)
        count = min(row_count - first, len(shuffled) - filled)
        for offset in range(count):
            position = np.uint64(first + offset)
            while True:
                high, low = position >> shift, position & mask
                for round_index in range(0, ROUND_COUNT, 2):
                    high += tables[round_index, low]
                    high = min(high, high - modulus)  # the difference wraps if it is negative
                    low = (low + tables[round_index + 1, high]) & mask
                position = high << shift | low
                if position < np.uint64(row_count):
                    break
            shuffled[np.uint64(filled + offset)] = rows[position]
        filled += count
