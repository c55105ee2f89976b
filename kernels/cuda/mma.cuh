// A warp's 16 x 8 matrix product over 16 terms, on tensor cores, in the precision MATMUL_DTYPE.
//
// Lane 4 * g + t supplies four of the terms for rows g and g + 8 of A, and the same four terms for
// column g of B. It receives the sums of rows g and g + 8 for columns 2 * t and 2 * t + 1.
#include "ptx.cuh"

constexpr int MMA_DEPTH = 16;

// A lane's four terms of one row of A or one column of B, converted for the tensor cores.
struct Fragment {
  unsigned high[4], low[4];
};

DEVICE Fragment create_fragment(float first, float second, float third, float fourth) {
  const float terms[4] = {first, second, third, fourth};
  Fragment fragment = {};
  UNROLL for (int i = 0; i < 4; i++) {
    if constexpr (MATMUL_DTYPE == MATMUL_BFLOAT16) {
      if (i < 2) fragment.high[i] = pack_bfloat16(terms[2 * i], terms[2 * i + 1]);
    } else if constexpr (MATMUL_DTYPE == MATMUL_TF32) {
      fragment.high[i] = round_to_tf32(terms[i]);
    } else {
      // The term as a sum of two TF32 values. A NaN is preserved by `low`.
      fragment.high[i] = (__float_as_uint(terms[i]) + 0x1000) & 0xffffe000;
      fragment.low[i] = __float_as_uint(terms[i] - __uint_as_float(fragment.high[i]));
    }
  }
  return fragment;
}

using FragmentPart = const unsigned (&)[4];

DEVICE void multiply_add_parts(float (&sums)[4], FragmentPart upper, FragmentPart lower,
                               FragmentPart column) {
  constexpr bool IS_BFLOAT16 = MATMUL_DTYPE == MATMUL_BFLOAT16;
  UNROLL for (int i = 0; i < (IS_BFLOAT16 ? 2 : 4); i += 2) {
    const unsigned a[4] = {upper[i], lower[i], upper[i + 1], lower[i + 1]};
    const unsigned b[2] = {column[i], column[i + 1]};
    mma_sync<IS_BFLOAT16>(sums, a, b);
  }
}

// `upper` and `lower` are rows g and g + 8 of A; sums[0..1] belong to the former.
DEVICE void multiply_add(float (&sums)[4], const Fragment& upper, const Fragment& lower,
                         const Fragment& column) {
  if constexpr (MATMUL_DTYPE == MATMUL_FULL) {
    // Three TF32 products give float32 accuracy. Tensor cores truncate when they accumulate, so
    // the running sum is kept by ordinary additions.
    float partial_sums[4] = {};
    multiply_add_parts(partial_sums, upper.low, lower.low, column.high);
    multiply_add_parts(partial_sums, upper.high, lower.high, column.low);
    multiply_add_parts(partial_sums, upper.high, lower.high, column.high);
    UNROLL for (int i = 0; i < 4; i++) sums[i] += partial_sums[i];
  } else {
    multiply_add_parts(sums, upper.high, lower.high, column.high);
  }
}
