// The second kernel of the fused step: a block sums the gradient of a 32 x 32 tile of weights over
// one slice of the batch, and applies it. Its warps split the rows, and their sums are added in a
// fixed order, without atomics.
#include "fused_network.cuh"
#include "mma.cuh"
#include "update.cuh"

constexpr int PARTIAL_SIZE = 1056;  // a warp's sums: the tile, then its biases
static_assert(PARTIAL_SIZE == CHUNK_SIZE + TILE_WIDTH);

// A lane's four adjacent columns of one operand.
struct ColumnStrip {
  const Real* first_row;
  int stride;

  // Loads the lane's four of the MMA_DEPTH rows from `row`. Rows from `stop_row` on are zero.
  DEVICE void load(Vec4 (&rows)[4], int row, int stop_row) const {
    UNROLL for (int k = 0; k < 4; k++) {
      const int index = row + 4 * k + threadIdx.x % 4;
      rows[k] = {};
      if (index < stop_row) rows[k] = as_vector<4>(first_row + index * stride);
    }
  }
};

DEVICE ColumnStrip get_strip(const FusedNetwork& network, long long offset, int width,
                             long long first_row, int first_column) {
  const int column = first_column + get_lane_index() / 4 * 4;
  return {get_workspace_row(network, offset, width, first_row) + column,
          round_up(width, TILE_WIDTH)};
}

DEVICE Fragment create_column_fragment(const Vec4 (&rows)[4], int column) {
  return create_fragment(rows[0][column], rows[1][column], rows[2][column], rows[3][column]);
}

// Writes this warp's part of transpose(inputs) @ deltas, and of the column sums of `deltas`.
DEVICE void sum_partial_gradient(ColumnStrip inputs, ColumnStrip deltas, int row_count,
                                 Real* partial) {
  constexpr int ROW_STRIDE = UPDATE_WARPS * MMA_DEPTH;
  float sums[2][4][4] = {};
  Vec4 bias_sums = {}, input_rows[4], delta_rows[4];
  int row = get_warp_index() * MMA_DEPTH;
  inputs.load(input_rows, row, row_count);
  deltas.load(delta_rows, row, row_count);
  NO_UNROLL for (; row < row_count; row += ROW_STRIDE) {
    Fragment input_fragments[4];
    Vec4 current_deltas[4];
    UNROLL for (int i = 0; i < 4; i++) {
      input_fragments[i] = create_column_fragment(input_rows, i);
      current_deltas[i] = delta_rows[i];
    }
    inputs.load(input_rows, row + ROW_STRIDE, row_count);
    deltas.load(delta_rows, row + ROW_STRIDE, row_count);
    UNROLL for (int j = 0; j < 4; j++) {
      const Fragment column = create_column_fragment(current_deltas, j);
      UNROLL for (int i = 0; i < 2; i++) {
        multiply_add(sums[i][j], input_fragments[2 * i], input_fragments[2 * i + 1], column);
      }
      UNROLL for (int k = 0; k < 4; k++) bias_sums[j] += current_deltas[k][j];
    }
  }
  // Row g of product (i, j) is input 4 * g + 2 * i, and its column c is output 4 * c + j.
  const int first_input = get_lane_index() / 4 * 4, first_output = threadIdx.x % 4 * 8;
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int output = 0; output < 8; output += 2) {
      const int j = output % 4, c = output / 4;
      const int offset = get_weight_offset(first_input + 2 * i, first_output + output, TILE_WIDTH);
      as_vector<4>(partial + offset) = {sums[i][j][c], sums[i][j + 1][c], sums[i][j][2 + c],
                                        sums[i][j + 1][2 + c]};
    }
  }
  UNROLL for (int j = 0; j < 4; j++) bias_sums[j] = sum_over_lanes<4>(bias_sums[j]);
  if (threadIdx.x % 4 == 0) as_vector<4>(partial + CHUNK_SIZE + first_input) = bias_sums;
}

DEVICE void update_weight_tile(const Group& group, const FusedNetwork& network, const Batch& batch,
                               int step_offset, int tile_index, int slice) {
  int layer_index = network.layer_count;
  NO_UNROLL while (network.layers[layer_index].first_tile > tile_index) layer_index--;
  const FusedLayer& layer = network.layers[layer_index];
  const FusedLayer& previous = network.layers[layer_index - 1];
  tile_index -= layer.first_tile;
  const int column_tile_count = ceil_div(layer.width, TILE_WIDTH);
  const int first_input = tile_index / column_tile_count * TILE_WIDTH;
  const int first_output = tile_index % column_tile_count * TILE_WIDTH;
  const int first_row = slice * network.slice_rows;
  const Updater weight_updater = get_updater(group, batch, layer.weights_index, slice);
  const Updater bias_updater = get_updater(group, batch, layer.weights_index + 1, slice);
  wait_for_previous_kernel();

  Real* const partials = get_shared_memory();
  sum_partial_gradient(
      get_strip(network, previous.outputs_offset, previous.width, first_row, first_input),
      get_strip(network, layer.deltas_offset, layer.width, first_row, first_output),
      min_int(batch.row_count - first_row, network.slice_rows),
      partials + get_warp_index() * PARTIAL_SIZE);

  // A thread owns one Vec4 in each half of the tile. The first threads also own the biases.
  const bool owns_biases = first_input == 0 && threadIdx.x < TILE_WIDTH;
  ParameterState<4> weights[2];
  ParameterState<1> bias = {};
  UNROLL for (int half = 0; half < 2; half++) {
    const int offset = get_weight_offset(first_input + 16 * half, first_output, layer.width);
    weights[half] = weight_updater.load<4>(offset + 4 * threadIdx.x);
  }
  if (owns_biases) bias = bias_updater.load<1>(first_output + threadIdx.x);
  __syncthreads();

  Real square_sum = 0;
  UNROLL for (int half = 0; half < 2; half++) {
    const Real* first = partials + half * CHUNK_SIZE / 2 + 4 * threadIdx.x;
    square_sum +=
        weight_updater.submit(weights[half], sum_vectors<4>(first, PARTIAL_SIZE, UPDATE_WARPS));
  }
  if (owns_biases) {
    bias_updater.submit(
        bias, sum_vectors<1>(partials + CHUNK_SIZE + threadIdx.x, PARTIAL_SIZE, UPDATE_WARPS));
  }
  if (group.gradient) return;
  square_sum = sum_over_block<UPDATE_WARPS>(square_sum, partials + UPDATE_WARPS * PARTIAL_SIZE);
  const int chunk = layer.weights_offset / CHUNK_SIZE + tile_index;
  if (threadIdx.x == 0) get_weight_squares(group, step_offset)[chunk] = square_sum;
}
