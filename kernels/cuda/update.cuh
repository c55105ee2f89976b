// The optimizer's update, for all strategies.
#include "job.cuh"

constexpr int APPLY_NOW = -1;  // a slice index that bypasses the gradient buffer

// SIZE adjacent elements of a parameter array, with their optimizer state.
template <int SIZE>
struct ParameterState {
  Vector<SIZE> values, moments[MAX_MOMENTS], averages;
  long long index;
};

// Receives the gradient of one parameter array in one step. It applies the gradient or, if
// `gradient` is not null, stores it for the kernel update_chunks.
struct Updater {
  Real* values;
  Real* gradient;
  long long row_stride;
  int rule, average_row, kind;
  bool has_decay;
  Real rate, l2, decay, one_minus_ema_decay, step, constants[MAX_CONSTANTS];

  // Calls `body(register, memory)` for each row of the state.
  template <int SIZE, class Body>
  DEVICE void for_each_state_row(ParameterState<SIZE>& state, Body body) const {
    Real* const first = values + state.index;
    body(state.values, as_vector<SIZE>(first));
    UNROLL for (int i = 0; i < MAX_MOMENTS; i++) {
      if (i >= get_moment_count(rule)) break;
      body(state.moments[i], as_vector<SIZE>(first + (1 + i) * row_stride));
    }
    if (average_row) body(state.averages, as_vector<SIZE>(first + average_row * row_stride));
  }

  // Separate from `submit`, so that the caller can overlap the loads with other work.
  template <int SIZE>
  DEVICE ParameterState<SIZE> load(long long index) const {
    ParameterState<SIZE> state = {};
    state.index = index;
    if (!gradient) for_each_state_row(state, [](auto& copy, auto& stored) { copy = stored; });
    return state;
  }

  // Returns the sum of the squared values before the update, if they have weight decay.
  template <int SIZE>
  DEVICE Real submit(ParameterState<SIZE>& state, const Vector<SIZE>& gradients) const {
    if (gradient) {
      as_vector<SIZE>(gradient + state.index) = gradients;
      return 0;
    }
    Real square_sum = 0;
    UNROLL for (int i = 0; i < SIZE; i++) square_sum += state.values[i] * state.values[i];
    if (kind != KIND_STATISTIC) {
      dispatch_constant<RULE_COUNT>(rule, [&](int constant_rule) {
        UNROLL for (int i = 0; i < SIZE; i++) {
          Real moments[MAX_MOMENTS];
          UNROLL for (int m = 0; m < MAX_MOMENTS; m++) moments[m] = state.moments[m][i];
          state.values[i] = apply_update(constant_rule, state.values[i], gradients[i], moments,
                                         constants, rate, l2, decay);
          UNROLL for (int m = 0; m < MAX_MOMENTS; m++) state.moments[m][i] = moments[m];
        }
      });
    }
    UNROLL for (int i = 0; i < SIZE; i++) {
      const Real value = state.values[i];
      const bool is_averaged = average_row && kind == KIND_DENSE;
      state.averages[i] =
          is_averaged ? update_average(state.averages[i], value, one_minus_ema_decay, step) : value;
    }
    for_each_state_row(state, [](auto& copy, auto& stored) { stored = copy; });
    return has_decay ? square_sum : 0;
  }
};

DEVICE Updater get_updater(const Group& group, const Batch& batch, int parameter_index, int slice) {
  const Job& job = *batch.job;
  const Parameter& parameter = group.parameters[parameter_index];
  const double* const coefficients = job.coefficients + 4 * batch.step;
  const Real rate_scale = __ldg(job.rate_scales + parameter_index);
  const bool is_deferred = group.gradient && slice != APPLY_NOW, has_decay = parameter.has_decay;
  Updater updater = {get_state_row(group, 0) + parameter.offset,
                     is_deferred ? get_gradient_slice(group, parameter, slice) : nullptr,
                     group.padded_count,
                     group.rule,
                     group.average_row,
                     parameter.kind,
                     has_decay,
                     Real(__ldg(coefficients + 1)) * rate_scale,
                     has_decay ? Real(__ldg(coefficients + 2)) : 0,
                     has_decay ? Real(__ldg(coefficients + 3)) * rate_scale : 0,
                     job.one_minus_ema_decay,
                     Real(job.first_step + batch.step),
                     {}};
  UNROLL for (int i = 0; i < MAX_CONSTANTS; i++) updater.constants[i] = job.constants[i];
  return updater;
}
