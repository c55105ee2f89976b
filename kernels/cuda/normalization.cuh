// Layer, RMS and batch normalization. A warp takes one line: a row, or a column for batch
// normalization.
#include "elementwise.cuh"

RECORD Normalization {
  Matrix normalized;          // saved for the backward pass
  Matrix inverse_deviations;  // one row, with a value for each line
  int scales_index;           // then the shifts, the running mean and the running variance
  int is_centered;            // false for RMS normalization, which also has no shifts
  int is_by_column;
  int uses_running_statistics;
  Real epsilon;
  Real momentum;
};

struct Line {
  int index, length, capacity;  // `length` counts the elements within the batch
  bool is_column;

  DEVICE Real& get_element(const Matrix& matrix, int position) const {
    return is_column ? get_row(matrix, position)[index] : get_row(matrix, index)[position];
  }

  DEVICE int get_unit(int position) const { return is_column ? index : position; }

  template <class Term>
  DEVICE Real compute_mean(Term term) const {
    Real sum = 0;
    for_each_loaded(get_lane_index(), WARP_SIZE, length, term, [&](int, Real x) { sum += x; });
    return sum_over_lanes<WARP_SIZE>(sum) / (length ? length : 1);
  }

  template <class Compute>
  DEVICE void store(const Matrix& matrix, Compute compute) const {
    for_each_loaded(
        get_lane_index(), WARP_SIZE, capacity,
        [&](int position) { return position < length ? compute(position) : 0; },
        [&](int position, Real value) { get_element(matrix, position) = value; });
  }
};

// A warp without a line gets a capacity of 0.
DEVICE Line get_line(const Batch& batch, const Normalization& normalization) {
  const Matrix& matrix = normalization.normalized;
  const int index = get_global_warp_index();
  if (normalization.is_by_column) {
    return {index, batch.row_count, index < matrix.width ? matrix.row_count : 0, true};
  }
  return {index, index < batch.row_count ? matrix.width : 0,
          index < matrix.row_count ? matrix.width : 0, false};
}

KERNEL(BLOCK_THREADS, 1) normalize(Group group, BatchSelector selector, Normalization normalization,
                                   Matrix inputs, Matrix outputs) {
  const Batch batch = get_batch(group, selector);
  const Line line = get_line(batch, normalization);
  if (!line.capacity) return;
  const auto get_array = [&](int i) {
    return get_parameter(group, batch, normalization.scales_index + i);
  };
  Real mean = 0, variance;
  if (normalization.uses_running_statistics) {
    mean = get_array(2)[line.index], variance = get_array(3)[line.index];
  } else {
    if (normalization.is_centered) {
      mean = line.compute_mean([&](int i) { return line.get_element(inputs, i); });
    }
    variance = line.compute_mean([&](int i) {
      const Real deviation = line.get_element(inputs, i) - mean;
      return deviation * deviation;
    });
    if (line.is_column && line.length > 1 && get_lane_index() == 0) {
      UNROLL for (int i = 2; i < 4; i++) {
        if (batch.job->rate_scales[normalization.scales_index + i] == 0) continue;
        const Real statistic = i == 2 ? mean : variance * line.length / (line.length - 1);
        Real& running = get_array(i)[line.index];
        running += normalization.momentum * (statistic - running);
      }
    }
  }
  const Real inverse_deviation = 1 / sqrt(variance + normalization.epsilon);
  if (get_lane_index() == 0) {
    get_row(normalization.inverse_deviations, 0)[line.index] = inverse_deviation;
  }
  line.store(normalization.normalized,
             [&](int i) { return (line.get_element(inputs, i) - mean) * inverse_deviation; });
  const Real *scales = get_array(0), *shifts = normalization.is_centered ? get_array(1) : nullptr;
  line.store(outputs, [&](int i) {
    const Real scaled = line.get_element(normalization.normalized, i) * scales[line.get_unit(i)];
    return shifts ? scaled + shifts[line.get_unit(i)] : scaled;
  });
}

KERNEL(BLOCK_THREADS, 1) backpropagate_normalization(Group group, BatchSelector selector,
                                                     Normalization normalization, Matrix gradient,
                                                     Matrix input_gradient) {
  const Batch batch = get_batch(group, selector);
  const Line line = get_line(batch, normalization);
  if (!line.capacity) return;
  const Real* const scales = get_parameter(group, batch, normalization.scales_index);
  const auto get_scaled = [&](int i) {
    return line.get_element(gradient, i) * scales[line.get_unit(i)];
  };
  const auto get_normalized = [&](int i) { return line.get_element(normalization.normalized, i); };
  Real mean = 0, projection = 0;
  if (!normalization.uses_running_statistics) {
    projection = line.compute_mean([&](int i) { return get_scaled(i) * get_normalized(i); });
    if (normalization.is_centered) mean = line.compute_mean(get_scaled);
  }
  const Real inverse_deviation = get_row(normalization.inverse_deviations, 0)[line.index];
  line.store(input_gradient, [&](int i) {
    return (get_scaled(i) - mean - get_normalized(i) * projection) * inverse_deviation;
  });
}

// The gradient of the scales and shifts, by strips.
KERNEL(BLOCK_THREADS, 1) sum_normalization_gradient(Group group, BatchSelector selector,
                                                    Normalization normalization, Matrix gradient) {
  Real scale_sum = 0, shift_sum = 0;
  map_strip(get_batch(group, selector), gradient, normalization.normalized, Matrix{},
            [&](int, Real value, Real normalized) {
              scale_sum += value * normalized, shift_sum += value;
              return value;
            });
  Real* const scratch = get_shared_memory();
  store_column_sums(group, gradient, normalization.scales_index, scale_sum, scratch);
  if (!normalization.is_centered) return;
  store_column_sums(group, gradient, normalization.scales_index + 1, shift_sum,
                    scratch + BLOCK_THREADS);
}
