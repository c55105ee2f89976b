// The cuBLAS strategy: cuBLAS computes the dense products, and these kernels everything else.
#include "elementwise.cuh"
#include "embedding_update.cuh"
#include "loss.cuh"
#include "normalization.cuh"
#include "sparse.cuh"

// A warp copies one row.
KERNEL(BLOCK_THREADS, 1) gather_features(Group group, BatchSelector selector, Matrix features) {
  const int row = get_global_warp_index();
  if (row >= features.row_count) return;
  const Batch batch = get_batch(group, selector);
  const Real* source = nullptr;
  if (row < batch.row_count) {
    source = batch.get_dataset().features + 1ll * batch.get_row_index(row) * features.width;
  }
  for_each_loaded(
      get_lane_index(), WARP_SIZE, features.width,
      [&](int column) { return source ? __ldg(source + column) : 0; },
      [&](int column, Real value) { get_row(features, row)[column] = value; });
}

// A block embeds BLOCK_WARPS rows. Those beyond the batch get the finite embedding of zeros.
KERNEL(BLOCK_THREADS, 1) embed_features(Group group, BatchSelector selector, Embedding embedding,
                                        Matrix features, Matrix outputs) {
  const int first_row = blockIdx.x * BLOCK_WARPS;
  const Batch batch = get_batch(group, selector);
  if (!batch.row_count) return;
  embed_rows(embedding, batch.job->feature_indices, get_parameters(group, batch),
             get_row(features, first_row), features.row_stride, get_row(outputs, first_row),
             outputs.row_stride, outputs.width,
             min_int(BLOCK_WARPS, outputs.row_count - first_row));
}

KERNEL(UPDATE_THREADS, 1)
update_embedding(Group group, BatchSelector selector, Embedding embedding) {
  const Batch batch = get_batch(group, selector);
  if (batch.row_count) {
    run_embedding_task(group, batch, embedding, blockIdx.x, selector.step_offset);
  }
}

// It serves the forward and the backward pass.
KERNEL(BLOCK_THREADS, 1) apply_dropout_mask(Group group, BatchSelector selector, int layer_index,
                                            Matrix inputs, Matrix outputs) {
  const Batch batch = get_batch(group, selector);
  const Dropout dropout = get_dropout(batch, batch.row_count ? layer_index : -1);
  const int unit = get_strip(inputs).column;
  map_strip(batch, inputs, inputs, outputs,
            [&](int row, Real value, Real) { return dropout.apply(value, row, unit); });
}

// With a `biases_index` that is not negative, it first adds the biases to `inputs`, in place.
KERNEL(BLOCK_THREADS, 1) activate(Group group, BatchSelector selector, int activation,
                                  int biases_index, Matrix inputs, Matrix outputs) {
  const Batch batch = get_batch(group, selector);
  const int unit = get_strip(inputs).column;
  const bool has_bias = biases_index >= 0 && unit < inputs.width;
  const Real bias = has_bias ? get_parameter(group, batch, biases_index)[unit] : 0;
  map_strip(batch, inputs, inputs, outputs, [&](int row, Real value, Real) {
    value += bias;
    if (has_bias && saves_input(activation)) get_row(inputs, row)[unit] = value;
    return apply_activation(activation, value);
  });
}

// With a `biases_index` that is not negative, it also sums the gradient of the biases.
KERNEL(BLOCK_THREADS, 1) backpropagate_activation(Group group, BatchSelector selector,
                                                  int activation, int biases_index, Matrix saved,
                                                  Matrix gradient, Matrix deltas) {
  Real delta_sum = 0;
  map_strip(get_batch(group, selector), saved, gradient, deltas, [&](int, Real value, Real slope) {
    const Real delta = apply_activation_gradient(activation, value, slope);
    delta_sum += delta;
    return delta;
  });
  if (biases_index >= 0) {
    store_column_sums(group, saved, biases_index, delta_sum, get_shared_memory());
  }
}

DEVICE Real get_slope(const Group& group, const Batch& batch, int slopes_index, int unit) {
  const bool has_own_slope = unit < group.parameters[slopes_index].size;
  return get_parameter(group, batch, slopes_index)[has_own_slope ? unit : 0];
}

KERNEL(BLOCK_THREADS, 1) activate_prelu(Group group, BatchSelector selector, int slopes_index,
                                        Matrix inputs, Matrix outputs) {
  const Batch batch = get_batch(group, selector);
  const Real slope = get_slope(group, batch, slopes_index, get_strip(inputs).column);
  map_strip(batch, inputs, inputs, outputs,
            [&](int, Real z, Real) { return apply_prelu(z, slope); });
}

// A shared slope has one gradient slice for each block.
KERNEL(BLOCK_THREADS, 1)
backpropagate_prelu(Group group, BatchSelector selector, int slopes_index, Matrix inputs,
                    Matrix gradient, Matrix input_gradient) {
  const Batch batch = get_batch(group, selector);
  const Real slope = get_slope(group, batch, slopes_index, get_strip(inputs).column);
  Real slope_sum = 0;
  map_strip(batch, inputs, gradient, input_gradient, [&](int, Real z, Real value) {
    slope_sum += compute_prelu_slope_gradient(z, value, slope);
    return compute_prelu_input_gradient(z, value, slope);
  });
  const Parameter& slopes = group.parameters[slopes_index];
  if (slopes.size > 1) {
    store_column_sums(group, inputs, slopes_index, slope_sum, get_shared_memory());
    return;
  }
  slope_sum = sum_over_block<BLOCK_WARPS>(slope_sum, get_shared_memory());
  if (threadIdx.x == 0) *get_gradient_slice(group, slopes, blockIdx.x) = slope_sum;
}

KERNEL(BLOCK_THREADS, 1) add_matrices(Group group, BatchSelector selector, Matrix first,
                                      Matrix second, Matrix sums) {
  map_strip(get_batch(group, selector), first, second, sums,
            [](int, Real a, Real b) { return a + b; });
}

// A warp scores one row. In validation, `gradient` has no values.
KERNEL(BLOCK_THREADS, 1) score_rows(Group group, BatchSelector selector, Matrix logits,
                                    Matrix gradient) {
  const int row = get_global_warp_index();
  const Batch batch = get_batch(group, selector);
  if (row < batch.row_count) {
    finish_row<WARP_SIZE>(group, batch, selector, row, get_row_info(batch, row),
                          get_row(logits, row), logits.width, batch.get_gradient_scale(),
                          [&](int unit, Real value) { get_row(gradient, row)[unit] = value; });
  } else if (row < gradient.row_count) {
    for (int unit = get_lane_index(); unit < gradient.width; unit += WARP_SIZE) {
      get_row(gradient, row)[unit] = 0;
    }
  }
}

// Rounds an operand of a product to bfloat16. A block converts CHUNK_SIZE values.
KERNEL(BLOCK_THREADS, 1) pack_operand(Group group, BatchSelector selector, Matrix operand,
                                      unsigned short* packed, long long slot_stride) {
  UNROLL for (int i = 0; i < CHUNK_SIZE; i += BLOCK_THREADS) {
    const long long index = 1ll * blockIdx.x * CHUNK_SIZE + i + threadIdx.x;
    if (index >= 1ll * operand.row_count * operand.width) return;
    const float value = get_row(operand, 0)[index];
    const unsigned bits = value == value ? round_to_bfloat16(__float_as_uint(value)) : 0x7fc00000;
    packed[blockIdx.y * slot_stride + index] = bits >> 16;
  }
}
