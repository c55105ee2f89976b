// The forward pass of the embedding input stage, for all strategies.
#include "job.cuh"

constexpr int COLUMN_NUMERIC = 0;
constexpr int COLUMN_CATEGORY = 1;
constexpr int COLUMN_PERIODIC = 2;
constexpr int PERIODIC_ARRAY_COUNT = 4;  // frequencies, phases, weights, biases
constexpr int PERIODIC_UNITS = 4;        // the units that share one evaluation of the cosines

// One input column's part of the stage's outputs.
RECORD EmbeddedColumn {
  // The offsets of the column's part of each parameter array, from the start of that array and
  // from the start of the state. A category has one array.
  long long array_offsets[PERIODIC_ARRAY_COUNT];
  long long state_offsets[PERIODIC_ARRAY_COUNT];
  int kind;
  int output_index;
  int unit_count;
  int entry_count;      // levels or frequencies
  int parameter_index;  // of the first array
};

// One block's part of the gradient: a range of a column's levels, rows or frequencies.
RECORD EmbeddingTask {
  int column_index;
  int first_entry;
};

RECORD Embedding {
  const EmbeddedColumn* columns;
  const EmbeddingTask* tasks;  // those of categories come first
  Matrix features;             // the training batch's raw inputs
  Matrix deltas;               // the gradient of the stage's outputs
  int column_count;            // 0 for a network without embeddings
  int output_width;
};

// The host validates the codes. Clamping keeps a later in-place edit from reading out of bounds.
DEVICE int get_code(const EmbeddedColumn& column, Real feature) {
  return feature > 0 ? (feature < column.entry_count ? int(feature) : column.entry_count - 1) : 0;
}

// The angle of a periodic feature, in half turns.
DEVICE Real get_half_turns(Real feature, Real frequency, Real phase) {
  return 2 * feature * frequency + phase * (1 / PI);
}

DEVICE void embed_periodic(const EmbeddedColumn& column, const Real* state, Real feature,
                           Real* outputs) {
  const int unit_count = column.unit_count, frequency_count = column.entry_count;
  const Real* frequencies = state + column.state_offsets[0];
  const Real* phases = state + column.state_offsets[1];
  const Real *weights = state + column.state_offsets[2], *biases = state + column.state_offsets[3];
  NO_UNROLL for (int first = 0; first < unit_count; first += PERIODIC_UNITS) {
    Real sums[PERIODIC_UNITS] = {};
    const auto for_each_unit = [&](auto body) {
      UNROLL for (int i = 0; i < PERIODIC_UNITS; i++) {
        if (first + i < unit_count) body(sums[i], first + i);
      }
    };
    for_each_unit([&](Real& sum, int unit) { sum = biases[unit]; });
    _Pragma("unroll 4") for (int k = 0; k < frequency_count; k++) {
      const Real cosine = cospi(get_half_turns(feature, frequencies[k], phases[k]));
      for_each_unit([&](Real& sum, int unit) { sum += cosine * weights[k * unit_count + unit]; });
    }
    for_each_unit([&](Real& sum, int unit) { outputs[unit] = sum; });
  }
}

// A block embeds `row_count` rows, and fills each row of outputs with zeros up to `padded_width`.
DEVICE void embed_rows(const Embedding& embedding, const int* feature_indices, const Real* state,
                       const Real* features,
                       int feature_stride, Real* outputs, int output_stride, int padded_width,
                       int row_count) {
  NO_UNROLL for (int i = threadIdx.x; i < row_count * embedding.column_count; i += blockDim.x) {
    const int row = i % row_count;
    const EmbeddedColumn& column = embedding.columns[i / row_count];
    const Real feature = features[row * feature_stride + __ldg(feature_indices + i / row_count)];
    Real* const target = outputs + row * output_stride + column.output_index;
    if (column.kind == COLUMN_PERIODIC) {
      embed_periodic(column, state, feature, target);
    } else if (column.kind == COLUMN_CATEGORY) {
      const long long code = get_code(column, feature);
      const Real* const vector = state + column.state_offsets[0] + code * column.unit_count;
      for_each_loaded(
          0, 1, column.unit_count, [&](int unit) { return vector[unit]; },
          [&](int unit, Real value) { target[unit] = value; });
    } else {
      *target = feature;
    }
  }
  const int padding = padded_width - embedding.output_width;
  NO_UNROLL for (int i = threadIdx.x; i < row_count * padding; i += blockDim.x) {
    outputs[i / padding * output_stride + embedding.output_width + i % padding] = 0;
  }
}
