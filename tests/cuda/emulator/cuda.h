// The subset of CUDA C++ that the kernels use, for g++. scheduler.cpp runs the threads.
#include <utility>

#include "scheduler.h"

#define EMULATED
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__
#define __syncthreads() wait_at_barrier(__FILE__, __LINE__)

// Including <cmath> would double the compile time of a small program.
#define DEFINE_MATH_FUNCTION(name)                             \
  static float name(float x) { return __builtin_##name##f(x); } \
  static double name(double x) { return __builtin_##name(x); }
DEFINE_MATH_FUNCTION(erf)
DEFINE_MATH_FUNCTION(exp)
DEFINE_MATH_FUNCTION(expm1)
DEFINE_MATH_FUNCTION(fabs)
DEFINE_MATH_FUNCTION(log)
DEFINE_MATH_FUNCTION(log1p)
DEFINE_MATH_FUNCTION(sqrt)
DEFINE_MATH_FUNCTION(tanh)

template <class T>
T sinpi(T x) {
  return __builtin_sin(x * 3.141592653589793);
}

template <class T>
T cospi(T x) {
  return __builtin_cos(x * 3.141592653589793);
}

static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle_in_warp(mask, bits, lane % 32);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

// Replacements for the functions of ptx.cuh.
template <bool IS_BFLOAT16>
void mma_sync(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  MmaOperands operands = {
      {a[0], a[1], a[2], a[3]}, {b[0], b[1]}, {sums[0], sums[1], sums[2], sums[3]}, IS_BFLOAT16};
  multiply_in_warp(&operands);
  for (int i = 0; i < 4; i++) sums[i] = operands.sums[i];
}

static void wait_for_previous_kernel() {}

static unsigned round_to_tf32(float value) {
  return value != value ? 0x7fffffff : (__float_as_uint(value) + 0x1000) & 0xffffe000;
}

static unsigned pack_bfloat16(float low, float high) {
  const auto round = [](float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <class... Parameters, std::size_t... INDEX>
void call_kernel(void (*kernel)(Parameters...), void** arguments, std::index_sequence<INDEX...>) {
  kernel(*static_cast<Parameters*>(arguments[INDEX])...);
}

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** arguments) {
  call_kernel(kernel, arguments, std::index_sequence_for<Parameters...>());
}

template <class... Parameters>
const int* get_parameter_sizes(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}

// Like the driver, the exported function takes an array of pointers to the kernel's arguments.
#define EXPORT(kernel)                                                                \
  extern "C" void call_##kernel(void** arguments) { call_kernel(kernel, arguments); } \
  extern "C" const int* get_sizes_##kernel() { return get_parameter_sizes(kernel); }
