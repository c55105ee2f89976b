"""Counter-based row orders: any position of any pass is computed in O(1) from a seed.

A pass is a four-round Feistel network on the high and low parts of a position. The low part has
`low_bits` bits, and the high part counts modulo `high_count`, so the domain exceeds the row count
by less than twice its square root. A result outside the rows is permuted again (cycle walking).

The hashes take int64 arrays or scalars. cpu/permutation.py and cuda/permutation.cuh compute the
same orders.
"""

from typing import Any

import numpy as np

ROUND_COUNT = 4
UINT32_MASK = 0xFFFFFFFF


def mix_bits(value: Any) -> Any:
    """The 32-bit finalizer of MurmurHash3."""
    value = value & UINT32_MASK
    value = ((value ^ (value >> 16)) * 0x85EBCA6B) & UINT32_MASK
    value = ((value ^ (value >> 13)) * 0xC2B2AE35) & UINT32_MASK
    return value ^ (value >> 16)


def split_domain(row_count: int) -> tuple[int, int]:
    """Return `low_bits` and `high_count`."""
    low_bits = 0
    while 1 << 2 * low_bits < row_count:
        low_bits += 1
    return low_bits, ((row_count - 1) >> low_bits) + 1


def compute_pass_key(seed: int, pass_index: Any) -> Any:
    return mix_bits(mix_bits(seed) + pass_index)


def hash_round(key: Any, round_index: int, part: Any, modulus: int) -> Any:
    """The round function: a value in [0, modulus) that is added to the other part."""
    return (mix_bits(key ^ mix_bits(part * ROUND_COUNT + round_index)) * modulus) >> 32


def compute_shuffled_positions(seed: int, start: int, count: int, row_count: int) -> np.ndarray:
    """Return entries `start` to `start + count` of successive permutations of the rows."""
    low_bits, high_count = split_domain(row_count)
    low_count = 1 << low_bits
    pass_indices, positions = np.divmod(np.arange(start, start + count, dtype=np.int64), row_count)
    keys, pending = compute_pass_key(seed, pass_indices), np.arange(count)
    while len(pending):
        key, (high, low) = keys[pending], np.divmod(positions[pending], low_count)
        for round_index in range(0, ROUND_COUNT, 2):
            high = (high + hash_round(key, round_index, low, high_count)) % high_count
            low = (low + hash_round(key, round_index + 1, high, low_count)) % low_count
        positions[pending] = permuted = high * low_count + low
        pending = pending[permuted >= row_count]
    return positions
