struct Dimension {
  unsigned x, y;
};

// One lane's registers for an mma.sync instruction. `sums` is both input and output.
struct MmaOperands {
  unsigned a[4], b[2];
  float sums[4];
  bool is_bfloat16;
};

extern "C" {
extern Dimension threadIdx, blockIdx, blockDim, gridDim;
void wait_at_barrier(const char* file, int line);
unsigned long long shuffle_in_warp(unsigned mask, unsigned long long bits, unsigned source_lane);
void multiply_in_warp(MmaOperands* operands);
}
