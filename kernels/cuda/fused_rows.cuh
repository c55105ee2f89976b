// The first kernel of the fused step: a block takes a tile of rows through the forward pass, the
// loss and the backward pass. Consecutive layers alternate between two tiles in shared memory.
#include "fused_network.cuh"
#include "loss.cuh"
#include "tile_product.cuh"

constexpr int LOSS_LANES = 8;  // the threads that share a row of outputs

// Shared memory holds a RowInfo for each row, and then the tiles of the even and the odd layers.
RECORD TileLayout {
  int row_capacity;
  int even_offset;
  int odd_offset;
};

struct RowTile {
  const Group& group;
  const FusedNetwork& network;
  TileLayout layout;
  Batch batch;
  int first_row, row_count;

  DEVICE RowInfo* get_row_infos() const { return get_shared_memory<RowInfo>(); }

  DEVICE Real* get_shared_tile(int layer_index) const {
    return get_shared_memory() + (layer_index & 1 ? layout.odd_offset : layout.even_offset);
  }

  // This tile's rows of a workspace matrix.
  DEVICE Real* get_saved_rows(long long offset, int width) const {
    return get_workspace_row(network, offset, width, first_row);
  }

  // The product that reads the tile of layer `source` and computes that of layer `target`.
  DEVICE TileProduct get_product(int source, int target) const {
    const int weights_offset = network.layers[source > target ? source : target].weights_offset;
    return {get_shared_tile(source), get_parameters(group, batch) + weights_offset,
            network.layers[source].width, network.layers[target].width, row_count};
  }
};

// Reads no parameter, so it can overlap the previous step's update.
DEVICE void gather_rows(const RowTile& tile) {
  RowInfo* const row_infos = tile.get_row_infos();
  if (threadIdx.x < tile.row_count) {
    const RowInfo info = get_row_info(tile.batch, tile.first_row + threadIdx.x);
    row_infos[threadIdx.x] = info;
  }
  __syncthreads();
  const int width = tile.network.feature_count, stride = get_tile_stride(width);
  const unsigned padded_width = round_up(width, MMA_DEPTH);
  const Real* const features = tile.batch.get_dataset().features;
  Real* const target = tile.get_shared_tile(tile.network.embedding.column_count != 0);
  struct Element {
    Real value;
    int offset;
  };
  for_each_loaded(
      threadIdx.x, BLOCK_THREADS, tile.row_count * padded_width,
      [&](unsigned i) {
        const int row = i / padded_width, column = i % padded_width;
        const long long index = row_infos[row].index;
        return Element{column < width ? __ldg(features + index * width + column) : 0,
                       row * stride + column};
      },
      [&](int, Element element) { target[element.offset] = element.value; });
  __syncthreads();
}

// Applies dropout to a shared tile, and saves it for the update kernel.
DEVICE void save_tile(const RowTile& tile, Real* source, int width, long long offset,
                      int dropout_index) {
  const Dropout dropout = get_dropout(tile.batch, dropout_index);
  const unsigned vector_count = round_up(width, MMA_DEPTH) / 4;
  Real* const target = tile.get_saved_rows(offset, width);
  NO_UNROLL for (unsigned i = threadIdx.x; i < tile.row_count * vector_count; i += BLOCK_THREADS) {
    const int row = i / vector_count, column = i % vector_count * 4;
    Vec4& shared_values = as_vector<4>(source + row * get_tile_stride(width) + column);
    Vec4 values = shared_values;
    if (dropout.rate.threshold) {
      UNROLL for (int j = 0; j < 4; j++) {
        values[j] = dropout.apply(values[j], tile.first_row + row, column + j);
      }
      shared_values = values;
    }
    as_vector<4>(target + row * round_up(width, TILE_WIDTH) + column) = values;
  }
}

// Stores an item's results in the shared tile of a layer, and in `saved_rows` unless it is null.
template <class Item>
DEVICE void store_item(const RowTile& tile, Item& item, int width, Real* shared_tile,
                       Real* saved_rows) {
  item.for_each_row([&](int row, Real first, Real second) {
    if (row >= tile.row_count) return;
    const Vec2 values = {item.unit < width ? first : 0, item.unit + 1 < width ? second : 0};
    if (shared_tile) as_vector<2>(shared_tile + row * get_tile_stride(width) + item.unit) = values;
    if (saved_rows) {
      as_vector<2>(saved_rows + row * round_up(width, TILE_WIDTH) + item.unit) = values;
    }
  });
}

template <class Item>
DEVICE void apply_item_dropout(const RowTile& tile, Item& item, const Dropout& dropout) {
  if (!dropout.rate.threshold) return;
  item.for_each_row([&](int row, Real& first, Real& second) {
    first = dropout.apply(first, tile.first_row + row, item.unit);
    second = dropout.apply(second, tile.first_row + row, item.unit + 1);
  });
}

DEVICE void run_forward_layer(const RowTile& tile, int layer_index) {
  const FusedLayer& layer = tile.network.layers[layer_index];
  const TileProduct product = tile.get_product(layer_index - 1, layer_index);
  const Real* const biases = get_parameters(tile.group, tile.batch) + layer.biases_offset;
  const bool is_training = tile.batch.is_training;
  const Dropout dropout = get_dropout(tile.batch, layer.dropout_index);
  for_each_item(product, [&](auto& item) {
    const Vec2 bias = as_vector<2>(biases + item.unit);
    accumulate_item<true>(product, item);
    item.for_each_row([&](int, Real& first, Real& second) { first += bias[0], second += bias[1]; });
    if (is_training && saves_input(layer.activation)) {
      store_item(tile, item, layer.width, nullptr,
                 tile.get_saved_rows(layer.deltas_offset, layer.width));
    }
    dispatch_constant<ACTIVATION_COUNT>(layer.activation, [&](int kind) {
      item.for_each_row([&](int, Real& first, Real& second) {
        first = apply_activation(kind, first), second = apply_activation(kind, second);
      });
    });
    apply_item_dropout(tile, item, dropout);
    const bool is_saved = is_training && layer_index < tile.network.layer_count;
    store_item(tile, item, layer.width, tile.get_shared_tile(layer_index),
               is_saved ? tile.get_saved_rows(layer.outputs_offset, layer.width) : nullptr);
  });
}

// Replaces the last layer's outputs by its deltas.
DEVICE void compute_tile_loss(const RowTile& tile, const BatchSelector& selector) {
  const FusedLayer& layer = tile.network.layers[tile.network.layer_count];
  const int padded_width = round_up(layer.width, TILE_WIDTH);
  const Real scale = tile.batch.get_gradient_scale();
  constexpr int WARP_ROWS = WARP_SIZE / LOSS_LANES;
  NO_UNROLL for (int first_row = get_warp_index() * WARP_ROWS; first_row < tile.row_count;
                 first_row += BLOCK_WARPS * WARP_ROWS) {
    const int row = first_row + get_lane_index() / LOSS_LANES;
    const bool has_row = row < tile.row_count;
    Real* const outputs =
        tile.get_shared_tile(tile.network.layer_count) + row * get_tile_stride(layer.width);
    Real* const deltas = tile.get_saved_rows(layer.deltas_offset, layer.width) + row * padded_width;
    finish_row<LOSS_LANES>(
        tile.group, tile.batch, selector, tile.first_row + row,
        tile.get_row_infos()[has_row ? row : 0], outputs, has_row ? layer.width : 0, scale,
        [&](int unit, Real gradient) {
          const Real saved = saves_input(layer.activation) ? deltas[unit] : outputs[unit];
          deltas[unit] = outputs[unit] =
              apply_activation_gradient(layer.activation, saved, gradient);
        });
  }
}

// Computes the deltas of a layer from those of the next one.
DEVICE void run_backward_layer(const RowTile& tile, int layer_index) {
  const FusedLayer& layer = tile.network.layers[layer_index];
  const TileProduct product = tile.get_product(layer_index + 1, layer_index);
  const Dropout dropout = get_dropout(tile.batch, layer.dropout_index);
  const bool is_input_saved = saves_input(layer.activation);
  const Real* const saved_rows =
      tile.get_saved_rows(is_input_saved ? layer.deltas_offset : layer.outputs_offset, layer.width);
  for_each_item(product, [&](auto& item) {
    auto saved = item;
    const auto load_saved = [&](int row, Real& first, Real& second) {
      if (row >= tile.row_count) return;
      const int offset = row * round_up(layer.width, TILE_WIDTH) + item.unit;
      const Vec2 pair = as_vector<2>(saved_rows + offset);
      first = pair[0], second = pair[1];
    };
    // A short item hides the latency of these loads. A taller one has no registers to spare.
    if (item.SIZE == 4) saved.for_each_row(load_saved);
    accumulate_item<false>(product, item);
    if (item.SIZE > 4) saved.for_each_row(load_saved);
    apply_item_dropout(tile, item, dropout);
    // A saved output includes dropout's scale. If it was dropped, its gradient is zero anyway.
    const Real inverse_scale =
        is_input_saved || !dropout.rate.threshold ? 1 : 1 / dropout.rate.scale;
    dispatch_constant<ACTIVATION_COUNT>(layer.activation, [&](int kind) {
      UNROLL for (int i = 0; i < item.SIZE; i++) {
        Real& sum = item.sums[i / 4][i % 4];
        sum = apply_activation_gradient(kind, saved.sums[i / 4][i % 4] * inverse_scale, sum);
      }
    });
    store_item(tile, item, layer.width, tile.get_shared_tile(layer_index),
               tile.get_saved_rows(layer.deltas_offset, layer.width));
  });
}

DEVICE void backpropagate_tile(const RowTile& tile, const BatchSelector& selector) {
  const FusedNetwork& network = tile.network;
  const FusedLayer& input = network.layers[0];
  gather_rows(tile);
  wait_for_previous_kernel();
  const bool has_embedding = HAS_EMBEDDING && network.embedding.column_count;
  if (has_embedding) {
    if (tile.batch.is_training) {
      save_tile(tile, tile.get_shared_tile(1), network.feature_count, network.features_offset, -1);
    }
    embed_rows(network.embedding, tile.batch.job->feature_indices,
               get_parameters(tile.group, tile.batch), tile.get_shared_tile(1),
               get_tile_stride(network.feature_count), tile.get_shared_tile(0),
               get_tile_stride(input.width), round_up(input.width, MMA_DEPTH), tile.row_count);
    __syncthreads();
  }
  if (tile.batch.is_training) {
    save_tile(tile, tile.get_shared_tile(0), input.width, input.outputs_offset,
              input.dropout_index);
  }
  NO_UNROLL for (int layer_index = 1; layer_index <= network.layer_count; layer_index++) {
    __syncthreads();
    run_forward_layer(tile, layer_index);
  }
  __syncthreads();
  compute_tile_loss(tile, selector);
  if (!tile.batch.is_training) return;
  NO_UNROLL for (int index = network.layer_count - 1; index >= !has_embedding; index--) {
    __syncthreads();
    run_backward_layer(tile, index);
  }
}
