// Macros and warp-level primitives. source.py defines Real and inlines each included file once.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// The host parses the declarations marked KERNEL and RECORD, so declare one name at a time.
#define KERNEL(thread_count, min_blocks) \
  extern "C" __global__ void __launch_bounds__(thread_count, min_blocks)
#define RECORD struct

constexpr int WARP_SIZE = 32;
constexpr int BLOCK_THREADS = 256;
constexpr int BLOCK_WARPS = 8;
constexpr int UPDATE_THREADS = 128;  // of the kernels that sum a gradient over the batch
constexpr int UPDATE_WARPS = 4;
static_assert(BLOCK_THREADS == BLOCK_WARPS * WARP_SIZE);
static_assert(UPDATE_THREADS == UPDATE_WARPS * WARP_SIZE);

// SIZE values that are loaded or stored by one instruction.
template <int SIZE>
struct alignas(SIZE * sizeof(Real) < 16 ? SIZE * sizeof(Real) : 16) Vector {
  Real values[SIZE];

  DEVICE Real& operator[](int index) { return values[index]; }
  DEVICE Real operator[](int index) const { return values[index]; }
};
using Vec2 = Vector<2>;
using Vec4 = Vector<4>;

template <int SIZE>
DEVICE Vector<SIZE>& as_vector(const Real* address) {
  return *reinterpret_cast<Vector<SIZE>*>(const_cast<Real*>(address));
}

extern __shared__ Vec4 shared_memory[];

template <class T = Real>
DEVICE T* get_shared_memory() {
  return reinterpret_cast<T*>(shared_memory);
}

DEVICE int ceil_div(int count, int divisor) { return (count + divisor - 1) / divisor; }
DEVICE int round_up(int count, int multiple) { return ceil_div(count, multiple) * multiple; }
DEVICE int min_int(int a, int b) { return a < b ? a : b; }
DEVICE int get_lane_index() { return threadIdx.x % WARP_SIZE; }
DEVICE int get_warp_index() { return threadIdx.x / WARP_SIZE; }

// Unlike sin and cos, these have no slow path, which would need a stack frame.
constexpr Real PI = 3.141592653589793;
DEVICE Real compute_sin(Real x) { return sinpi(x * (1 / PI)); }
DEVICE Real compute_cos(Real x) { return cospi(x * (1 / PI)); }

// All lanes of a warp must call the next three functions.
template <class T>
DEVICE T shuffle_xor(T value, int distance) {
  return __shfl_xor_sync(0xffffffffu, value, distance);
}

template <class T>
DEVICE T shuffle_from(T value, int lane) {
  return __shfl_sync(0xffffffffu, value, lane);
}

// Sums over each group of LANES adjacent lanes, or over every STRIDE-th lane of the group, in a
// fixed order.
template <int LANES, int STRIDE = 1, class T>
DEVICE T sum_over_lanes(T value) {
  UNROLL for (int distance = LANES / 2; distance >= STRIDE; distance /= 2) {
    value += shuffle_xor(value, distance);
  }
  return value;
}

// Sums over the threads whose indices are equal modulo STRIDE, and returns the sum to each of them.
// It uses WARP_COUNT * STRIDE values of `scratch`, which a second call may not reuse.
template <int WARP_COUNT, int STRIDE = 1, class T>
DEVICE T sum_over_block(T value, T* scratch) {
  value = sum_over_lanes<WARP_SIZE, STRIDE>(value);
  if (get_lane_index() < STRIDE) scratch[get_warp_index() * STRIDE + get_lane_index()] = value;
  __syncthreads();
  T sum = 0;
  UNROLL for (int warp = 0; warp < WARP_COUNT; warp++) {
    sum += scratch[warp * STRIDE + threadIdx.x % STRIDE];
  }
  return sum;
}

// Sums `count` vectors that are `stride` values apart, in order.
template <int SIZE>
DEVICE Vector<SIZE> sum_vectors(const Real* first, long long stride, int count) {
  Vector<SIZE> sums = {};
  _Pragma("unroll 4") for (int index = 0; index < count; index++) {
    const Vector<SIZE> terms = as_vector<SIZE>(first + index * stride);
    UNROLL for (int i = 0; i < SIZE; i++) sums[i] += terms[i];
  }
  return sums;
}

// Calls `body(kind)` with a constant argument, which hoists a switch out of the body's loops.
template <int COUNT, int KIND = 0, class Body>
DEVICE void dispatch_constant(int kind, Body body) {
  if constexpr (KIND + 1 < COUNT) {
    if (kind != KIND) return dispatch_constant<COUNT, KIND + 1>(kind, body);
  }
  body(KIND);
}

// Calls `use(i, load(i))` for i = first, first + stride, ... below `stop`, with DEPTH loads in
// flight.
template <int DEPTH = 8, class Load, class Use>
DEVICE void for_each_loaded(int first, int stride, int stop, Load load, Use use) {
  NO_UNROLL for (; first < stop; first += DEPTH * stride) {
    decltype(load(0)) loaded[DEPTH] = {};
    UNROLL for (int i = 0; i < DEPTH; i++) {
      if (first + i * stride < stop) loaded[i] = load(first + i * stride);
    }
    UNROLL for (int i = 0; i < DEPTH; i++) {
      if (first + i * stride < stop) use(first + i * stride, loaded[i]);
    }
  }
}
