// Runs a kernel's blocks sequentially, with one fiber for each thread. A warp runs until its next
// barrier before the next warp starts, which is the order most likely to expose a missing barrier.
//
// This file is not instrumented. With -DASAN or -DTSAN it reports fiber switches to the sanitizer,
// and barriers are the only happens-before edges that TSan sees between the threads of a block.
#include "scheduler.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>

#ifdef ASAN
#define IF_ASAN(code) code
#else
#define IF_ASAN(code)
#endif
#ifdef TSAN
#define IF_TSAN(code) code
#else
#define IF_TSAN(code)
#endif

constexpr int WARP_SIZE = 32, MAX_THREADS = 1024;
constexpr int MAX_SHARED_BYTES = 256 << 10, STACK_BYTES = 128 << 10;

extern "C" {
Dimension threadIdx, blockIdx, blockDim, gridDim;
alignas(32) char shared_memory[MAX_SHARED_BYTES];
}

// device.py declares the same layout.
struct Launch {
  void (*kernel)(void**);
  void** arguments;
  int grid_x, grid_y, thread_count, shared_bytes;
  int is_reversed;
  const char* skipped_file;  // with `skipped_line`, the barrier to skip
  int skipped_line;
};

namespace {

enum State { READY, AT_SHUFFLE, AT_MMA, AT_BARRIER, DONE };

struct Fiber {
  void* jump_buffer[5];
  const void* stack;
  size_t stack_bytes;
  void* tsan_fiber;
  bool is_started;
  State state;
  int line;
  unsigned long long sent_bits, received_bits;
  unsigned source_lane;
  MmaOperands* operands;
};

Fiber fibers[MAX_THREADS], scheduler;
const Launch* launch;
const char* error_message;
unsigned barrier_count;
char barrier_tags[2], start_tag, end_tag;

void run_fiber();

// swapcontext makes a system call, so a context is used only to start a fiber.
[[gnu::noinline, noreturn]] void jump_to_fiber(Fiber& fiber) {
  if (fiber.is_started) __builtin_longjmp(fiber.jump_buffer, 1);
  fiber.is_started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = const_cast<void*>(fiber.stack);
  context.uc_stack.ss_size = fiber.stack_bytes;
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
  abort();
}

[[gnu::noinline]] void switch_fibers(Fiber& from, Fiber& to) {
  IF_ASAN(void* fake_stack; __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes));
  IF_TSAN(__tsan_switch_to_fiber(to.tsan_fiber, __tsan_switch_to_fiber_no_sync));
  if (!__builtin_setjmp(from.jump_buffer)) jump_to_fiber(to);
  IF_ASAN(Fiber& previous = &from == &scheduler ? to : scheduler;
          __sanitizer_finish_switch_fiber(fake_stack, &previous.stack, &previous.stack_bytes));
}

void suspend_fiber(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  switch_fibers(fiber, scheduler);
}

void run_fiber() {
  IF_ASAN(__sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes));
  while (true) {
    IF_TSAN(__tsan_acquire(&start_tag));
    launch->kernel(launch->arguments);
    IF_TSAN(__tsan_release(&end_tag));
    suspend_fiber(DONE, 0);
  }
}

int get_ordered_index(int index, int count) {
  return launch->is_reversed ? count - 1 - index : index;
}

bool is_converged(const Fiber* group, int count) {
  for (int i = 1; i < count; i++) {
    if (group[i].state != group->state || group[i].line != group->line) return false;
  }
  return true;
}

// The fragment layouts of the PTX ISA for m16n8k8 (TF32) and m16n8k16 (bfloat16). Like the
// hardware, it ignores the low 13 bits of a TF32 operand and truncates the sum.
void execute_mma(Fiber* warp) {
  const bool is_bfloat16 = warp->operands->is_bfloat16;
  double a[16][16] = {}, b[8][16] = {};
  const auto unpack = [&](unsigned bits, double* terms, int index) {
    if (is_bfloat16) {
      terms[2 * index] = __builtin_bit_cast(float, bits << 16);
      terms[2 * index + 1] = __builtin_bit_cast(float, bits & 0xffff0000);
    } else {
      terms[index] = __builtin_bit_cast(float, bits & 0xffffe000);
    }
  };
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const MmaOperands& operands = *warp[lane].operands;
    for (int i = 0; i < 4; i++) {
      unpack(operands.a[i], a[lane / 4 + i % 2 * 8], lane % 4 + i / 2 * 4);
    }
    for (int i = 0; i < 2; i++) unpack(operands.b[i], b[lane / 4], lane % 4 + 4 * i);
  }
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    for (int i = 0; i < 4; i++) {
      const double *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
      float& result = warp[lane].operands->sums[i];
      double sum = result;
      for (int k = 0; k < (is_bfloat16 ? 16 : 8); k++) sum += row[k] * column[k];
      result = __builtin_bit_cast(double, __builtin_bit_cast(long, sum) & ~0x1fffffffl);
    }
  }
}

void run_warp(int first_thread) {
  Fiber* const warp = fibers + first_thread;
  while (true) {
    for (int i = 0; i < WARP_SIZE; i++) {
      threadIdx.x = first_thread + get_ordered_index(i, WARP_SIZE);
      switch_fibers(scheduler, fibers[threadIdx.x]);
    }
    if (!is_converged(warp, WARP_SIZE)) error_message = "a warp diverged at a collective operation";
    if (error_message || warp->state == AT_BARRIER || warp->state == DONE) return;
    if (warp->state == AT_MMA) {
      execute_mma(warp);
    } else {
      for (int i = 0; i < WARP_SIZE; i++) {
        warp[i].received_bits = warp[warp[i].source_lane].sent_bits;
      }
    }
  }
}

// Filling with NaN exposes reads of uninitialized shared memory.
void reset_shared_memory() {
  IF_ASAN(__asan_unpoison_memory_region(shared_memory, MAX_SHARED_BYTES));
  memset(shared_memory, 0xff, launch->shared_bytes);
  IF_ASAN(__asan_poison_memory_region(shared_memory + launch->shared_bytes,
                                      MAX_SHARED_BYTES - launch->shared_bytes));
}

void run_block() {
  const int warp_count = launch->thread_count / WARP_SIZE;
  reset_shared_memory();
  IF_TSAN(__tsan_release(&start_tag));
  do {
    for (int i = 0; i < warp_count && !error_message; i++) {
      run_warp(get_ordered_index(i, warp_count) * WARP_SIZE);
    }
    if (!error_message && !is_converged(fibers, launch->thread_count)) {
      error_message = "the warps of a block wait at different barriers";
    }
    barrier_count++;
  } while (!error_message && fibers->state == AT_BARRIER);
  IF_TSAN(__tsan_acquire(&end_tag));
}

}  // namespace

void wait_at_barrier(const char* file, int line) {
  if (line == launch->skipped_line && !strcmp(file, launch->skipped_file)) return;
  [[maybe_unused]] char* const tag = &barrier_tags[barrier_count % 2];
  IF_TSAN(__tsan_release(tag));
  suspend_fiber(AT_BARRIER, line);
  IF_TSAN(__tsan_acquire(tag));
}

unsigned long long shuffle_in_warp(unsigned mask, unsigned long long bits, unsigned source_lane) {
  if (mask != ~0u) error_message = "only shuffles with a full mask are modelled";
  Fiber& fiber = fibers[threadIdx.x];
  fiber.sent_bits = bits;
  fiber.source_lane = source_lane;
  suspend_fiber(AT_SHUFFLE, 0);
  return fiber.received_bits;
}

void multiply_in_warp(MmaOperands* operands) {
  fibers[threadIdx.x].operands = operands;
  suspend_fiber(AT_MMA, 0);
}

// Returns an error message, or null on success.
extern "C" const char* run_kernel(const Launch* requested) {
  launch = requested;
  error_message = nullptr;
  scheduler.is_started = true;
  IF_TSAN(scheduler.tsan_fiber = __tsan_get_current_fiber());
  for (Fiber* fiber = fibers; fiber < fibers + launch->thread_count; fiber++) {
    if (fiber->stack) continue;
    fiber->stack = malloc(fiber->stack_bytes = STACK_BYTES);
    IF_TSAN(fiber->tsan_fiber = __tsan_create_fiber(0));
  }
  gridDim = {unsigned(launch->grid_x), unsigned(launch->grid_y)};
  blockDim = {unsigned(launch->thread_count), 1};
  const int block_count = launch->grid_x * launch->grid_y;
  for (int i = 0; i < block_count && !error_message; i++) {
    const unsigned block = get_ordered_index(i, block_count);
    blockIdx = {block % gridDim.x, block / gridDim.x};
    run_block();
  }
  if (error_message) {
    for (Fiber& fiber : fibers) fiber.is_started = false;
  }
  return error_message;
}
