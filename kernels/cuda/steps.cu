// The kernels that all strategies launch around their steps. They do not depend on the network.
#include "embedding_update.cuh"
#include "weight_layout.cuh"

constexpr int FINISH_THREADS = 512;
constexpr int FINISH_WARPS = 16;
static_assert(FINISH_THREADS == FINISH_WARPS * WARP_SIZE && CHUNK_SIZE == 4 * BLOCK_THREADS);

// The offset in a state row of element `index`, in C order, of a parameter array.
DEVICE long long get_state_offset(const Parameter& parameter, long long index) {
  if (!parameter.is_tiled) return parameter.offset + index;
  const int width = parameter.column_count;
  return parameter.offset + get_weight_offset(int(index) / width, int(index) % width, width);
}

// Calls `body(flat_offset, state_offset)` for this thread's elements of a chunk.
template <class Body>
DEVICE void for_each_element(const Group& group, long long chunk, Body body) {
  const Parameter parameter = group.parameters[group.chunk_parameters[chunk]];
  UNROLL for (int i = 0; i < CHUNK_SIZE; i += BLOCK_THREADS) {
    const long long index = chunk * CHUNK_SIZE - parameter.offset + i + threadIdx.x;
    if (index < parameter.size) {
      body(parameter.flat_offset + index, get_state_offset(parameter, index));
    }
  }
}

// Copies each model's flat state into its slot, or back if `stores`.
KERNEL(BLOCK_THREADS, 1) copy_state(Group group, int stores) {
  Real* const flat_state = get_job(group).flat_state;
  if (!flat_state) return;
  for_each_element(group, blockIdx.x, [&](long long flat_offset, long long state_offset) {
    for (int row = 0; row < group.state_row_count; row++) {
      Real& flat = flat_state[row * group.flat_count + flat_offset];
      Real& padded = get_state_row(group, row)[state_offset];
      (stores ? flat : padded) = stores ? padded : flat;
    }
  });
}

// A warp for each row of the first dense layer's weights; see formulas.apply_group_lasso.
KERNEL(BLOCK_THREADS, 1) apply_group_lasso(Group group, int parameter_index) {
  const Job& job = get_job(group);
  const unsigned step = job.first_step + job.step;
  if (job.step >= job.stop_step || !job.group_lasso || !step || step % GROUP_LASSO_PERIOD) return;
  const Parameter parameter = group.parameters[parameter_index];
  const int width = parameter.column_count;
  const long long first = 1ll * (blockIdx.x * BLOCK_WARPS + get_warp_index()) * width;
  if (first >= parameter.size) return;
  const auto for_each_weight = [&](auto body) {
    for (int column = get_lane_index(); column < width; column += WARP_SIZE) {
      body(get_state_row(group, 0)[get_state_offset(parameter, first + column)]);
    }
  };
  Real square_sum = 0;
  for_each_weight([&](Real weight) { square_sum += weight * weight; });
  const Real root_mean_square = sqrt(sum_over_lanes<WARP_SIZE>(square_sum) / width);
  const Real rate = job.coefficients[4 * job.step + 1] * job.rate_scales[parameter_index];
  const Real factor = 1 - job.group_lasso * GROUP_LASSO_PERIOD * rate / root_mean_square;
  for_each_weight([&](Real& weight) { weight *= factor > 0 ? factor : 0; });
}

// This thread's four elements of chunk blockIdx.x, with their gradient summed over the slices.
struct ChunkGradient {
  int parameter_index;
  long long index;
  Vec4 values;
};

DEVICE ChunkGradient load_chunk_gradient(const Group& group) {
  const int parameter_index = group.chunk_parameters[blockIdx.x];
  const Parameter parameter = group.parameters[parameter_index];
  const long long index = 1ll * blockIdx.x * CHUNK_SIZE - parameter.offset + 4 * threadIdx.x;
  const Real* const first = get_gradient_slice(group, parameter, 0) + index;
  return {parameter_index, index,
          sum_vectors<4>(first, parameter.padded_size, parameter.slice_count)};
}

KERNEL(BLOCK_THREADS, 1) sum_gradient_squares(Group group, int step_offset) {
  if (!get_training_batch(group, step_offset).row_count) return;
  const ChunkGradient gradient = load_chunk_gradient(group);
  double square_sum = 0;
  if (get_job(group).rate_scales[gradient.parameter_index] != 0) {
    UNROLL for (int i = 0; i < 4; i++) {
      square_sum += double(gradient.values[i]) * gradient.values[i];
    }
  }
  square_sum = sum_over_block<BLOCK_WARPS>(square_sum, get_shared_memory<double>());
  if (threadIdx.x == 0) get_gradient_squares(group)[blockIdx.x] = square_sum;
}

KERNEL(BLOCK_THREADS, 1) compute_clip_factor(Group group) {
  double square_sum = 0;
  for_each_loaded(
      threadIdx.x, BLOCK_THREADS, group.partial_count,
      [&](int i) { return get_gradient_squares(group)[i]; },
      [&](int, double partial) { square_sum += partial; });
  square_sum = sum_over_block<BLOCK_WARPS>(square_sum, get_shared_memory<double>());
  Job& job = get_job(group);
  if (threadIdx.x == 0) job.clip_factor = get_clip_factor(square_sum, job.clip_norm);
}

// Applies the gradient buffer to every parameter except the embedding tables.
KERNEL(BLOCK_THREADS, 2) update_chunks(Group group, int step_offset) {
  const Batch batch = get_training_batch(group, step_offset);
  if (!batch.row_count) return;
  ChunkGradient gradient = load_chunk_gradient(group);
  const Updater updater = get_updater(group, batch, gradient.parameter_index, APPLY_NOW);
  ParameterState<4> state = updater.load<4>(gradient.index);
  UNROLL for (int i = 0; i < 4; i++) gradient.values[i] *= batch.job->clip_factor;
  Real square_sum = updater.submit(state, gradient.values);
  square_sum = sum_over_block<BLOCK_WARPS>(square_sum, get_shared_memory());
  if (threadIdx.x == 0) get_weight_squares(group, step_offset)[blockIdx.x] = square_sum;
}

// Applies the tables' gradient once the clip factor is known.
KERNEL(UPDATE_THREADS, 1) update_tables(Group group, Embedding embedding, int step_offset) {
  const Batch batch = get_training_batch(group, step_offset);
  if (batch.row_count) update_table_rows(group, batch, embedding, blockIdx.x, false);
}

struct ScoreSums {
  double loss, correct_count;
};

DEVICE ScoreSums sum_scores(const Real* scores, int first, int stride, int row_count) {
  ScoreSums sums = {};
  for_each_loaded(
      first, stride, row_count,
      [&](long long row) { return as_vector<ROW_SCORE_SIZE>(scores + ROW_SCORE_SIZE * row); },
      [&](int, Vec2 score) { sums.loss += score[0], sums.correct_count += score[1]; });
  return sums;
}

// One block: each warp sums the results of some steps, and then the job advances past them.
KERNEL(FINISH_THREADS, 1) finish_steps(Group group, int step_count) {
  for (int step_offset = get_warp_index(); step_offset < step_count; step_offset += FINISH_WARPS) {
    const Batch batch = get_training_batch(group, step_offset);
    if (!batch.row_count) break;
    const ScoreSums scores = sum_scores(get_step_scores(group, step_offset), get_lane_index(),
                                        WARP_SIZE, batch.row_count);
    double sums[SUM_COUNT] = {scores.loss, scores.correct_count, 0};
    for_each_loaded(
        get_lane_index(), WARP_SIZE, group.partial_count,
        [&](int i) { return get_weight_squares(group, step_offset)[i]; },
        [&](int, Real partial) { sums[2] += partial; });
    UNROLL for (int i = 0; i < SUM_COUNT; i++) {
      const double sum = sum_over_lanes<WARP_SIZE>(sums[i]);
      if (get_lane_index() == 0) batch.job->sums[SUM_COUNT * batch.step + i] = sum;
    }
  }
  __syncthreads();
  Job& job = get_job(group);
  if (threadIdx.x == 0) job.step = min_int(job.step + step_count, job.stop_step);
}

// Block 0 sums the validation scores and sets the next stop. The others copy the snapshot.
KERNEL(BLOCK_THREADS, 1) finish_validation(Group group, int validation_index) {
  Job& job = get_job(group);
  if (validation_index >= job.validation_count || job.predictions) return;
  if (blockIdx.x) {
    if (!job.snapshots) return;
    Real* const snapshot = job.snapshots + validation_index * group.flat_count;
    for_each_element(group, blockIdx.x - 1, [&](long long flat_offset, long long state_offset) {
      snapshot[flat_offset] = get_state_row(group, group.average_row)[state_offset];
    });
    return;
  }
  ScoreSums sums =
      sum_scores(job.validation_scores, threadIdx.x, BLOCK_THREADS, job.validation_row_count);
  double* const scratch = get_shared_memory<double>();
  sums.loss = sum_over_block<BLOCK_WARPS>(sums.loss, scratch);
  sums.correct_count = sum_over_block<BLOCK_WARPS>(sums.correct_count, scratch + BLOCK_WARPS);
  if (threadIdx.x) return;
  double* const target = job.sums + SUM_COUNT * (job.step_count + validation_index);
  target[0] = sums.loss, target[1] = sums.correct_count;
  const int next = validation_index + 1;
  job.stop_step = next < job.validation_count ? job.validation_steps[next] : job.step_count;
}
