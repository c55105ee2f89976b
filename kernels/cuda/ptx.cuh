// All inline PTX, for sm_80 and later. The emulator defines the same functions.
#include "common.cuh"

#ifndef EMULATED
template <bool IS_BFLOAT16>
DEVICE void mma_sync(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define MMA(variant)                                                                       \
  asm("mma.sync.aligned." variant " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IS_BFLOAT16) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
#undef MMA
}

DEVICE unsigned round_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

DEVICE unsigned pack_bfloat16(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// With programmatic dependent launch (sm_90), a kernel starts before its predecessor ends. This
// waits for the predecessor's writes, and then lets the successor start.
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}
#endif
