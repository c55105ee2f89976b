// The network that the fused kernels run. Widths are run-time values, so that one compiled program
// serves all shapes.
#include "embedding.cuh"
#include "weight_layout.cuh"

constexpr int FUSED_LAYER_CAPACITY = 33;  // including the input stage

// A dense layer, or the input stage, which has no weights.
RECORD FusedLayer {
  // Workspace matrices with a row for each row of the batch, padded to TILE_WIDTH columns.
  long long outputs_offset;  // after the next layer's dropout
  long long deltas_offset;   // until the backward pass, the activation's input if that is saved
  int width;
  int activation;
  int dropout_index;  // of the dropout on its outputs, or -1
  int weights_index;  // in Group.parameters; the biases follow
  int weights_offset;
  int biases_offset;
  int first_tile;  // the number of weight tiles in earlier layers
};

RECORD FusedNetwork {
  Real* workspace;
  long long workspace_size;   // for each slot
  long long features_offset;  // of the raw inputs of an embedding
  Embedding embedding;
  int feature_count;
  int layer_count;  // of dense layers
  int tile_count;   // of weights
  int slice_rows;   // the update kernel splits the batch into slices of this size
  FusedLayer layers[FUSED_LAYER_CAPACITY];
};

DEVICE Real* get_workspace_row(const FusedNetwork& network, long long offset, int width,
                               long long row) {
  return network.workspace + blockIdx.y * network.workspace_size + offset +
         row * round_up(width, TILE_WIDTH);
}
