// Counter-based row orders. kernels/permutation.py describes the algorithm and is its reference.
#include "common.cuh"
#include "formulas.cuh"

// The Feistel round function, in [0, modulus).
DEVICE unsigned hash_round(unsigned key, unsigned round_index, unsigned part, unsigned modulus) {
  const unsigned long long hash = mix_bits(key ^ mix_bits(4 * part + round_index));
  return hash * modulus >> 32;
}

// Entry `position` of the stream of successive permutations of [0, row_count).
DEVICE int get_shuffled_position(unsigned seed, long long position, int row_count) {
  const int low_bits = (33 - __clz(row_count - 1)) / 2;
  const unsigned low_count = 1u << low_bits, high_count = ((row_count - 1) >> low_bits) + 1;
  const long long pass_index = position / row_count;
  const unsigned key = mix_bits(mix_bits(seed) + unsigned(pass_index));
  unsigned index = position - pass_index * row_count;
  do {
    unsigned high = index >> low_bits, low = index & (low_count - 1);
    UNROLL for (unsigned round_index = 0; round_index < 4; round_index += 2) {
      high += hash_round(key, round_index, low, high_count);
      if (high >= high_count) high -= high_count;
      low = (low + hash_round(key, round_index + 1, high, low_count)) & (low_count - 1);
    }
    index = high << low_bits | low;
  } while (index >= unsigned(row_count));
  return index;
}
