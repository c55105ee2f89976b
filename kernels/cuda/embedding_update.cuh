// The gradient and update of the embedding input stage, in blocks of UPDATE_THREADS threads. Every
// sum has a fixed order, and no work depends on the size of a table.
#include "embedding.cuh"
#include "update.cuh"

constexpr int TABLE_UNITS = 8;       // the units that one scan of the batch sums
constexpr int TASK_FREQUENCIES = 4;  // in one task of a periodic column

constexpr int STAGED_DELTA_COUNT = 1024;
static_assert(STAGED_DELTA_COUNT == UPDATE_THREADS * TABLE_UNITS);

RECORD TableScratch {
  Real deltas[STAGED_DELTA_COUNT];
  int codes[UPDATE_THREADS];
  double squares[UPDATE_WARPS];
};


// A thread owns one level of a column that has at most a batch of levels, and otherwise the level
// of one row of the batch. It scans the batch, and the first row that has the level updates it.
// With `measures_only`, the block stores the gradient's sum of squares instead.
DEVICE void update_table_rows(const Group& group, const Batch& batch, const Embedding& embedding,
                              int task_index, bool measures_only) {
  const EmbeddingTask task = embedding.tasks[task_index];
  const EmbeddedColumn& column = embedding.columns[task.column_index];
  const int feature_index = batch.job->feature_indices[task.column_index];
  const auto get_row_code = [&](int row) {
    if (row >= batch.row_count) return -1;
    return get_code(column, get_row(embedding.features, row)[feature_index]);
  };
  const int entry = task.first_entry + threadIdx.x, unit_count = column.unit_count;
  const bool owns_level = column.entry_count <= group.batch_size;
  const int code = owns_level ? entry : get_row_code(entry);
  TableScratch& scratch = *get_shared_memory<TableScratch>();
  double square_sum = 0;
  NO_UNROLL for (int first_unit = 0; first_unit < unit_count; first_unit += TABLE_UNITS) {
    Real sums[TABLE_UNITS] = {};
    int first_match = batch.row_count;
    NO_UNROLL for (int first_row = 0; first_row < batch.row_count; first_row += UPDATE_THREADS) {
      const int row = first_row + threadIdx.x;
      const Real* const deltas = get_row(embedding.deltas, row) + column.output_index + first_unit;
      Vec4 staged[TABLE_UNITS / 4];
      UNROLL for (int i = 0; i < TABLE_UNITS; i++) {
        staged[i / 4][i % 4] = row < batch.row_count && first_unit + i < unit_count ? deltas[i] : 0;
      }
      scratch.codes[threadIdx.x] = get_row_code(row);
      UNROLL for (int i = 0; i < TABLE_UNITS; i += 4) {
        as_vector<4>(scratch.deltas + threadIdx.x * TABLE_UNITS + i) = staged[i / 4];
      }
      __syncthreads();
      _Pragma("unroll 4") for (int other = 0; other < UPDATE_THREADS; other++) {
        const bool is_match = scratch.codes[other] == code;
        UNROLL for (int i = 0; i < TABLE_UNITS; i += 4) {
          const Vec4 terms = as_vector<4>(scratch.deltas + other * TABLE_UNITS + i);
          UNROLL for (int j = 0; j < 4; j++) {
            if (is_match) sums[i + j] += terms[j];
          }
        }
        if (is_match) first_match = min_int(first_match, first_row + other);
      }
      __syncthreads();
    }
    if (first_match >= batch.row_count || (!owns_level && first_match != entry)) continue;
    if (measures_only) {
      UNROLL for (int i = 0; i < TABLE_UNITS; i++) square_sum += double(sums[i]) * sums[i];
      continue;
    }
    const Updater updater = get_updater(group, batch, column.parameter_index, APPLY_NOW);
    const long long index = column.array_offsets[0] + 1ll * code * unit_count + first_unit;
    const Real clip_factor = batch.job->clip_factor;
    ParameterState<1> states[TABLE_UNITS] = {};
    UNROLL for (int i = 0; i < TABLE_UNITS; i++) {
      if (first_unit + i < unit_count) states[i] = updater.load<1>(index + i);
    }
    UNROLL for (int i = 0; i < TABLE_UNITS; i++) {
      if (first_unit + i < unit_count) updater.submit(states[i], {sums[i] * clip_factor});
    }
  }
  if (!measures_only) return;
  square_sum = sum_over_block<UPDATE_WARPS>(square_sum, scratch.squares);
  if (threadIdx.x == 0) {
    const bool is_frozen = batch.job->rate_scales[column.parameter_index] == 0;
    get_gradient_squares(group)[group.dense_chunk_count + task_index] = is_frozen ? 0 : square_sum;
  }
}

// The threads that share a frequency split the rows. Each keeps a sum for the frequency, one for
// the phase, and PERIODIC_UNITS for each of the weights and the biases.
DEVICE void update_periodic_column(const Group& group, const Batch& batch,
                                   const Embedding& embedding, int task_index, int step_offset) {
  constexpr int WEIGHTS = 2, BIASES = WEIGHTS + PERIODIC_UNITS, SUMS = BIASES + PERIODIC_UNITS;
  const EmbeddingTask task = embedding.tasks[task_index];
  const EmbeddedColumn& column = embedding.columns[task.column_index];
  const int feature_index = batch.job->feature_indices[task.column_index];
  const int unit_count = column.unit_count, k = task.first_entry + threadIdx.x % TASK_FREQUENCIES;
  const bool has_frequency = k < column.entry_count;
  const Real* const state = get_state_row(group, 0);
  const Real frequency = has_frequency ? state[column.state_offsets[0] + k] : 0;
  const Real phase = has_frequency ? state[column.state_offsets[1] + k] : 0;
  Real* const partials = get_shared_memory();
  const int sum_index = threadIdx.x / TASK_FREQUENCIES;  // the sum that this thread applies
  Real total = 0, square_sum = 0;
  NO_UNROLL for (int first_unit = 0; first_unit < unit_count; first_unit += PERIODIC_UNITS) {
    Real weights[PERIODIC_UNITS], sums[SUMS] = {};
    UNROLL for (int i = 0; i < PERIODIC_UNITS; i++) {
      const bool is_valid = has_frequency && first_unit + i < unit_count;
      weights[i] = is_valid ? state[column.state_offsets[2] + k * unit_count + first_unit + i] : 0;
    }
    struct Sample {
      Real feature, deltas[PERIODIC_UNITS];
    };
    const auto load_sample = [&](int row) {
      Sample sample = {get_row(embedding.features, row)[feature_index], {}};
      const Real* const deltas = get_row(embedding.deltas, row) + column.output_index + first_unit;
      UNROLL for (int i = 0; i < PERIODIC_UNITS; i++) {
        if (first_unit + i < unit_count) sample.deltas[i] = deltas[i];
      }
      return sample;
    };
    for_each_loaded<4>(sum_index, UPDATE_THREADS / TASK_FREQUENCIES, batch.row_count, load_sample,
                       [&](int, const Sample& sample) {
      const Real half_turns = get_half_turns(sample.feature, frequency, phase);
      const Real cosine = cospi(half_turns);
      Real cosine_gradient = 0;
      UNROLL for (int i = 0; i < PERIODIC_UNITS; i++) {
        cosine_gradient += sample.deltas[i] * weights[i];
        sums[WEIGHTS + i] += sample.deltas[i] * cosine;
        sums[BIASES + i] += sample.deltas[i];
      }
      const Real angle_gradient = -sinpi(half_turns) * cosine_gradient;
      sums[0] += angle_gradient * (2 * PI * sample.feature);
      sums[1] += angle_gradient;
    });
    UNROLL for (int i = 0; i < SUMS; i++) {
      const Real sum = sum_over_lanes<WARP_SIZE, TASK_FREQUENCIES>(sums[i]);
      if (get_lane_index() < TASK_FREQUENCIES) {
        partials[(get_warp_index() * SUMS + i) * TASK_FREQUENCIES + get_lane_index()] = sum;
      }
    }
    __syncthreads();
    if (sum_index < SUMS) {
      const Real sum =
          sum_vectors<1>(partials + threadIdx.x, SUMS * TASK_FREQUENCIES, UPDATE_WARPS)[0];
      total = sum_index < WEIGHTS ? total + sum : sum;
      const int array = sum_index < WEIGHTS ? sum_index : sum_index < BIASES ? 2 : 3;
      const int unit = first_unit + (sum_index - WEIGHTS) % PERIODIC_UNITS;
      const bool is_complete = array < 2 ? first_unit + PERIODIC_UNITS >= unit_count
                                         : unit < unit_count && (array == 2 || k == 0);
      if (has_frequency && is_complete) {
        const Updater updater = get_updater(group, batch, column.parameter_index + array, 0);
        const int index = array < 2 ? k : k * unit_count + unit;
        ParameterState<1> element = updater.load<1>(column.array_offsets[array] + index);
        square_sum += updater.submit(element, {total});
      }
    }
    __syncthreads();
  }
  if (group.gradient) return;
  square_sum = sum_over_block<UPDATE_WARPS>(square_sum, partials);
  if (threadIdx.x == 0) {
    get_weight_squares(group, step_offset)[group.dense_chunk_count + task_index] = square_sum;
  }
}

// With clipping, this only measures a table's gradient, and the kernel update_tables applies it.
DEVICE void run_embedding_task(const Group& group, const Batch& batch, const Embedding& embedding,
                               int task_index, int step_offset) {
  if (embedding.columns[embedding.tasks[task_index].column_index].kind == COLUMN_PERIODIC) {
    update_periodic_column(group, batch, embedding, task_index, step_offset);
  } else {
    update_table_rows(group, batch, embedding, task_index, group.gradient_squares != nullptr);
  }
}
