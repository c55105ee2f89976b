// The arguments of a call, which all strategies share. blockIdx.y selects a model's slot.
#include "common.cuh"
#include "formulas.cuh"
#include "permutation.cuh"

constexpr int MAX_GRAPH_STEPS = 32;
constexpr int CHUNK_SIZE = 1024;  // every parameter array is padded to a multiple of this
constexpr int SUM_COUNT = 3;  // the loss, the correct count and the squared weights
constexpr int ROW_SCORE_SIZE = 2;  // the weighted loss and the weighted correct count

// A sequence of rows in device memory. An array that the data lacks is null.
RECORD Dataset {
  const Real* features;  // dense rows, or the values of a CSR matrix
  const int* column_indices;
  const long long* row_offsets;
  const int* labels;
  const Real* targets;
  const Real* sample_weights;
  const int* row_indices;  // null for consecutive rows
  // If `shuffle_row_count` is nonzero, the sequence is a range of permutations of `row_indices`.
  long long shuffle_start;
  int shuffle_row_count;
  unsigned shuffle_seed;
};

RECORD DropoutRate {
  unsigned threshold;  // 0 keeps every value
  Real scale;
};

// One model's part of a call; see StepBatch and StepResults in backends/base.py.
RECORD Job {
  // A graph's arguments are constant, so the kernels count steps here. The model idles once `step`
  // reaches `stop_step`, which is its next validation or the end of the call.
  int step;
  int stop_step;
  int step_count;
  int validation_count;
  int validation_row_count;
  int writes_logits;
  unsigned first_step;
  unsigned dropout_seed;
  const long long* batch_offsets;
  const double* coefficients;  // for each step: scale, rate, l2, decay
  const long long* validation_steps;
  const DropoutRate* dropout_rates;  // by layer index
  const Real* rate_scales;           // by parameter index
  const int* feature_indices;        // by embedded column
  Dataset training;
  Dataset validation;
  Real* flat_state;  // the engine's state, in the order of NetworkSpec.parameters
  double* sums;      // SUM_COUNT for each step, and then for each validation
  Real* validation_scores;  // for each row
  Real* snapshots;
  Real* predictions;  // if not null, validation writes its outputs here instead of scores
  Real max_loss_term;
  Real group_lasso;
  Real clip_norm;
  Real clip_factor;  // of the current step
  Real one_minus_ema_decay;
  Real constants[MAX_CONSTANTS];
};

// The values of ParameterInfo.kind.
constexpr int KIND_DENSE = 0;
constexpr int KIND_TABLE = 1;
constexpr int KIND_STATISTIC = 2;

// One array of NetworkSpec.parameters.
RECORD Parameter {
  long long offset;  // in a row of Group.state
  long long flat_offset;
  long long gradient_offset;  // of the first of `slice_count` partial gradients
  long long size;
  long long padded_size;
  int slice_count;
  int column_count;
  int is_tiled;  // whether it is in the order of weight_layout.cuh
  int has_decay;
  int kind;
};

// The buffers of the models that step together. Those that are not const have one part per slot.
RECORD Group {
  Job* jobs;
  Real* state;             // [state_row_count][padded_count]: parameters, moments, weight average
  Real* gradient;          // [gradient_count]; null if the strategy updates in place
  double* gradient_squares;  // [partial_count]; null without clipping
  Real* step_scores;       // [MAX_GRAPH_STEPS][batch_size][ROW_SCORE_SIZE]
  Real* weight_squares;    // [MAX_GRAPH_STEPS][partial_count]
  const Parameter* parameters;
  const int* chunk_parameters;  // the index of each chunk's parameter
  const Real* loss_constants;
  long long padded_count;
  long long flat_count;
  long long gradient_count;
  int dense_chunk_count;  // the chunks that precede the embedding tables
  int partial_count;      // of a sum over parameters: the dense chunks, then the embedding tasks
  int state_row_count;
  int average_row;  // the state row that validation reads: the weight average, or else 0
  int batch_size;
  int rule;
  int loss;
  int loss_constant_count;
};

// A C-ordered matrix for each slot.
RECORD Matrix {
  Real* values;
  long long slot_stride;
  int row_stride;
  int row_count;
  int width;
};

// Selects the rows of a launch: a training step, or a range of the validation rows.
RECORD BatchSelector {
  int step_offset;       // relative to Job.step
  int validation_index;  // -1 in training
  int first_row;
  int row_capacity;
};

DEVICE Job& get_job(const Group& group) { return group.jobs[blockIdx.y]; }

DEVICE Real* get_state_row(const Group& group, int row) {
  return group.state + (blockIdx.y * group.state_row_count + row) * group.padded_count;
}

DEVICE Real* get_gradient_slice(const Group& group, const Parameter& parameter, int slice) {
  return group.gradient + blockIdx.y * group.gradient_count + parameter.gradient_offset +
         slice * parameter.padded_size;
}

DEVICE double* get_gradient_squares(const Group& group) {
  return group.gradient_squares + static_cast<long long>(blockIdx.y) * group.partial_count;
}

DEVICE Real* get_step_scores(const Group& group, long long step_offset) {
  return group.step_scores +
         (blockIdx.y * MAX_GRAPH_STEPS + step_offset) * group.batch_size * ROW_SCORE_SIZE;
}

DEVICE Real* get_weight_squares(const Group& group, long long step_offset) {
  return group.weight_squares +
         (blockIdx.y * MAX_GRAPH_STEPS + step_offset) * group.partial_count;
}

DEVICE Real* get_row(const Matrix& matrix, long long row) {
  return matrix.values + blockIdx.y * matrix.slot_stride + row * matrix.row_stride;
}

struct Batch {
  const Job* job;
  bool is_training;
  int step;
  long long first_position;  // in the dataset's sequence of rows
  int row_count;             // 0 for a model that idles

  DEVICE const Dataset& get_dataset() const {
    return is_training ? job->training : job->validation;
  }

  DEVICE int get_row_index(int row) const {
    const Dataset& dataset = get_dataset();
    long long position = first_position + row;
    if (dataset.shuffle_row_count) {
      position = get_shuffled_position(dataset.shuffle_seed, dataset.shuffle_start + position,
                                       dataset.shuffle_row_count);
    }
    return dataset.row_indices ? __ldg(dataset.row_indices + position) : position;
  }

  DEVICE Real get_gradient_scale() const {
    return is_training ? __ldg(job->coefficients + 4 * step) : 0;
  }
};

DEVICE Batch get_training_batch(const Group& group, int step_offset) {
  const Job& job = get_job(group);
  const int step = job.step + step_offset;
  if (step >= job.stop_step) return {&job, true, step, 0, 0};
  const long long first_position = __ldg(job.batch_offsets + step);
  const int row_count = __ldg(job.batch_offsets + step + 1) - first_position;
  return {&job, true, step, first_position, row_count};
}

DEVICE Batch get_batch(const Group& group, const BatchSelector& selector) {
  if (selector.validation_index < 0) return get_training_batch(group, selector.step_offset);
  const Job& job = get_job(group);
  const int remaining_count = job.validation_row_count - selector.first_row;
  const bool is_due = selector.validation_index < job.validation_count && remaining_count > 0;
  return {&job, false, 0, selector.first_row,
          is_due ? min_int(remaining_count, selector.row_capacity) : 0};
}

DEVICE Real* get_parameters(const Group& group, const Batch& batch) {
  return get_state_row(group, batch.is_training ? 0 : group.average_row);
}

// The dropout of one layer's input in one step. It serves the forward and the backward pass.
struct Dropout {
  DropoutRate rate;
  unsigned seed, step, layer_index;

  DEVICE Real apply(Real value, int row, int unit) const {
    if (!rate.threshold) return value;
    const unsigned key = get_dropout_key(seed, step, layer_index, row);
    return apply_dropout(value, key, unit, rate.threshold, rate.scale);
  }
};

// A negative `layer_index` selects no dropout. An idle slot requires that: it has no rates.
DEVICE Dropout get_dropout(const Batch& batch, int layer_index) {
  const Job& job = *batch.job;
  const bool is_enabled = batch.is_training && layer_index >= 0;
  return {is_enabled ? job.dropout_rates[layer_index] : DropoutRate{0, 1}, job.dropout_seed,
          job.first_step + batch.step, unsigned(layer_index)};
}
